"""A real JupyterLab in headless Chromium."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


@contextmanager
def _server(home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, token = probe.getsockname()[1], secrets.token_hex()
    options = f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --LabApp.expose_app_in_browser=True".split()
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    env = {name: str(home / "jupyter") for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")}
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options, *offline],
        cwd=home,
        env=os.environ | env | {"JUPYTER_TOKEN": token},
        stderr=subprocess.DEVNULL,
    )
    try:
        while True:
            assert server.poll() is None
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}/lab/tree/{{}}?token={token}"
    finally:
        server.terminate()
        server.wait()


@contextmanager
def running(home, notebook):
    """The page of `notebook`, a path under `home`, after "Run All". It is tall enough to show every cell."""
    with _server(home) as address, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(viewport={"width": 1300, "height": 4200})
        page.set_default_timeout(120_000)
        page.goto(address.format(notebook))
        page.get_by_text("| Idle").wait_for()
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        yield page


def drag(view, number, share):
    """Move the view's slider `number` to `share` of its length, with the mouse."""
    track, page = view.locator(".noUi-base").nth(number).bounding_box(), view.page
    view.locator(".noUi-handle").nth(number).hover()
    page.mouse.down()
    page.mouse.move(track["x"] + share * track["width"], track["y"], steps=5)
    page.mouse.up()

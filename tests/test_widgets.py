import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect, sync_playwright

from helpers import Register, load
from helpers.report.widgets import dials, sample_html
from helpers.workspace import notebook_path


def test_a_callbacks_error_shows_in_the_widget(smoke):
    prompt, *_, result = dials(load(smoke)).children
    prompt.value = "zq " * 200
    assert "UserError" in result.value and "shorten it" in result.value


def test_a_prompt_and_its_continuation_stay_text(smoke):
    html = sample_html(load(smoke), "<img src=x>", Register(emoji=1), "<script>ngl</script>")
    assert "<img" not in html and "<script" not in html and "&lt;img src=x&gt;" in html
    assert "out of reach" in html


@pytest.fixture
def lab(smoke, tmp_path):
    """The address of notebook 09 in a real JupyterLab, with the smoke run as the default one."""
    shutil.copytree(smoke, tmp_path / "outputs/quick")
    (tmp_path / "notebooks").mkdir()
    shutil.copy(notebook_path("09_dials"), tmp_path / "notebooks")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port, token = probe.getsockname()[1], secrets.token_hex()
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        f"--port={port}",
        "--LabApp.expose_app_in_browser=True",
    ]
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    env = {name: str(tmp_path / "jupyter") for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")}
    server = subprocess.Popen(
        [sys.executable, "-m", "jupyterlab", *options, *offline],
        cwd=tmp_path,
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
        yield f"http://127.0.0.1:{port}/lab/tree/notebooks/09_dials.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


BROWSER = shutil.which("chromium") or shutil.which("google-chrome")


@pytest.mark.skipif(not BROWSER, reason="needs chromium on PATH")
def test_moving_a_slider_in_jupyterlab_writes_new_text(lab, tmp_path):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER).new_page(viewport={"width": 1200, "height": 1500})
        page.set_default_timeout(120_000)
        page.goto(lab)
        page.get_by_text("| Idle").wait_for()
        page.evaluate("window.jupyterapp.commands.execute('notebook:run-all-cells')")
        result, sliders = page.locator(".widget-vbox .widget-html-content"), page.locator(".noUi-handle")
        expect(sliders).to_have_count(5, timeout=120_000)
        assert "asked 4" not in result.inner_text()

        sliders.first.scroll_into_view_if_needed()
        sliders.first.hover()
        page.mouse.down()
        page.mouse.move(1100, sliders.first.bounding_box()["y"], steps=5)
        page.mouse.up()
        expect(result).to_contain_text(re.compile(r"slang (4 ✓|\d, asked 4)"), timeout=120_000)
        page.screenshot(path=tmp_path / "dials.png")

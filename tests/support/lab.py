"""A real JupyterLab in headless Chromium."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat
from playwright.sync_api import sync_playwright

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
_SETTINGS = {  # every cell is drawn, also those out of sight
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/themes": {"theme": "JupyterLab Dark"},
    "apputils-extension/notification": {"fetchNews": "false"},
}


@contextmanager
def _server(home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    token = secrets.token_hex()
    options = f"--no-browser --allow-root --ip=127.0.0.1 --port={port} --LabApp.expose_app_in_browser=True".split()
    offline = ["--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
    env = {name: str(home / "jupyter") for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR")}
    for name, settings in _SETTINGS.items():
        path = home / f"jupyter/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings), encoding="utf-8")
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
        yield f"http://127.0.0.1:{port}/lab/workspaces/{{0}}/tree/{{0}}.ipynb?token={token}"
    finally:
        server.terminate()
        server.wait()


@contextmanager
def session(home):
    """One server and one browser. Gives a function from a name and cells to their page after "Run All".

    The page is 800 pixels wide, with the file browser open, in the dark theme.
    """
    with _server(home) as address, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER).new_context(
            viewport={"width": 800, "height": 1400}
        )
        browser.set_default_timeout(120_000)

        def run(name, cells):
            kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), home / f"{name}.ipynb")
            page = browser.new_page()
            page.goto(address.format(name))
            page.get_by_text("| Idle").wait_for(state="attached")
            page.evaluate("void window.jupyterapp.commands.execute('notebook:run-all-cells')")
            return page

        yield run


def set_theme(page, name):
    page.evaluate("theme => window.jupyterapp.commands.execute('apputils:change-theme', {theme})", name)
    page.locator(f"body[data-jp-theme-name='{name}']").wait_for(state="attached")
    page.locator("#jupyterlab-splash").wait_for(state="detached")


def cut_off(view):
    """The classes and text of whatever sticks out of the view's cell, or is wider than its own box."""
    return view.evaluate("""view => {
        const edge = view.closest('.jp-OutputArea-output').getBoundingClientRect().right
        const boxes = '.widget-box, .widget-label, .widget-readout, .widget-html-content, button'
        return [view, ...view.querySelectorAll('*')]
            .filter(one => one.checkVisibility() && !one.matches('.noUi-origin, .noUi-connect'))
            .filter(one => one.getBoundingClientRect().right > edge + 1
                || one.matches(boxes) && one.scrollWidth > one.clientWidth + 1)
            .map(one => `${one.className}: ${one.textContent.slice(0, 30)}`)
    }""")


def contrasts(view):
    """WCAG's ratio against all that lies behind: (ratio, text) for each piece of text, and for each line under one."""
    return view.evaluate("""view => {
        const canvas = new OffscreenCanvas(1, 1).getContext('2d', {willReadFrequently: true})
        const paint = (colour, opacity = 1) => {
            Object.assign(canvas, {fillStyle: colour, globalAlpha: opacity}).fillRect(0, 0, 1, 1)
            const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map(v => v / 255)
                .map(v => v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4)
            return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05
        }
        const ratio = (one, ink) => {
            const styles = []
            for (let at = one; at; at = at.parentElement) styles.unshift(getComputedStyle(at))
            const behind = ['white', ...styles.map(style => style.backgroundColor)].map(colour => paint(colour)).pop()
            const front = paint(styles.at(-1)[ink], styles.reduce((all, style) => all * style.opacity, 1))
            return [Math.max(front / behind, behind / front), one.value || one.textContent]
        }
        const hasText = one => [...one.childNodes].some(node => node.nodeType == 3 && node.data.trim())
        const texts = [...view.querySelectorAll('*')]
            .filter(one => one.checkVisibility() && (hasText(one) || one.matches('[type=text], textarea')))
        const lined = texts.filter(one => getComputedStyle(one).textDecorationLine != 'none')
        return [texts.map(one => ratio(one, 'color')), lined.map(one => ratio(one, 'textDecorationColor'))]
    }""")


def tab_to(control, start):
    """Reach `control` from `start` by the Tab key alone."""
    start.focus()
    for _ in range(30):
        if control.evaluate("one => one == document.activeElement"):
            return
        control.page.keyboard.press("Tab")
    raise AssertionError(f"Tab never reaches {control}")


def drag(view, number, share):
    """Move the view's slider `number` to `share` of its length, with the mouse."""
    view.locator(".noUi-handle").nth(number).hover()
    track = view.locator(".noUi-base").nth(number).bounding_box()
    page = view.page
    page.mouse.down()
    page.mouse.move(track["x"] + share * track["width"], track["y"], steps=5)
    page.mouse.up()

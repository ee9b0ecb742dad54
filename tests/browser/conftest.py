"""Headless Chromium. NODEROLL_SCREENSHOTS=FOLDER saves a picture of each checked screen."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

QUIET = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
WIDE, PHONE = {"width": 1280, "height": 720}, {"width": 390, "height": 760}
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, errors, requests = browser.new_page(viewport=WIDE), [], []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        page.unroute_all(behavior="ignoreErrors")
        browser.close()
    assert errors == []
    assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "file:"))] == []


@pytest.fixture
def check_screen(page):
    """Requires that the screen fits a phone, and that it is dark in dark mode."""

    def check(name):
        for size, scheme, is_dark in ((PHONE, "dark", True), (WIDE, "light", False)):
            page.set_viewport_size(size)
            page.emulate_media(color_scheme=scheme)
            assert page.evaluate("document.documentElement.scrollWidth") <= size["width"], name
            red = "getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0] < 128"
            assert page.evaluate(red) == is_dark, name
            if folder := os.environ.get("NODEROLL_SCREENSHOTS"):
                page.screenshot(path=f"{folder}/{name}-{scheme}.png", full_page=True)

    return check

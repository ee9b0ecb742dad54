"""The web page in headless Chromium. NODEROLL_SCREENSHOT=FILE saves the README's picture."""

import json
import os
import re
import shutil
import signal

import pytest
from playwright.sync_api import expect, sync_playwright

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.daemon import OWN, TOKEN, Daemon, daemon_settings

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"><!--"
QUIET = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, errors, requests = browser.new_page(viewport={"width": 1280, "height": 440}), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        yield page
        browser.close()
    assert errors == []
    assert [url for url in requests if not url.startswith(("http://127.0.0.1:", "file:"))] == []


def rows(page):
    """Each row's name and state."""
    cells = "rows => rows.map(row => [0, 2].map(cell => row.children[cell].textContent))"
    return page.eval_on_selector_all("#rows .row", cells)


def test_page_api_and_metrics_agree_on_a_roll_that_outlived_a_kill(bed, page):
    whole = clusters.stale_cluster(bed)
    before = checks.settings(bed)
    settings = daemon_settings({"auto": True})
    daemon = Daemon(bed, settings)
    page.goto(daemon.url)
    bed.timeline.on(("terminate",), daemon.run.kill, nth=2)
    daemon.run.expect(-signal.SIGKILL)
    expect(page.locator("#notice")).to_have_text("The daemon does not answer.")

    daemon = Daemon(bed, {**settings, "listen": f"127.0.0.1:{daemon.port}"})
    expect(page.locator("#title")).to_contain_text(re.compile(r"5 of 7 done, about .* left"))
    if path := os.environ.get("NODEROLL_SCREENSHOT"):
        page.screenshot(path=path)
    expect(page.locator("#title")).to_have_text(f"{CLUSTER}: Completed, 7 of 7 done")

    checks.assert_rolled(bed, before, *whole.groups)
    updates = daemon.get(f"{OWN}/status")["updates"]
    assert rows(page) == [[update["node"] or update["instance"], "Done"] for update in updates]
    assert daemon.metric("updates", state="Done") == 7
    expect(page.locator("#clusters")).to_contain_text("0 stale")
    colours = "bars => new Set(bars.map(bar => getComputedStyle(bar).backgroundColor)).size"
    assert page.eval_on_selector_all(".track i", colours) == 5


def test_its_buttons_pause_resume_and_abort_and_hostile_names_stay_text(bed, page):
    workers = clusters.stale_workers(bed)
    workers.tags["kops.k8s.io/instancegroup"] = HOSTILE
    before = checks.settings(bed)
    bed.kubelet.hold_pods = True
    daemon = Daemon(bed, daemon_settings({"auto": True}))
    page.goto(daemon.url)
    expect(page.locator("#rows")).to_contain_text("default/web")
    expect(page.locator("#rows")).to_contain_text("TerminatingDraining")

    page.click("#pause")
    expect(page.locator("#notice")).to_have_text("Enter the daemon's token.")
    page.fill("#token", TOKEN)
    for button, status in (("#pause", "Paused"), ("#resume", "Running")):
        page.click(button)
        expect(page.locator("#title")).to_contain_text(status)
    page.once("dialog", lambda dialog: dialog.accept())
    page.click("#abort")
    expect(page.locator("#title")).to_contain_text("Abort")
    bed.kubelet.hold_pods = False
    expect(page.locator("#title")).to_contain_text("Aborted")

    checks.assert_restored(bed, before, workers)
    expect(page.locator("#rows")).to_contain_text(HOSTILE)
    assert (page.title(), page.locator("img").count(), len(rows(page))) == ("noderoll", 0, 2)

    saved = bed.folder / "history.html"
    saved.write_text(bed.noderoll("history", "--html").stdout)
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(saved.as_uri())
    expect(page.locator("body")).to_contain_text(HOSTILE)
    assert page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_five_thousand_instances_can_be_scrolled_and_searched(bed, page):
    clusters.stale_workers(bed, size=1)
    daemon = Daemon(bed, daemon_settings({"auto": True}))
    daemon.until_status("Completed")
    status = daemon.get(f"{OWN}/status")
    update = {**status["updates"][0], "node": None}
    status["updates"] = [{**update, "instance": f"i-{n:05}"} for n in range(5000)]
    body = json.dumps(status)
    page.route("**/status", lambda route: route.fulfill(body=body))

    page.goto(daemon.url)

    expect(page.locator("#title")).to_contain_text("5000 of 5000")
    page.eval_on_selector("#viewport", "viewport => viewport.scrollTo(0, viewport.scrollHeight)")
    expect(page.locator("#rows .row").last).to_contain_text("i-04999")
    assert page.locator("*").count() < 500
    page.fill("#filter", "i-01234")
    expect(page.locator("#rows .row")).to_have_text([re.compile("^i-01234")])
    page.unroute_all(behavior="ignoreErrors")

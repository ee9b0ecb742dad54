"""What the page shows when the daemon, the token or the cluster is not as it should be."""

import json
import re
import signal

from playwright.sync_api import expect

from testbed import clusters
from testbed.bed import CLUSTER
from testbed.daemon import OWN, TOKEN, Daemon, daemon_settings
from testbed.proxy import ReverseProxy


def daemon_in_a_drain(bed):
    clusters.stale_workers(bed)
    bed.kubelet.hold_pods = True
    daemon = Daemon(bed, daemon_settings({"auto": True}))
    daemon.run.until("the first eviction", lambda: bed.timeline.of("evicted"))
    return daemon


def assert_lost(page, why):
    expect(page.locator("#lost")).to_contain_text(re.compile(rf"No contact since .*\d:\d\d.*{why}"))
    expect(page.locator("#controls button")).to_have_count(2)
    expect(page.locator(".buttons button:enabled")).to_have_count(0)


def assert_live(page):
    expect(page.locator("#lost")).to_have_count(0)
    expect(page.locator("#controls button:enabled")).to_have_count(2)


def test_a_daemon_that_hangs_or_dies_is_not_shown_as_live(bed, page, check_screen):
    daemon = daemon_in_a_drain(bed)
    again = daemon_settings({"auto": True}, listen=f"127.0.0.1:{daemon.port}")
    page.goto(f"{daemon.url}/#{CLUSTER}")
    assert_live(page)

    daemon.run.signal(signal.SIGSTOP)
    assert_lost(page, "does not answer")
    check_screen("lost")
    daemon.run.signal(signal.SIGCONT)
    assert_live(page)

    daemon.run.kill()
    assert_lost(page, "does not answer")
    daemon = Daemon(bed, again)
    assert_live(page)

    # Only the cluster's controller hangs, and the HTTP server goes on answering.
    stuck = json.dumps([{**daemon.get(), "as_of": "2020-01-01T12:00:00Z"}])
    page.route("**/v1/clusters", lambda route: route.fulfill(body=stuck))
    expect(page.locator("#silent")).to_contain_text("silent since Jan")
    expect(page.locator(".buttons button:enabled")).to_have_count(0)


def test_behind_a_proxy_the_token_is_asked_for_and_a_502_is_no_answer(bed, page, check_screen):
    daemon = daemon_in_a_drain(bed)
    with ReverseProxy(daemon.port) as proxy:
        page.goto(f"{proxy.url}#{CLUSTER}")
        expect(page.locator("#locked")).to_contain_text("This daemon needs its token")
        page.fill("#token", "ключ that is wrong")
        expect(page.locator("#locked")).to_contain_text("That is not the daemon's token")
        check_screen("locked")
        page.fill("#token", TOKEN)
        assert_live(page)
        page.reload()
        assert_live(page)

        daemon.run.kill()
        assert_lost(page, "HTTP 502")
        proxy.target = Daemon(bed, daemon_settings({"auto": True})).port
        assert_live(page)


def test_an_order_says_what_became_of_it_and_never_reaches_another_roll(bed, page, check_screen):
    daemon = daemon_in_a_drain(bed)
    page.goto(f"{daemon.url}/#{CLUSTER}")
    page.get_by_role("button", name="Pause…").click()
    for token, words in (("", "needs the daemon's token"), ("wrong", "not the daemon's token")):
        page.fill("#order-token", token)
        page.click("#confirm")
        expect(page.locator("#order-error")).to_contain_text(words)
    check_screen("wrong-token")
    page.fill("#order-token", TOKEN)
    expect(page.locator("#order-error")).to_have_count(0)

    held = []
    page.route("**/pause", lambda route: held.append(route))
    page.click("#confirm")
    expect(page.locator("#confirm")).to_have_text("Pausing…")
    page.keyboard.press("Escape")
    expect(page.locator("#under-way")).to_contain_text("Pausing…")
    expect(page.locator("#controls button:enabled")).to_have_count(0)
    held.pop().continue_()
    expect(page.locator("#title")).to_contain_text("Paused")
    expect(page.locator("#under-way")).to_have_count(0)

    page.get_by_role("button", name="Abort…").click()
    bed.kubelet.hold_pods = False
    daemon.ask("POST", f"{OWN}/abort")
    daemon.until_status("Aborted")
    bed.kubelet.hold_pods = True
    # The daemon is busy until the runner of the abort has let go of its Lease.
    other = daemon.run.until(
        "another roll", lambda: json.loads(daemon.ask("POST", f"{OWN}/roll")[1]).get("roll")
    )
    page.click("#confirm")
    expect(page.locator("#order-error")).to_contain_text(f"the latest roll is {other}")
    assert daemon.get()["roll"]["status"] == "Running"


def test_a_refusal_and_an_error_go_when_their_causes_do(bed, page, check_screen):
    workers = clusters.idle_workers(bed, size=2)
    bed.deploy("web", replicas=2, min_available=2)
    clusters.outdate(workers)
    daemon = Daemon(bed, daemon_settings({"auto": True}))
    page.goto(f"{daemon.url}/#{CLUSTER}")
    page.fill("#token", TOKEN)
    expect(page.locator("#held-back")).to_contain_text("web-budget")
    expect(page.locator("#preflight")).to_contain_text("web-budget")
    check_screen("refused")

    sound = daemon.file.read_text()
    for text, banners in (("clusters: [{nam: x}]", 1), (sound, 0)):
        daemon.file.write_text(text)
        daemon.run.signal(signal.SIGHUP)
        expect(page.locator("#settings-error")).to_have_count(banners)

    bed.aws.faults.credentials_expired = True
    expect(page.locator("#error")).to_contain_text("expired")
    bed.aws.faults.credentials_expired = False
    expect(page.locator("#error")).to_have_count(0)

    page.get_by_role("button", name="Start this roll…").click()
    page.click("#confirm")
    expect(page.locator("#order-error")).to_contain_text("web-budget")
    # So that the daemon does not simply start the roll itself.
    daemon.ask("POST", f"{OWN}/freeze", json.dumps({"reason": "a test"}))
    bed.kube.delete("/apis/policy/v1/namespaces/default/poddisruptionbudgets/web-budget")
    expect(page.locator("body")).not_to_contain_text("web-budget")

    page.check("#order [name=overrideFreeze]")
    page.click("#confirm")
    expect(page.locator(".override")).to_contain_text("a test")

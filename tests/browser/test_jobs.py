"""What an SRE does from the page."""

import json
import re

from playwright.sync_api import expect

from testbed import checks, clusters
from testbed.bed import CLUSTER
from testbed.daemon import OWN, TOKEN, Daemon, daemon_settings
from testbed.kube.manifests import deployment

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"><!--"


def order(page, button, **fields):
    page.get_by_role("button", name=button).click()
    for name, text in fields.items():
        page.fill(f"#order [name={name}]", text)
    page.click("#confirm")
    expect(page.locator("#order")).to_be_hidden()


def open_as_operator(page, daemon, address=""):
    page.goto(f"{daemon.url}/#{address}")
    page.fill("#token", TOKEN)
    expect(page.locator("#token-state")).to_have_text("Accepted")


def test_a_roll_is_planned_started_followed_and_found_again(bed, page, check_screen):
    whole = clusters.stale_cluster(bed)
    for group in whole.groups:
        group.template.publish(image="ami-0f3a9c2d41b7e6058")
    before = checks.settings(bed)
    daemon = Daemon(bed, daemon_settings())
    open_as_operator(page, daemon)
    expect(page.locator(".card")).to_contain_text("7 stale")

    page.get_by_role("link", name=CLUSTER).click()
    expect(page.locator("#estimate")).to_contain_text(re.compile(r"7 to replace.*estimated"))
    expect(page.locator("#changes")).to_contain_text("→ ami-0f3a9c2d41b7e6058")
    expect(page.locator("#stale tbody tr")).to_have_count(7)
    check_screen("plan")
    page.fill("#flags", "--soak 2s --max-surg 2")
    expect(page.get_by_role("button", name="Start this roll…")).to_be_disabled()
    page.keyboard.press("Enter")
    expect(page.locator("#failure")).to_contain_text("maxSurge")
    page.fill("#flags", "--soak 2s --pause-after=role")
    page.keyboard.press("Enter")
    expect(page.locator("#settings")).to_contain_text("--soak 2s")
    order(page, "Start this roll…", reason="the January patch")

    expect(page.locator("#verdict")).to_contain_text("Paused by --pause-after")
    order(page, "Resume…", flags="--pause-after none --soak 8s")
    expect(page.locator("#phases [aria-current]")).to_contain_text("Workers")
    bed.kubelet.hold_pods = True
    expect(page.locator("#workloads")).to_contain_text("Moved from ip-")
    expect(page.locator("#waits")).to_contain_text(re.compile(r"pods to stop.*[2-9]s so far"))
    expect(page.locator("#marks")).to_contain_text("cordon")
    check_screen("roll")

    # The report is asked for every second, and each answer has new times in it.
    page.locator("#waits b").first.select_text()
    selected, waited = page.evaluate("String(getSelection())"), page.inner_text("#waits")
    expect(page.locator("#waits")).not_to_have_text(waited, use_inner_text=True)
    assert page.evaluate("String(getSelection())") == selected != ""

    bed.kubelet.hold_pods = False
    expect(page.locator("#title")).to_contain_text("Completed7 of 7 replaced")
    checks.assert_rolled(bed, before, *whole.groups)
    updates = daemon.get(f"{OWN}/status")["updates"]
    names = page.locator("#rows .name").all_inner_texts()
    assert sorted(names) == sorted(update["node"] or update["instance"] for update in updates)

    order(page, "Replace nodes…", nodes=bed.new(whole.workers[1])[0].node_name)
    expect(page.locator("#title")).to_contain_text("Completed1 of 1 replaced")
    page.get_by_role("link", name="History").click()
    expect(page.locator("tbody tr")).to_contain_text(["1 of 1", "the January patch"])
    check_screen("history")
    page.locator("tbody a").last.click()
    expect(page.locator("#title")).to_contain_text("7 of 7")
    with page.expect_download() as report:
        page.get_by_role("button", name="Download the report").click()
    assert "the January patch" in report.value.path().read_text()
    page.get_by_role("link", name="Events").click()
    page.check("#notable")
    expect(page.locator("#events li").first).to_contain_text("the roll is complete")
    expect(page.locator("#events")).not_to_contain_text("evict from")
    check_screen("events")
    for where, words in (("#title", "7 of 7"), ("tbody", "1 of 1"), ("#title", "1 of 1")):
        page.go_back()
        expect(page.locator(where)).to_contain_text(words)


def test_by_keyboard_a_roll_is_paused_and_a_failed_abort_is_tried_again(bed, page, check_screen):
    workers = clusters.stale_workers(bed)
    workers.tags["kops.k8s.io/instancegroup"] = HOSTILE
    before = checks.settings(bed)
    bed.kubelet.hold_pods = True
    daemon = Daemon(bed, daemon_settings({"auto": True}))
    daemon.run.until("the first eviction", lambda: bed.timeline.of("evicted"))
    open_as_operator(page, daemon)

    def press(label):
        for _ in range(30):
            page.keyboard.press("Tab")
            if page.evaluate("document.activeElement.textContent") == label:
                return page.keyboard.press("Enter")
        raise AssertionError(f"Tab does not reach {label}")

    expect(page.locator(".card")).to_contain_text("Running")
    press(CLUSTER)
    expect(page.locator("#waits")).to_contain_text("default/web")
    press("Pause…")
    page.keyboard.press("Escape")
    expect(page.locator("#order")).to_be_hidden()
    page.keyboard.press("Enter")
    page.keyboard.type(f"{HOSTILE}\n")
    expect(page.locator("#verdict")).to_contain_text(f"through the daemon: {HOSTILE}")
    expect(page.locator("#stops")).to_contain_text("Paused since")
    expect(page.locator("#title h2")).to_be_focused()

    bed.kubelet.hold_pods = False
    bed.aws.faults.withheld.add("autoscaling:ExitStandby")
    order(page, "Abort…")
    expect(page.locator("#title")).to_contain_text("Aborted")
    expect(page.locator("#verdict")).to_contain_text("It gave up on putting these back")
    expect(page.locator("#marks")).to_contain_text("Standby")
    check_screen("abort-failed")
    bed.aws.faults.withheld.clear()
    order(page, "Try the abort again…")
    expect(page.locator("#marks")).to_have_text("Not put backNothing.")
    expect(page.locator("#undone")).to_contain_text("out of Standby")
    checks.assert_restored(bed, before, workers)

    row = page.locator("#rows .row").first
    expect(row).to_contain_text(f"{HOSTILE}Pending put back")
    pause = row.locator(".stop.Paused").bounding_box()
    bars = [bar.bounding_box() for bar in row.locator("i.Pending, i.Terminating").all()]
    middle = pause["x"] + pause["width"] / 2
    assert (len(bars) >= 3, row.locator(".stop.Aborted").count()) == (True, 1)
    assert not any(bar["x"] < middle < bar["x"] + bar["width"] for bar in bars)
    assert (page.title(), page.locator("img").count()) == (f"{CLUSTER} · noderoll", 0)
    check_screen("aborted")

    saved = bed.folder / "history.html"
    saved.write_text(bed.noderoll("history", "--html").stdout)
    page.set_viewport_size({"width": 390, "height": 700})
    page.goto(saved.as_uri())
    expect(page.locator("body")).to_contain_text(HOSTILE)
    assert page.locator("img, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_clusters_are_in_order_of_promotion_with_trouble_first(bed, staging, page, check_screen):
    staging.kubelet.crashes["checkout", "ami-0bad"] = "Error"
    for each in (bed, staging):
        workers = clusters.idle_workers(each, size=2)
        each.run_apps(deployment("checkout", 2))
        workers.template.publish(image="ami-0bad")
    settings = daemon_settings({"auto": True, "after": staging.cluster, "afterDelay": "24h"})
    settings["clusters"].append(staging.as_cluster(auto=True))
    daemon = Daemon(bed, settings)
    open_as_operator(page, daemon)

    expect(page.locator(".card h3")).to_have_text([staging.cluster, CLUSTER])
    expect(page.locator("#attention")).to_contain_text("default/checkout failed", timeout=180_000)
    expect(page.locator(".held")).to_contain_text("Halted after a retreat")
    check_screen("overview")

    page.locator("#attention a").click()
    expect(page.locator("#verdict")).to_contain_text("workload_failed")
    check_screen("halted")
    page.get_by_role("button", name="Do this…").click()
    expect(page.locator("#order [name=flags]")).to_have_value("--skip-identical")
    page.go_back()
    expect(page.locator("#order")).to_be_hidden()

    page.get_by_role("link", name=CLUSTER).click()
    order(page, "Freeze…", reason="the sale", until="2099-01-05T08:00")
    expect(page.locator("#freeze-0")).to_contain_text(re.compile("Frozen until Jan 5, 2099.*sale"))
    page.get_by_role("button", name="Start this roll…").click()
    page.click("#confirm")
    expect(page.locator("#order input:invalid")).to_have_attribute("name", "overrideFreeze")
    check_screen("frozen")
    page.keyboard.press("Escape")
    page.get_by_role("button", name="Unfreeze…").click()
    bed.noderoll("freeze", CLUSTER, "--reason", "an incident")
    expect(page.locator("#confirm")).to_be_disabled()
    page.keyboard.press("Escape")
    order(page, "Unfreeze…")
    expect(page.locator("#freeze-0")).to_have_count(0)
    assert daemon.get()["freezes"] == []
    checks.assert_untouched(bed)


def test_five_thousand_instances_can_be_listed_and_searched(bed, page):
    clusters.stale_workers(bed, size=1)
    daemon = Daemon(bed, daemon_settings({"auto": True}))
    daemon.until_status("Completed")
    status = daemon.get(f"{OWN}/status")
    update = {**status["updates"][0], "node": None}
    status["updates"] = [{**update, "instance": f"i-{n:05}"} for n in range(5000)]
    body = json.dumps(status)
    page.route("**/status", lambda route: route.fulfill(body=body))

    page.goto(f"{daemon.url}/#{CLUSTER}/roll")

    expect(page.locator(".legend")).to_contain_text("Done 5000")
    assert page.locator("*").count() < 1000
    page.get_by_role("button", name="Show 200 more of 4950").click()
    expect(page.locator("#rows .row")).to_have_count(250)
    page.fill("#filter", "i-04321")
    expect(page.locator("#rows .row")).to_have_text([re.compile("^i-04321")])

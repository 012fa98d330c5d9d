"""dlaunchctl history --html, in a real browser."""

import json
import re
import sys

import pytest

from support.browser import Browser

MARKUP = "</title></bdi></svg></style>\"'><script>ran=1</script><img src=bait.png onerror=ran=2>&lt;<!--"
HOSTILE = MARKUP.encode() + b"\x1b[2J\xff" + "\u202eé".encode()
SHOWN = MARKUP + r"\x1b[2J\xff\xe2\x80\xaeé"
PARTS = ("starting", "slow", "stalled", "stopping", "waiting")
OWN_ELEMENTS = "html head meta title style body h1 h2 p bdi dl dt dd div section span svg a rect line text ul li"
OWN_ELEMENTS += " table thead tbody tr th td"


@pytest.fixture
def browser(run):
    opened = Browser(run)
    yield opened
    opened.close()


def lost(**parts):
    return {f"{part}_ms": parts.get(part, 0) for part in PARTS}


def attempt(number, start, duration, code, text="", stalls=(), **parts):
    cause = {"rank": 1, "host": text, "exception": text} if code else None
    times = {"start_ms": start, "duration_ms": duration, "lost": lost(**parts), "stalls": stalls}
    return {"attempt": number, "exit_code": code, "reason": text, "cause": cause, "nodes": 2, "world_size": 16, **times}


def draw(run, name, attempts, stragglers=(), job_id="run7"):
    """Makes the page of a report with those attempts."""
    totals = {
        "started_at_ms": 1_800_000_000_000,
        "duration_ms": attempts[-1]["start_ms"] + attempts[-1]["duration_ms"],
        "lost": {part: sum(each["lost"][part] for each in attempts) for part in lost()},
        "paused_ms": 0,
        "attempts": attempts[-1]["attempt"] + 1,
        "stalls": {"missing": sum(len(each["stalls"]) for each in attempts), "astray": 0, "network": 0},
        "stragglers": len(stragglers),
    }
    report = {"job_id": job_id, "exit_code": 0, "history": attempts, "stragglers": stragglers, "history_totals": totals}
    run.ctl("history", run.script(f"{name}.json", json.dumps(report)), "--html", f"{name}.html")
    return run.folder / f"{name}.html"


def extents(browser, lane):
    """Each bar's kind, and where the browser has put its two ends, in percent of the lane."""
    place = "Math.round(100 * (e.getBBox().x + {}) / e.ownerSVGElement.clientWidth)"
    ends = f"{place.format(0)}, {place.format('e.getBBox().width')}"
    return [tuple(bar) for bar in browser.each(f"{lane} rect", f"[e.classList[0], {ends}]")]


def assert_inert(browser, page):
    assert browser.evaluate("typeof ran") == "undefined"
    assert [each["request"]["url"] for each in browser.seen("Network.requestWillBeSent")] == [page.as_uri()]
    assert browser.seen("Log.entryAdded") == []
    assert set(browser.each("*", "e.localName")) <= set(OWN_ELEMENTS.split())
    assert not any(name.startswith("on") for names in browser.each("*", "e.getAttributeNames()") for name in names)
    assert all(browser.each("a", "!!document.querySelector('tr' + e.getAttribute('href'))"))
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")


def check_a_real_job_with_hostile_text(run, browser):
    run.script(
        "fail.py",
        "import os, sys\nos.write(2, b'Traceback (most recent call last):\\n  File \"x\", line 1\\n')\n"
        "os.write(2, b'ValueError: ' + os.fsencode(sys.argv[1]) + b'\\n')\nsys.exit(1)",
    )
    daemon = ["--daemon", run.daemon().address]
    run.run(*daemon, "--rdzv-id", HOSTILE, "--max-restarts", 1, sys.executable, "fail.py", HOSTILE, code=1)
    run.ctl("history", HOSTILE, *daemon, "--html", "real.html")
    browser.open(run.folder / "real.html")
    assert_inert(browser, run.folder / "real.html")
    assert browser.evaluate("document.title") == f"{SHOWN}: dlaunch history"
    assert browser.each("h1", "e.textContent") == [f"Job {SHOWN}"]
    causes = browser.each("tr[id^=attempt] .text, #lane-attempts title", "e.textContent")
    assert len(causes) == 4 and all(f"exit code 1: ValueError: {MARKUP}" in cause for cause in causes)


def check_the_bars(run, browser):
    text = MARKUP + "\x1b\u202e" + "w" * 600
    passed = {
        "verdict": "missing",
        "ranks": [1],
        "headline": text,
        "start_ms": 10_000,
        "duration_ms": 5000,
        "passed": True,
    }
    fatal = {**passed, "verdict": MARKUP, "start_ms": 30_000, "duration_ms": 15_000, "passed": False}
    slow = {"rank": 3, "host": text, "attempt": 1, "delay_ms": 100, "step_ms": 400, "steps": 50, "recovered": True}
    attempts = [
        attempt(0, 0, 50_000, 124, text, [passed, fatal], stalled=15_000, stopping=5000, waiting=4000),
        attempt(1, 54_000, 46_000, 0, starting=6000, slow=5000),
    ]
    page = draw(run, "bars", attempts, [{**slow, "start_ms": 70_000, "duration_ms": 20_000}], job_id=text)
    browser.open(page)
    assert_inert(browser, page)
    first = [("working", 0, 30), ("stalled", 30, 45), ("stopping", 45, 50), ("waiting", 50, 54)]
    assert extents(browser, "#lane-attempts") == [*first, ("starting", 54, 60), ("working", 60, 100)]
    assert extents(browser, "#lane-stalls") == [("passed", 10, 15), ("stalled", 30, 45)]
    assert extents(browser, ".lane-slow") == [("slow", 70, 90)]
    assert browser.each("dd", "e.textContent") == ["65.0%", "1 min 40 s", "35 s", "2", "2", "1"]
    shown = MARKUP + r"\x1b\xe2\x80\xae" + "w" * 600
    assert browser.each("td.text", "e.textContent") == [shown, shown, shown, f"{shown}: {shown}", ""]
    return page


def check_both_colour_schemes(browser):
    def brightness(name):
        colour = browser.evaluate(f"getComputedStyle(document.body).{name}")
        return sum(map(int, re.findall(r"\d+", colour)[:3])) / 3

    for scheme, sign in (("light", 1), ("dark", -1)):
        browser.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        assert sign * (brightness("backgroundColor") - brightness("color")) > 180


def check_the_policy(run, browser, page):
    """Markup that did get into the page could still do nothing."""
    run.script("bait.svg", '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>')
    markup = "<script>ran=1</script><img src=bait.svg onload=ran=2 onerror=ran=3></body>"
    browser.open(run.script("tampered.html", page.read_text().replace("</body>", markup)))
    assert browser.evaluate("typeof ran") == "undefined"
    assert browser.each("img", "e.complete && e.naturalWidth") == [0]


def check_hundreds_of_attempts(run, browser):
    attempts = [attempt(n, n * 20_000, 19_000, 137, "killed", starting=1000, waiting=1000) for n in range(9000, 9400)]
    page = draw(run, "many", attempts)
    browser.open(page)
    assert_inert(browser, page)
    bars = extents(browser, "#lane-attempts")
    assert len(bars) == 1200 and (bars[0][1], bars[600][1], bars[-1][2]) == (0, 50, 100)
    assert len(browser.each("tbody tr", "e.id")) == 400
    assert "not listed: 9000 earlier attempts" in browser.evaluate("document.body.innerText")
    labels = browser.each("#axis text", "[e.getBBox().x, e.getBBox().x + e.getBBox().width]")
    assert browser.each("#axis text", "e.textContent")[:2] == ["2 d 2:00:00", "2 d 2:30:00"]
    edges = [edge for label in labels for edge in label]
    assert len(labels) >= 3 and edges == sorted(edges)


@pytest.mark.heavy
def test_the_page_in_chromium(run, browser):
    """One test, since the browser's start is most of its cost."""
    check_a_real_job_with_hostile_text(run, browser)
    page = check_the_bars(run, browser)
    check_both_colour_schemes(browser)
    check_the_policy(run, browser, page)
    check_hundreds_of_attempts(run, browser)

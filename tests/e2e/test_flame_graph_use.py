"""The flame graph as it is shared and used: its address, time, narrow windows and the keyboard."""

import datetime
import json
import re
import shlex
import zoneinfo
from pathlib import Path
from urllib.parse import quote

import pytest

from browser import BROWSERS, SHIFT, ZONE
from conditions import THOROUGH
from hand_made import EVENT, NANOSECONDS, OFF_CPU, PERF_EVENT, PID, HandMade
from harness import mixprof, summary
from made_up import SECOND, Recording
from pages import (MILLISECOND, above_root, choose, color_at, frame, nanoseconds, search, shop,
                   show, table, watched)

NOON = int(datetime.datetime(2026, 1, 31, 12, tzinfo=zoneinfo.ZoneInfo(ZONE)).timestamp()) * SECOND
UPTIME = 9_000_000 * SECOND + 123_456_789  # at noon; too long for a double to keep its nanoseconds
LONG_NAME = "Company.Product.Orders.Checkout`1<System.String>:Total (System.Int32,System.String)"

# Firefox is the slower to drive, so it leaves variations to the thorough run.
variation = pytest.mark.parametrize("started_browser", BROWSERS if THOROUGH else ["chromium"],
                                    indirect=True)


@pytest.fixture(scope="module", params=BROWSERS)
def started_browser(request):
    with BROWSERS[request.param]() as browser:
        yield browser


@pytest.fixture
def browser(started_browser):
    yield from watched(started_browser)


@pytest.fixture(scope="module")
def shop_data(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("shop") / "before.data")


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Two recordings with long names, and more functions than the table shows at first."""
    folder = tmp_path_factory.mktemp("crowded")
    steps = [f"Company.Product.Part{i}.Worker:Step{i} (System.Int32)" for i in range(60)]
    paths = []
    for name, first in (("before", 0), ("after", 30)):
        recording = Recording(folder / f"{name}.data", ["main", LONG_NAME, *steps])
        recording.thread(100, 100, "crowded")
        for i in range(first, 60):
            recording.sample(["main", LONG_NAME, steps[i]], i / 30, period=(i + 1) * 123_456_789)
        paths.append(recording.save())
    return paths


def dated(name="cpu-clock", kind=PERF_EVENT, drift=0):
    return HandMade(name, kind, NANOSECONDS, anchor=(UPTIME + drift, NOON))


def at(seconds):
    return UPTIME + round(seconds * SECOND)


def view(browser):
    """All that tells one view from another. The status names the frame that is zoomed to."""
    browser.settle()
    return browser.evaluate("""[
        ...[...document.querySelectorAll("select, input")].map(control => control.value),
        ...[...document.querySelectorAll(
            "[aria-pressed=true], [aria-sort], [aria-current], [aria-expanded=true], #selection," +
            "#time-caption, tbody")].map(part => part.textContent),
        document.querySelector("#strip").toDataURL()]""") + [frame(browser)]


def range_flags(browser):
    return shlex.split(browser.text("#selection code"))


def assert_agrees(browser, path, *flags):
    """The page has the samples, the weight and the share that `report` gives with these flags."""
    samples, weight = (summary(path, "--weight", weight, *flags)["columns"][0]["total"]
                       for weight in ("samples", "period"))
    text = mixprof("report", "-i", path, "--no-children", "--sort", "symbol", *flags).stdout
    rows = table(browser)
    assert re.search(r"([\d,]+) sample", browser.text("#selection"))[1] == f"{samples:,}"
    assert nanoseconds(rows["main"][3]) == pytest.approx(weight, rel=0.005)
    for name, (share, *_) in rows.items():
        assert share == "0.00%" or re.search(rf"^ *{share} .*\b{name}\b", text, re.M), text


def test_the_address_and_the_history_hold_the_view(browser, shop_data):
    show(browser, shop_data)
    steps = [
        lambda: browser.click("#graph", 0.9, above_root(2)),
        lambda: search(browser, "co"),
        lambda: browser.drag("#strip", 0.2, 0.8),
        lambda: browser.press("m"),
        lambda: browser.click("#direction [value=inverted]"),
        lambda: browser.click("th:nth-child(3)"),
        lambda: browser.click("tbody tr"),
        lambda: choose(browser, "#thread", "painter"),
    ]
    views = [view(browser)]
    for step in steps:
        step()
        views.append(view(browser))
        assert views[-1] != views[-2]
    last = browser.address()
    for expected in reversed(views[:-1]):
        browser.go(-1)
        assert view(browser) == expected
    assert "#" not in browser.address()
    browser.go(1)
    assert view(browser) == views[1] and frame(browser) == "parse"
    for address, expected in ((browser.address(), views[1]), (last, views[-1])):
        browser.open(address)
        assert view(browser) == expected


@variation
def test_the_address_holds_the_view_of_a_difference(browser, crowded):
    mixprof("diff", *crowded, "-o", "page.html")
    browser.open("page.html")
    browser.press("a", "b", "ArrowUp", "ArrowUp", "Enter", "f")
    expected = view(browser)
    browser.open(browser.address())
    assert view(browser) == expected and frame(browser) == LONG_NAME


@variation
def test_a_hostile_or_stale_address_stays_text(browser, shop_data):
    show(browser, shop_data)
    plain, page = view(browser), browser.address()
    markup = "<img src=x onerror=\"document.title='taken'\">"
    keys = "event thread time magnify view widths changes function sort heat table zoom".split()
    values = [quote(markup), "1-gone", "-1", "1e999-NaN", "0.1.99999-main", "__proto__", "%ff%"]
    for value in values if THOROUGH else values[:2]:
        browser.open(f"{page}#" + "&".join(f"{key}={value}" for key in [*keys, "constructor"]))
        assert view(browser) == plain, value
    browser.open(f"{page}#search={quote(markup)}")
    assert browser.property("#search", "value") == markup
    assert browser.text("#matched") == "No match"
    assert browser.evaluate("document.images.length") == 0


def test_menus_match_the_graph_after_leaving_and_coming_back(browser, shop_data):
    show(browser, shop_data)
    # Only a menu that a person has changed is remembered by the browser.
    browser.property("#thread", "focus()")
    browser.press("ArrowDown", "ArrowDown")
    browser.property("#measure", "focus()")
    browser.press("ArrowDown")
    expected = view(browser)
    assert set(table(browser)) == {"main", "draw"}
    Path("elsewhere.html").write_text("<!DOCTYPE html><meta charset=utf-8><p>")
    # A listener for unload keeps a browser from holding the page in memory.
    for prepare in ("0", "addEventListener('unload', () => {})"):
        browser.evaluate(prepare)
        browser.open("elsewhere.html")
        browser.events.clear()
        browser.go(-1)
        assert view(browser) == expected
    browser.go(-1)
    assert browser.property("#measure", "selectedOptions[0].text").startswith("cpu-clock")
    assert "parse" in table(browser)


@pytest.mark.parametrize("flags", [
    "--comms painter --time 1024.5,1025.5", "--time 1024.5,1025.5", "--comms painter",
    "--symbols walk", "--comms painter --percentage relative"][:None if THOROUGH else 1])
def test_a_filter_is_named_and_shares_are_the_text_reports(browser, shop_data, flags):
    show(browser, shop_data, *flags.split())
    assert browser.text("#filter code") == flags.split(" --percentage")[0]
    assert_agrees(browser, shop_data, "-e", "cpu-clock", *flags.split())
    browser.drag("#strip", 0.25, 1.0)
    others = re.sub(r"--time \S+", "", flags).split()
    assert_agrees(browser, shop_data, "-e", "cpu-clock", *others, *range_flags(browser))


def test_the_times_of_a_range_give_report_the_same_samples(browser):
    """Samples lie on the edges of the steps, and a nanosecond to either side."""
    recording = dated()
    for step in range(300):
        for nudge in (-1, 0, 1):
            recording.sample("parse", MILLISECOND, time=at(step / 1000) + nudge)
    path = recording.save()
    show(browser, path)
    browser.drag("#heat", (0.2, 0.3), (0.6, 0.8))
    assert range_flags(browser)[0] == "--time"
    assert_agrees(browser, path, *range_flags(browser))

    # The page's own windows end in the middle of steps.
    show(browser, path, "--time", "9000000.173456790,9000000.2 9000000.25,9000000.323456789")
    browser.drag("#strip", 0.0, 1.0)
    assert_agrees(browser, path, *range_flags(browser))


@variation
def test_a_range_of_several_files_is_named_by_the_wall_clock(browser):
    Path("folder").mkdir()
    for number in range(2):
        recording = dated(drift=-number * 5 * SECOND)
        for step in range(100):
            recording.sample("draw", MILLISECOND, time=at(step / 100 - number * 4))
        recording.save(f"folder/{number}.data")
    show(browser, "folder")
    browser.drag("#strip", 0.3, 0.8)
    assert range_flags(browser)[0] == "--since"
    assert_agrees(browser, "folder", *range_flags(browser))


@variation
def test_a_range_takes_its_part_of_a_wait(browser):
    recording = dated("off-cpu", OFF_CPU)
    for leaf, start, end in (("parse", 0, 0.7004), ("draw", 0.7004, 0.7007), ("draw", 0.7009, 2)):
        recording.sample(leaf, at(end) - at(start), time=at(end))
    path = recording.save()
    show(browser, path)
    for start, end in ((0.1, 0.2), (0.3, 0.6)):
        browser.drag("#strip", start, end)
        first, last = (float(time) - UPTIME / SECOND for time in range_flags(browser)[1].split(","))
        assert nanoseconds(table(browser)["parse"][1]) == pytest.approx(
            (min(last, 0.7004) - first) * SECOND, rel=0.005)
        assert_agrees(browser, path, *range_flags(browser))


def test_a_range_takes_its_part_of_a_pause(browser):
    recording = dated()
    for step in range(2000):
        recording.sample("parse", MILLISECOND, time=at(step / 1000))
        if step == 1500:
            recording.entry(EVENT, at(1.5), PID, PID, 2, 0, SECOND, 2, "", 0)
    show(browser, recording.save())
    assert browser.text("#selection").endswith("1 GC pause, 1.00 s")
    for start, end in ((0.1, 0.4), (0.4, 0.5), (0.6, 0.9)):
        browser.drag("#strip", start, end)
        first, last = (float(time) - UPTIME / SECOND for time in range_flags(browser)[1].split(","))
        assert nanoseconds(browser.text("#selection").split("1 GC pause")[1]) == pytest.approx(
            (min(last, 1.5) - max(first, 0.5)) * SECOND, rel=0.005)


def test_the_heat_map_shows_a_short_burst_at_its_clock_time(browser):
    """Four minutes at 20 Hz, with 50 ms in which eight more threads run."""
    recording = dated()
    for step in range(4800):
        recording.sample("parse", 50 * MILLISECOND, time=at(step / 20))
        for _ in range(8 if step == 2009 else 0):
            recording.sample("draw", 50 * MILLISECOND, time=at(100.46))
    show(browser, recording.save())
    assert browser.text("#time-caption") == (
        "2026-01-31 UTC+05:30 · columns of 2 s, cells of 100 ms")
    across, height = 101 / 240, browser.box("#heat")["height"]
    assert sum(color_at(browser, "#heat", across, -0.225 * height)) + 200 < sum(
        color_at(browser, "#heat", across, -0.5 * height))

    browser.click("#heat", across, 0.775)
    assert browser.text("#time-caption") == "100 ms from 12:01:40.40"
    assert table(browser)["draw"][:2] == ["80.00%", "400 ms"]
    browser.press("m", "Escape", "h", "ArrowUp")
    assert browser.text("#time-caption") == "10 ms from 12:01:40.46"
    assert set(table(browser)) == {"main", "draw"}

    labels = browser.evaluate("""(labels => {
        CanvasRenderingContext2D.prototype.fillText = function (text) {
            if (this.canvas.id == "strip") labels.push(text);
        };
        document.querySelector("#reset").click();
        return labels;
    })([])""")
    assert labels[:3] == ["12:00:00", "12:00:30", "12:01:00"]


def overflowing(browser, selector):
    """The texts of what is drawn but cut, or outside the window."""
    return browser.evaluate(f"""[...document.querySelectorAll({json.dumps(selector)})]
        .filter(part => part.scrollWidth > part.clientWidth ||
                        part.getBoundingClientRect().right > innerWidth)
        .map(part => part.textContent)""")


@pytest.mark.parametrize("width", [400, 641, 700, 901, 1023, 1024] if THOROUGH else [400, 1024])
def test_a_narrow_window_keeps_names_and_numbers(browser, crowded, width):
    show(browser, crowded[0], width=width)
    browser.drag("#strip", 0.2, 0.8)
    mixprof("diff", *crowded, "-o", "diff.html")
    for is_difference in (False, True):
        if is_difference:
            browser.open("diff.html", width=width)
        browser.mouse("moved", "#graph", 0.5, above_root(2))
        assert frame(browser) == browser.text("#tooltip h2") == LONG_NAME
        assert browser.box("#status b")["width"] > 0.55 * width
        assert overflowing(browser, "html, #tooltip, nav > *, .bar > button, .number") == []
        assert overflowing(browser, "th button, td.name") in ([], [LONG_NAME])
        assert browser.box("td.name")["width"] > 0.4 * width
    assert all(browser.box(f"td:nth-child({column})")["width"] > 45 for column in range(1, 7))
    browser.press("a")
    assert overflowing(browser, ".number") == []


def test_a_double_click_zooms_to_the_frame_under_it(browser):
    """A zoom scrolls a deep graph, so the second click lands on another frame."""
    recording = Recording("deep.data", ["main", "left", "right", "inner"])
    recording.thread(100, 100, "deep")
    for side in ("left", "right"):
        recording.sample(["main", side, *["inner"] * 60], 0)
    show(browser, recording.save())
    browser.mouse("moved", "#graph", 0.2, above_root(9))
    browser.click("#graph", 0.2, above_root(9))
    once = browser.address()
    browser.open("page.html")
    browser.click("#graph", 0.2, above_root(9), count=2)
    assert "zoom=" in once and browser.address() == once


def test_the_thread_menu_follows_an_exec_and_the_range(browser):
    recording = Recording("exec.data", ["main"])
    for name, samples, start in (("launcher", 10, 0), ("server", 30, 1)):
        recording.thread(100, 100, name)
        for i in range(samples):
            recording.sample(["main"], start + 0.9 * i / samples)
    recording.thread(200, 200, "other")
    for i in range(10):
        recording.sample(["main"], 1.9 + i / 100, pid=200, tid=200)
    show(browser, recording.save())
    assert browser.texts("#thread option") == [
        "All threads", "server (100) · 60.00%", "launcher (100) · 20.00%", "other (200) · 20.00%"]
    browser.drag("#strip", 0.47, 1.0)
    assert browser.texts("#thread option") == [
        "All threads", "server (100) · 75.00%", "other (200) · 25.00%"]
    choose(browser, "#thread", "server")
    browser.drag("#strip", 0.0, 0.4)
    assert browser.texts("#thread option") == [
        "All threads", "launcher (100) · 100.00%", "server (100) · 0.00%"]
    assert browser.property("#thread", "selectedOptions[0].text") == "server (100) · 0.00%"


def focus(browser):
    """What has the focus, which must have an outline and be in sight."""
    name, outline, is_in_sight = browser.evaluate("""(focused => {
        const { x, y, width, height } = focused.getBoundingClientRect();
        const style = getComputedStyle(focused);
        return [focused.id || focused.textContent.slice(0, 200),
                style.outlineStyle != "none" && parseFloat(style.outlineWidth) > 0,
                focused != document.body &&
                    focused.contains(document.elementFromPoint(x + width / 2, y + height / 2))];
    })(document.activeElement)""")
    assert outline and is_in_sight, name
    return name


def tab_to(browser, wanted, modifiers=0):
    for _ in range(25):
        browser.press("Tab", modifiers=modifiers)
        if wanted in focus(browser):
            return
    pytest.fail(f"Tab does not reach {wanted}")


def test_the_focus_is_always_visible_and_never_lost(browser, crowded):
    def press(*keys):
        for key in keys:
            browser.press(key)
            name = focus(browser)
        return name

    show(browser, crowded[0])
    assert press("i", "i", "ArrowUp", "Enter") == "graph"
    assert press("?", "Escape") == "graph"
    tab_to(browser, "reset", SHIFT)
    assert press("Enter") == "graph"  # the button is now disabled
    press("h", "ArrowUp")
    tab_to(browser, "magnify")
    assert press("Enter", "Escape", "Escape") == "graph"  # the button has gone

    tab_to(browser, "Total %")
    assert press("Enter", "i") == "Total %"
    tab_to(browser, LONG_NAME)
    row = press(*["ArrowDown"] * 9, *["ArrowUp"] * 6, "Enter")
    assert browser.text("[aria-current]") == row
    tab_to(browser, "more")
    assert "Step11 " in press("Enter")  # the button has gone, and this is the first new row
    browser.go(-1)
    browser.go(-1)
    assert "Company" in press("ArrowDown")  # the table was sorted anew
    assert press("f") == "graph"

"""The HTML flame graph, in a headless browser, read as a person would: by mouse, keys and text."""

import os
import re

import pytest

from browser import BROWSERS, SHIFT, Chromium
from conditions import THOROUGH
from harness import ROOT, build_mono, mixprof, public_sample, run, summary
from made_up import Recording, large_page
from pages import (HOSTILE, MILLISECOND, ROW_HEIGHT, above_root, choose, color_at, frame,
                   nanoseconds, search, shop, show, table, watched)


@pytest.fixture(scope="module", params=BROWSERS if THOROUGH else ["chromium"])
def started_browser(request):
    with BROWSERS[request.param]() as browser:
        yield browser


@pytest.fixture
def browser(started_browser):
    yield from watched(started_browser)


@pytest.fixture(scope="module")
def shop_data(tmp_path_factory):
    return shop(tmp_path_factory.mktemp("shop") / "before.data")


def test_the_table_counts_recursion_once_and_sorts(browser, shop_data):
    show(browser, shop_data)
    assert list(table(browser).items())[:3] == [
        ("copy", ["75.00%", "300 ms", "75.00%", "300 ms"]),
        ("walk", ["25.00%", "100 ms", "75.00%", "300 ms"]),
        ("main", ["0.00%", "0", "100.00%", "400 ms"])]
    browser.click("th:nth-child(5)")
    assert list(table(browser)) == ["copy", "draw", "main", "parse", "walk"]
    browser.click("tbody tr")
    assert browser.text("#matched") == "75.00% in 2 places"


def test_the_mouse_points_and_zooms(browser, shop_data):
    show(browser, shop_data)
    browser.mouse("moved", "#graph", 0.9, above_root(2))
    assert browser.text("#tooltip h2") == "parse"
    assert browser.texts("#tooltip dd") == ["300 ms (75.00%)", "0 (0.00%)"]
    assert "libbefore.so" in browser.text("#tooltip p")
    browser.click("#graph", 0.1, above_root(2))
    browser.mouse("moved", "#graph", 0.9, above_root(3))
    assert browser.text("#status") == "copy · total 100 ms (25.00%) · self 100 ms (25.00%)"
    browser.click("#reset")
    browser.mouse("moved", "#graph", 0.9, above_root(3))
    assert frame(browser) == "walk"


def test_keys_alone_reach_everything(browser, shop_data):
    show(browser, shop_data)
    for key, expected in [("ArrowUp", "main"), ("ArrowUp", "parse"), ("ArrowLeft", "draw"),
                          ("Enter", "draw"), ("ArrowRight", "draw"), ("ArrowUp", "copy"),
                          ("Backspace", "main"), ("Escape", "all")]:
        browser.press(key)
        assert frame(browser) == expected, key

    browser.press("s", "ArrowRight")
    assert "draw" not in table(browser)
    browser.press(*["ArrowRight"] * 50, modifiers=SHIFT)
    assert "400 samples" in browser.text("#selection")
    browser.press("Escape", "e")
    assert table(browser)["draw"] == ["100.00%", "7", "100.00%", "7"]

    browser.press("q")
    assert browser.property("#quality-dialog", "open")
    assert "Remedy" in browser.text("#quality-details")
    browser.press("Escape", "f")
    assert browser.property("#functions", "hidden")


def test_the_inverted_graph_leads_from_leaves_to_callers(browser, shop_data):
    show(browser, shop_data)
    browser.click("#direction [value=inverted]")
    browser.press("ArrowDown")
    assert browser.text("#status") == "copy · self 300 ms (75.00%)"
    browser.press("ArrowDown")
    assert browser.text("#status") == "walk · on this path 200 ms (50.00%)"
    browser.press("ArrowLeft")
    assert browser.text("#status") == "draw · on this path 100 ms (25.00%)"
    browser.press("/")
    browser.type("parse")
    browser.press("Enter")
    assert browser.text("#status") == "parse · on this path 200 ms (50.00%)"


def test_search_counts_nested_matches_once(browser, shop_data):
    show(browser, shop_data)
    plain = color_at(browser, "#graph", 0.9, above_root(3))
    assert search(browser, "WALK") == "75.00% in 1 place"
    assert list(table(browser)) == ["walk"]
    assert color_at(browser, "#graph", 0.9, above_root(3)) != plain
    assert search(browser, "/(/") == "Not a valid regular expression"
    assert search(browser, "(") == "No match"
    assert search(browser, "/^(copy|draw)$/") == "75.00% in 2 places"
    for key, expected in [("Enter", "copy"), ("n", "draw"), ("N", "copy")]:
        browser.press(key)
        assert frame(browser) == expected


def test_time_thread_and_event_narrow_the_samples(browser, shop_data):
    show(browser, shop_data)
    browser.drag("#strip", 0.999, 0.5)
    assert set(table(browser)) == {"main", "draw", "copy"}
    assert browser.text("#selection").endswith(" · 100 samples")
    browser.click("#strip")
    choose(browser, "#thread", "\u2003shop (100) · 75.00%")
    browser.drag("#strip", 0.999, 0.5)
    assert table(browser) == {} and not browser.property("#empty", "hidden")
    browser.click("#strip")
    assert table(browser)["parse"] == ["0.00%", "0", "100.00%", "300 ms"]
    choose(browser, "#measure", "page-faults")
    assert set(table(browser)) == {"main", "draw"}


def test_the_theme_follows_the_system_and_a_key(browser, shop_data):
    show(browser, shop_data)
    light = sum(color_at(browser, "#graph", 0.9, above_root(1)))
    browser.press("t")
    dark = sum(color_at(browser, "#graph", 0.9, above_root(1)))
    assert light > 1.5 * dark
    if isinstance(browser, Chromium):
        with browser.preferring_dark():
            browser.open("page.html")
            assert sum(color_at(browser, "#graph", 0.9, above_root(1))) == dark


def test_a_difference_is_absolute_or_normalised(browser, shop_data, tmp_path):
    """Parsing takes longer and yet a smaller share, and the library has another name."""
    after = shop(tmp_path / "after.data", parse=400, draw=0, save=400)
    mixprof("diff", shop_data, after, "-o", "page.html")
    browser.open("page.html")
    assert table(browser)["parse"][3:] == ["−25.00 pp", "75.00%", "50.00%"]
    assert table(browser)["draw"][3:] == ["−25.00 pp", "25.00%", "0.00%"]
    red, _, blue = color_at(browser, "#graph", 0.4, above_root(2))
    assert blue > red + 20

    browser.click("#scale [value=absolute]")
    assert table(browser)["parse"][3:] == ["+100 ms", "300 ms", "400 ms"]
    red, _, blue = color_at(browser, "#graph", 0.4, above_root(2))
    assert red > blue + 20

    browser.mouse("moved", "#graph", 0.9, above_root(2))
    assert browser.texts("#tooltip dd") == ["0 (0.00%)", "400 ms (50.00%)", "+400 ms", "+50.00 pp"]
    browser.press("b", "ArrowUp", "ArrowUp", "ArrowLeft")
    assert frame(browser) == "draw"


def test_hostile_names_stay_text(browser):
    names = [os.fsdecode(name) for name in HOSTILE]
    recording = Recording(os.fsdecode(b"<b>\"\xff.data"), names, library="<img src=y>.so")
    recording.thread(100, 100, "<img src=z>\x1b")
    recording.thread(200, 200, "</script>")
    for depth in range(len(names)):
        recording.sample(names[:depth + 1], depth, *[MILLISECOND, 200, 200] * (depth % 2))
    shown = [text or name.decode() for name, text in HOSTILE.items()]
    show(browser, recording.save())

    assert sorted(table(browser)) == sorted(shown)
    browser.press("ArrowUp")
    assert frame(browser) == "</script>"
    for row, name in enumerate(shown, 2):
        browser.mouse("moved", "#graph", 0.01, above_root(row))
        assert browser.text("#tooltip h2") == frame(browser) == name
    assert "<img src=z>\\x1b (100) · 50.00%" in browser.texts("#thread option")
    assert browser.evaluate("document.title").endswith("<b>\"\\xff.data · mixprof")
    assert browser.evaluate("document.querySelectorAll('img, script').length") == 2
    with open("page.html", encoding="utf-8") as page:
        assert "\x1b" not in page.read()


def test_the_deepest_stack_can_be_reached(browser):
    recording = Recording("deep.data", ["again", "bottom"])
    recording.thread(100, 100, "deep")
    recording.sample(["again"] * 4000 + ["bottom"], 0)
    show(browser, recording.save(), "--max-stack", 4096)
    browser.mouse("moved", "#graph", 0.5, ROW_HEIGHT // 2)
    assert frame(browser) == "bottom"
    browser.press("i", "ArrowDown", "ArrowDown")
    assert frame(browser) == "again"


def test_no_samples_and_a_cut_file_are_explained(browser, shop_data):
    show(browser, shop_data, "--comms", "nobody")
    browser.press("ArrowUp", "Enter", "i", "n", "s", "ArrowRight")
    assert not browser.property("#empty", "hidden")
    assert browser.complaints() == []
    os.truncate("page.html", os.path.getsize("page.html") - 100)
    browser.open("page.html")
    assert "cut short" in browser.text("#failure")
    browser.events.clear()


def test_a_hundred_thousand_stacks(browser, tmp_path):
    browser.open(large_page(tmp_path))
    assert browser.text("#selection") == "100,000 samples"
    browser.click("#graph", 0.55, above_root(2))
    browser.mouse("moved", "#graph", 0.95, above_root(3))
    assert browser.text("#status").startswith("digit_9 · total 1.00 s (1.00%)")

    assert search(browser, "needle") == "<0.01% in 1 place"
    browser.press("Enter")
    assert browser.text("#status").startswith("needle · total 1.00 ms")
    browser.press("Escape", "i", "n", "ArrowDown")
    assert frame(browser) == "digit_5"

    browser.press("Escape")
    browser.drag("#strip", 0.22, 0.28)
    search(browser, "phase_")
    assert list(table(browser)) == ["phase_2"]
    start, end, samples = re.fullmatch(r"--time (.*),(.*) · (.*) samples",
                                       browser.text("#selection")).groups()
    assert int(samples.replace(",", "")) == pytest.approx(
        10_000 * (float(end) - float(start)), abs=1.01)


def test_mono_shows_three_kinds_of_frame_and_its_pauses(browser):
    run("mcs", "-optimize+", ROOT / "examples" / "Shop.cs", "-out:Shop.exe")
    mixprof("record", "-e", "cpu-clock", "-F", 4000, "--", "mono", "Shop.exe", env={
        **os.environ, "MONO_GC_PARAMS": "nursery-size=512k"})
    show(browser, "perf.data")
    for name, kind in [("Cart:Total", "mono"), ("mono_main", "native"), ("vfs_read", "kernel")]:
        search(browser, name)
        assert browser.property("tbody tr", "className") == kind

    pauses = summary()["runtime"]["gc"]["count"]
    assert pauses and f"{pauses} GC pause" in browser.text("#selection")
    assert browser.evaluate("""(canvas => canvas.getContext("2d")
        .getImageData(0, canvas.height - 4, canvas.width, 1).data
        .some((red, i, row) => i % 4 == 0 && red > row[i + 1] + 100))(strip)""")


def test_blocked_time_offers_three_clocks(browser):
    mixprof("record", "-e", "cpu-clock", "--off-cpu", "--", "mono", build_mono("Blocking.cs"))
    show(browser, "perf.data", "--off-cpu")
    assert browser.texts("#measure option") == ["Off CPU", "On CPU: cpu-clock", "Wall time"]
    for label, flag in [("On CPU", "--on-cpu"), ("Off CPU", "--off-cpu"), ("Wall", "--wall")]:
        choose(browser, "#measure", label)
        assert nanoseconds(browser.text("#status")) == pytest.approx(
            summary("perf.data", flag)["columns"][0]["total"], rel=0.01)

    # One thread cannot have waited for longer than the range lasts.
    search(browser, "Blocking:Main")
    shares = []
    for start in range(9):
        browser.drag("#strip", start / 10, (start + 1) / 10)
        first, last = map(float, re.findall(r"[\d.]+", browser.text("#selection code")))
        shares += [nanoseconds(row[3]) / 1e9 / (last - first) for row in table(browser).values()]
    assert 0 < max(shares) < 1.01


def test_public_recordings_open_with_all_their_samples(browser):
    paths = sorted(public_sample("perfdata").glob("*.data*"))
    assert paths
    for path in paths if THOROUGH else paths[::8]:
        show(browser, path)
        expected = summary(path, "--weight", "samples")["columns"][0]["total"]
        assert browser.text("#selection").startswith(f"{expected:,} sample"), path
        assert browser.complaints() == [], path

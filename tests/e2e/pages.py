"""Recordings for the flame graph's tests, and ways to read its page as a person would."""

import re

from browser import CONTROL
from harness import mixprof
from made_up import Recording

ROW_HEIGHT = 18
MILLISECOND = 10**6
HOSTILE = {
    b"</script><script>document.title='taken'</script>": None,
    b"<!--<script>": None,
    b"<img src=x onerror=\"document.title='taken'\">&amp;": None,
    b"a;b\\'${c}`": None,
    b"\x1b[2J\x07": "\\x1b[2J\\x07",
    b"bad\xff\xc0\xe6\x97\xa5": "bad\\xff\\xc0日",
    b"right\xe2\x80\xaeleft": "right\\u202eleft",
    b"__proto__": None,
}


def shop(path, parse=300, draw=100, save=0):
    """Parsing fills the first second, and the rest the next. Amounts are milliseconds."""
    recording = Recording(path, ["main", "parse", "walk", "copy", "draw", "save"],
                          library=f"lib{path.stem}.so")
    recording.thread(100, 100, "shop")
    recording.thread(100, 101, "painter")
    for i in range(parse):
        leaf = ["copy"] if i % 3 else []
        recording.sample(["main", "parse", "walk", "walk", *leaf], 0.9 * i / parse)
    for i in range(draw):
        recording.sample(["main", "draw", "copy"], 1.1 + 0.9 * i / draw, tid=101)
    for _ in range(save):
        recording.sample(["main", "save"], 2)
    recording.sample(["main", "draw"], 2, period=7, event="page-faults")
    return recording.save()


def watched(browser):
    """A fixture's body: every page must run without an error, and ask for nothing but its file."""
    yield browser
    assert browser.complaints() == []
    fetched = {url.split("#")[0] for url in browser.requests() if not url.startswith("data:")}
    assert len(fetched) <= 1 and all(re.fullmatch(r"file:.*\.html", url) for url in fetched)
    browser.events.clear()


def show(browser, recording, *flags, **options):
    mixprof("report", "-i", recording, "-o", "page.html", *flags)
    browser.open("page.html", **options)


def table(browser):
    """The numbers of each row, by function."""
    cells, width = browser.texts("td"), len(browser.texts("th"))
    return {cells[i + width - 2]: cells[i:i + width - 2] for i in range(0, len(cells), width)}


def frame(browser):
    return browser.text("#status").split(" · ")[0]


def nanoseconds(text):
    number, unit = re.search(r"([\d.]+) ([nµm]?s)\b", text).groups()
    return float(number) * {"ns": 1, "µs": 1e3, "ms": 1e6, "s": 1e9}[unit]


def above_root(row):
    return -(row * ROW_HEIGHT + ROW_HEIGHT // 2)


def search(browser, query):
    browser.press("f", modifiers=CONTROL)
    browser.type(query)
    return browser.text("#matched")


def choose(browser, menu, label):
    index = next(i for i, text in enumerate(browser.texts(f"{menu} option")) if label in text)
    browser.property(menu, f"selectedIndex = {index}")
    browser.property(menu, "dispatchEvent(new Event('change'))")


def color_at(browser, canvas, across, down):
    """Red, green and blue, `down` pixels above the canvas's lower edge."""
    return browser.evaluate(f"""(canvas => [...canvas.getContext("2d").getImageData(
        canvas.width * {across}, canvas.height + {down}, 1, 1).data.slice(0, 3)]
        )(document.querySelector("{canvas}"))""")

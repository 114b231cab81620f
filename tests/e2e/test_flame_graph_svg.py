"""The flame graph as a picture, read by an XML parser and compared with the folded stacks."""

import collections
import os
import re
from xml.etree import ElementTree

import pytest

from conditions import THOROUGH
from harness import mixprof, mixprof_stacks, public_sample
from made_up import Recording
from pages import HOSTILE, shop

pytestmark = pytest.mark.sanitized

SVG = "{http://www.w3.org/2000/svg}"
FULL_WIDTH = 1176
Frame = collections.namedtuple("Frame", "name facts label x y width color")


def picture(*words):
    """Returns the frames, and all the text around them."""
    mixprof(*words, "-o", "graph.svg")
    root = ElementTree.parse("graph.svg").getroot()
    assert {part.tag for part in root.iter()} <= {
        SVG + tag for tag in ("svg", "g", "title", "rect", "text")}
    frames = []
    for group in root.iter(f"{SVG}g"):
        box = group.find(f"{SVG}rect").attrib
        frames.append(Frame(*re.fullmatch(r"(.*) \((.*?)\)", group[0].text).groups(),
                            group.findtext(f"{SVG}text"), float(box["x"]), float(box["y"]),
                            float(box["width"]), bytes.fromhex(box["fill"][1:])))
    return frames, " ".join(text.text or "" for text in root.findall(f"{SVG}text"))


def named(frames, name):
    return next(frame for frame in frames if frame.name == name)


def stack_of(frames, frame):
    """Root first, by where the frames are drawn."""
    middle = frame.x + frame.width / 2
    below = [other for other in frames
             if other.y >= frame.y and other.x <= middle < other.x + other.width]
    return tuple(other.name for other in sorted(below, key=lambda other: -other.y))


def test_frames_stand_on_their_callers_and_are_as_wide_as_their_weight(tmp_path):
    path = shop(tmp_path / "shop.data")
    frames, _ = picture("report", "-i", path)
    shares = {stack_of(frames, frame)[1:]: round(frame.width / FULL_WIDTH, 2) for frame in frames}
    assert shares == {
        (): 1, ("main",): 1, ("main", "draw"): 0.25, ("main", "draw", "copy"): 0.25,
        ("main", "parse"): 0.75, ("main", "parse", "walk"): 0.75,
        ("main", "parse", "walk", "walk"): 0.75, ("main", "parse", "walk", "walk", "copy"): 0.5}
    assert named(frames, "parse").facts == "300.00 ms, 75.00%"
    with open("graph.svg", encoding="utf-8") as file:
        assert mixprof("report", "-i", path, "--format", "svg").stdout == file.read()

    frames, text = picture("report", "-i", path, "--comms", "painter")
    assert "--comms painter keeps 25.00%" in text
    assert named(frames, "draw").facts == "100.00 ms, 25.00%"
    frames, text = picture("report", "-i", path, "--comms", "nobody")
    assert frames == [] and "0 samples" in text


def test_a_difference_is_red_where_a_share_grew(tmp_path):
    frames, _ = picture("diff", shop(tmp_path / "before.data"),
                        shop(tmp_path / "after.data", parse=400, draw=0, save=400))
    parse, save, main = (named(frames, name) for name in ("parse", "save", "main"))
    assert parse.facts == "300.00 ms, 75.00% → 400.00 ms, 50.00%; -25.00 pp"
    assert parse.color[2] > parse.color[0] + 20 and save.color[0] > save.color[2] + 100
    assert max(main.color) - min(main.color) < 10


def test_hostile_names_stay_text_and_long_ones_keep_their_method():
    hostile = {**HOSTILE, b"]]>\xef\xbf\xbf\xed\xa0\x80": "]]>\\uffff\\xed\\xa0\\x80",
               ("日本<&" * 900).encode(): None}
    names = [os.fsdecode(name) for name in hostile]
    method = "System.Collections.Generic.List`1<System.String>:Sort (System.Int32)"
    recording = Recording(os.fsdecode(b"<b>&\"\xff.data"), [*names, method])
    recording.thread(100, 100, "hostile")
    recording.sample(names, 0, period=96)
    recording.sample([method], 0, period=4)
    frames, text = picture("report", "-i", recording.save(), "--comms", "hostile,<!--\x01")
    assert {frame.name for frame in frames} == {
        "all", method, *(shown or name.decode() for name, shown in hostile.items())}
    assert "<b>&\"\\xff.data" in text and "<!--\\x01" in text
    assert named(frames, method).label == "Sort"
    assert len(named(frames, "日本<&" * 900).label) < 120


def test_public_recordings_have_the_weights_of_their_folded_stacks():
    paths = sorted(public_sample("perfdata").glob("*.data*"))
    assert paths
    for path in paths if THOROUGH else paths[::8]:
        frames, _ = picture("report", "-i", path, "--weight", "samples")
        total = sum(mixprof_stacks(path).values())
        assert not total or named(frames, "all").facts == f"{total:,}, 100.00%", path
        for frame in frames:
            share = int(frame.facts.split(", ")[0].replace(",", "")) / total
            assert frame.width == pytest.approx(share * FULL_WIDTH, abs=1.1), path

"""Writes a perf.data whose every stack, time and weight is known, and times the page for one."""

import os
import random
import struct
from pathlib import Path

from harness import mixprof, run

BASE = 0x10000000
FUNCTION_SIZE = 16
SECOND = 10**9
EVENTS = {"cpu-clock": 0, "page-faults": 2}  # software events, by number
PHASES = 10

# From linux/perf_event.h, and perf's own record for an attr.
RECORD_MMAP, RECORD_COMM, RECORD_SAMPLE, RECORD_ATTR = 1, 3, 9, 64
MISC_USER = 2
CONTEXT_USER = 2**64 - 512
SAMPLE_TYPE = 0x10000 | 0x1 | 0x2 | 0x4 | 0x100 | 0x20  # identifier, ip, tid, time, period, chain


def _record(kind, body, text=b""):
    body += text + bytes(8 - len(text) % 8 if text else 0)
    return struct.pack("<IHH", kind, MISC_USER, 8 + len(body)) + body


class Recording:
    """In pipe format, over a library that has nothing but the named functions."""

    def __init__(self, path, names, library="libmadeup.so"):
        self.path = Path(path).resolve()
        self.library = self.path.with_name(library)
        self.addresses = self._build(names)
        self.records = [b"PERFILE2" + struct.pack("<Q", 16)]
        for number in EVENTS.values():
            attr = struct.pack("<IIQQQ", 1, 128, number, 1, SAMPLE_TYPE).ljust(128, b"\0")
            self.records.append(_record(RECORD_ATTR, attr + struct.pack("<Q", number + 1)))

    def _build(self, names):
        source = "".join(f".type f{i}, @function\nf{i}: .zero {FUNCTION_SIZE}\n.size f{i}, .-f{i}\n"
                         for i in range(len(names)))
        run("gcc", "-shared", "-nostdlib", "-Wl,--section-start=.text=0x10000", "-x", "assembler",
            "-", "-o", self.library, input=".text\n" + source)
        renames = self.path.with_suffix(".names")
        renames.write_bytes(b"\n".join(
            b'--redefine-sym "f%d=%s"' % (
                i, os.fsencode(name).replace(b"\\", b"\\\\").replace(b'"', b'\\"'))
            for i, name in enumerate(names)))
        run("objcopy", f"@{renames}", self.library)
        text = next(line for line in run("objdump", "-h", self.library).stdout.splitlines()
                    if " .text " in line)
        start = BASE + int(text.split()[-2], 16) + FUNCTION_SIZE // 2
        return {name: struct.pack("<Q", start + i * FUNCTION_SIZE) for i, name in enumerate(names)}

    def thread(self, pid, tid, name):
        self.records.append(_record(RECORD_COMM, struct.pack("<II", pid, tid), os.fsencode(name)))
        if pid == tid:
            self.records.append(_record(RECORD_MMAP, struct.pack("<IIQQQ", pid, tid, BASE, BASE, 0),
                                        os.fsencode(self.library)))

    def sample(self, stack, seconds, period=SECOND // 1000, pid=100, tid=100, event="cpu-clock"):
        """`stack` is names, root first."""
        chain = b"".join(map(self.addresses.get, reversed(stack)))
        rest = struct.pack("<IIQQQQ", pid, tid, int((1024 + seconds) * SECOND), period,
                           len(stack) + 1, CONTEXT_USER)
        self.records.append(
            _record(RECORD_SAMPLE, struct.pack("<Q", EVENTS[event] + 1) + chain[:8] + rest + chain))

    def save(self):
        self.path.write_bytes(b"".join(self.records))
        return self.path


def large_page(folder, count=100_000):
    """
    Returns a flame graph of distinct stacks, 17 to 57 frames deep, over 10,000 functions. Below
    main come ten phases of a second each, and then the digits of the stack's number. The rest of
    a stack is random, so that stacks share little.
    """
    chance = random.Random(1)
    helpers = [f"Company.Product.Part{i % 97}.Worker:Step{i}(int,string)" for i in range(10_000)]
    digits = {digit: f"digit_{digit}" for digit in "0123456789"}
    phases = [f"phase_{i}" for i in range(PHASES)]
    recording = Recording(folder / "large.data",
                          ["main", "needle", *phases, *digits.values(), *helpers])
    pool = chance.choices(helpers, k=count + 50)
    recording.thread(100, 100, "large")
    for number in range(count):
        tail = ["needle"] if number == count // 2 else pool[number:number + chance.randint(10, 50)]
        recording.sample(["main", phases[number * PHASES // count],
                          *map(digits.get, f"{number:05}"[::-1]), *tail], number * PHASES / count)
    mixprof("report", "-i", recording.save(), "-o", folder / "large.html")
    return folder / "large.html"


def page_timings(browser, page):
    """CPU seconds on the main thread for each step on large_page(), up to its drawn result."""
    steps = {
        "load": lambda: browser.open(page),
        "zoom": lambda: browser.click("#graph", 0.55, -45),
        "unzoom": lambda: browser.press("Escape"),
        "search": lambda: (browser.press("/"), browser.type("step12")),
        "range": lambda: browser.drag("#strip", 0.2, 0.7),
        "heat map": lambda: browser.drag("#heat", (0.1, 0.5), (0.9, 0.5)),
        "invert": lambda: browser.press("i"),
    }
    # A file comes first, so that one process, with one clock, serves all the steps.
    page.with_name("blank.html").write_text("<p>")
    browser.open(page.with_name("blank.html"))
    return {name: browser.busy_seconds(step) for name, step in steps.items()}

"""mixprof top, on a pseudo-terminal whose screen pyte keeps, and on a pipe."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time

import pyte
import pytest

from harness import MIXPROF, background, build_native, mixprof, run

TOP = (MIXPROF, "top", "-e", "cpu-clock", "-d", "0.1")
HOSTILE = b"</script>\"a;b'\x1b[2J\xff\xe6\x97\xa5"
DOWN, ESCAPE, END = "\x1b[B", "\x1b", "\x1b[4~"
ROW = re.compile(r" *(\S+?)%? +([\d.]+)%  (.{8,20}?) \[(.)\] (.*?) *$")


def rows_in(lines):
    """(self or section, total, kind, name) for each row."""
    return [(row[1], float(row[2]), row[4], row[5]) for row in map(ROW.match, lines) if row]


class Terminal:
    def __init__(self):
        self.outer, self.inner = os.openpty()
        self.screen = pyte.Screen(100, 24)
        self.stream = pyte.ByteStream(self.screen)
        self.output = b""
        self.process = None
        self.resize(100, 24)

    def resize(self, columns, lines):
        self.screen.resize(lines, columns)
        fcntl.ioctl(self.outer, termios.TIOCSWINSZ, struct.pack("4H", lines, columns, 0, 0))

    def read(self, patience=0.02):
        while select.select([self.outer], [], [], patience)[0]:
            data = os.read(self.outer, 1 << 16)
            self.output += data
            self.stream.feed(data)

    def until(self, condition):
        deadline = time.monotonic() + 60
        while self.read() or not condition():
            assert time.monotonic() < deadline, "\n".join(self.screen.display)

    def shows(self, text):
        self.until(lambda: any(text in line for line in self.screen.display))

    def press(self, keys):
        os.write(self.outer, keys.encode())

    def rows(self):
        return rows_in(self.screen.display)

    def names(self):
        return [name for *_, name in self.rows()]

    def selected(self):
        lines = enumerate(self.screen.display)
        return [row[-1] for row in rows_in(t for y, t in lines if self.screen.buffer[y][0].reverse)]

    def colors(self):
        return {cell.fg for line in self.screen.buffer.values() for cell in line.values()}

    def samples(self):
        counted = re.match(r"(\d+) sample", self.screen.display[1])
        return int(counted[1]) if counted else 0

    def status(self):
        self.until(lambda: self.process.poll() is not None)
        return self.process.returncode


@contextlib.contextmanager
def on_terminal(*command, **environment):
    terminal = Terminal()
    inherited = {name: value for name, value in os.environ.items()
                 if name not in ("NO_COLOR", "LINES", "COLUMNS")}
    with background(*command, stdin=terminal.inner, stdout=terminal.inner, stderr=terminal.inner,
                    env={**inherited, "TERM": "linux", "LC_ALL": "C.UTF-8", **environment},
                    start_new_session=True,
                    preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) as terminal.process:
        try:
            yield terminal
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(terminal.process.pid, signal.SIGKILL)
            os.close(terminal.inner)
            os.close(terminal.outer)


@pytest.fixture
def steady():
    with background(build_native("steady.c"), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process


def test_keys_sort_filter_and_follow_calls(steady):
    with on_terminal(*TOP, "-e", "page-faults", "--half-life", "1h", "-p", steady.pid) as top:
        top.until(lambda: top.samples() > 400 and top.names()[:2] == ["heavy", "light"])
        assert 60 < float(top.rows()[0][0]) < 90
        assert "0 truncated, 0 unnamed" in top.screen.display[1]
        assert top.colors() > {"default"}

        top.press(DOWN)
        top.until(lambda: top.selected() == ["light"])
        top.press("s")
        top.until(lambda: "main" in top.names()[:5] and top.selected() == ["light"])

        top.press("/BOTq\x7f\r")
        top.until(lambda: top.names() == ["both"] and "q quit" in top.screen.display[-1])
        top.press("\r")
        top.until(lambda: [(row[0], row[-1]) for row in top.rows()[:4]] == [
            ("caller", "main"), ("=>", "both"), ("callee", "heavy"), ("callee", "light")])
        top.press(DOWN + "\r")
        top.until(lambda: top.names()[:2] == ["both", "heavy"])
        top.press(ESCAPE)
        top.until(lambda: top.names() == ["both"])
        top.press(ESCAPE)
        top.until(lambda: "light" in top.names())

        top.press("e")
        top.until(lambda: "page-faults" in top.screen.display[0] and "heavy" not in top.names())
        top.press("q")
        assert top.status() == 0
        assert termios.tcgetattr(top.inner)[3] & termios.ICANON
        assert steady.poll() is None


def test_old_work_fades_unless_the_view_is_paused(steady):
    with on_terminal(*TOP, "--half-life", "50ms", "-p", steady.pid) as top:
        top.until(lambda: top.names()[:1] == ["heavy"])
        top.press("p")
        top.shows("PAUSED")
        frozen, seen = top.rows(), top.samples()
        steady.send_signal(signal.SIGUSR1)
        top.until(lambda: top.samples() > seen + 300)
        assert top.rows() == frozen
        top.press("p")
        top.until(lambda: top.names()[:1] == ["later"] and "heavy" not in top.names())
        steady.kill()
        assert top.status() == 0


def test_any_size_of_screen_and_any_name_will_do():
    renaming = "heavy=" + os.fsdecode(HOSTILE)
    run("objcopy", "--redefine-sym", renaming, build_native("steady.c"), "app")
    with on_terminal(*TOP, "--", "./app", NO_COLOR="1") as top:
        top.shows("</script>\"a;b'\\x1b[2J\\xff日")
        assert top.colors() == {"default"}
        top.resize(1, 1)
        top.press(END + "i" + "i")
        top.until(lambda: top.screen.display == ["~"] or top.screen.display == [" "])
        top.resize(52, 5)
        top.until(lambda: len(top.selected()) == 1 and "q quit" in top.screen.display[4])
        top.press("/script\r")
        top.until(lambda: top.names() == ["</script>\"a;b'\\x1b~"])
        top.resize(120, 40)
        top.until(lambda: top.screen.display[39].rstrip().endswith("i quality"))
        top.press("q")
        assert top.status() == 0
        assert b"says hello" not in top.output
        with pytest.raises(ProcessLookupError):
            os.killpg(top.process.pid, 0)


def test_control_c_gives_the_terminal_back(steady):
    with on_terminal(*TOP, "-p", steady.pid) as top:
        top.shows("heavy")
        top.press("\x03")
        assert top.status() == 0
        assert termios.tcgetattr(top.inner)[3] & termios.ECHO
        top.shows("mixprof: ")


def test_it_ends_when_the_terminal_goes_away_even_if_hangups_are_ignored(steady):
    with on_terminal("sh", "-c", 'trap "" HUP; exec "$@"', "sh", *TOP, "-p", steady.pid) as top:
        top.shows("heavy")
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), top.outer)
        assert top.process.wait(60) == 0


@pytest.mark.parametrize("name", ["dumb", "no-such-terminal"])
def test_a_terminal_that_cannot_do_it_gets_plain_tables(name):
    with on_terminal(*TOP, "--", "sh", "-c", "exit 7", TERM=name) as top:
        assert top.status() == 7
        assert f"printing plain tables: TERM is '{name}'".encode() in top.output
        assert b"Function" in top.output


@pytest.mark.sanitized
def test_a_pipe_gets_plain_tables_until_its_reader_leaves():
    with background(*TOP, "-E", "2", "--", build_native("steady.c"), text=True,
                    stdout=subprocess.PIPE, stderr=subprocess.PIPE) as top:
        lines = []
        while sum(row[-1] == "light" for row in rows_in(lines)) < 3:
            lines.append(top.stdout.readline())
            assert lines[-1]
        assert "ncurses" not in open(f"/proc/{top.pid}/maps").read()
        top.stdout.close()
        assert "steady says hello" in top.stderr.read()
        assert top.wait() == 0
    tables = "".join(lines).split("\n\n")[:-1]
    assert len(tables) >= 2 and "\x1b" not in "".join(lines)
    assert all(len(rows_in(table.splitlines())) <= 2 and " lost" in table for table in tables)


@pytest.mark.parametrize("flags, complaint", [
    (("-d", "0.001"), "-d takes 0.1 to 60 seconds"),
    (("--delay", "soon"), "-d takes a positive time"),
    (("-E", "0"), "-E"),
    (("--data",), "use record --data"),
])
def test_bad_flags_are_usage_errors(flags, complaint):
    result = mixprof("top", *flags, "--", "true", check=False)
    assert result.returncode == 2 and complaint in result.stderr


def test_a_process_column_and_filters(steady):
    with on_terminal(*TOP, "-p", steady.pid, "--symbols", "light") as top:
        top.until(lambda: "light" in top.names())
        assert "heavy" not in top.names()
        top.press("o")
        top.shows(f"{steady.pid}:steady")
    text = run(*TOP, "-p", steady.pid, "--duration", 0.5, "--sort", "cgroup").stdout
    assert re.search(r"Cgroup +Module.*\n.*%  \S*/\S* +steady +\[\.\] heavy", text)
    assert "heavy" not in run(*TOP, "-p", steady.pid, "--duration", 0.3, "--comms", "other").stdout


@pytest.mark.sanitized
def test_a_recording_is_browsed_with_callers_and_annotation(steady):
    mixprof("record", "-p", steady.pid, "--duration", 0.5)
    with on_terminal(MIXPROF, "report", "--tui") as top:
        top.until(lambda: top.names()[:2] == ["heavy", "light"])
        top.press("a")
        top.shows("Percent | heavy in steady")
        top.shows("steady.c:")
        top.press("q/both\r\r")
        top.until(lambda: top.names()[:3] == ["main", "both", "heavy"])
        top.press("/main\ra")
        top.until(lambda: re.search("no samples of its own|Percent", "".join(top.screen.display)))
        top.press("qq")
        assert top.status() == 0

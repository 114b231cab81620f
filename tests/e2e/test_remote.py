"""Runtimes that connect to mixprof: from a page in Chromium, over TCP, and by a socket's path."""

import base64
import contextlib
import functools
import http.server
import json
import os
import select
import socket
import signal
import subprocess
import threading
import time
from pathlib import Path
from struct import pack
from urllib.parse import urlencode

import pytest

import dotnet_tools
import installed
from browser import chromium
from harness import MIXPROF, background, mixprof, mixprof_stacks, run, summary, wait_until
from test_heap import heap
from test_mibc import GENERIC_CODE, export, resolve

WS = "ws://127.0.0.1:0/diagnostics"
GREETING = b"ADVR_V1\0" + bytes(range(16)) + bytes(10)
# Opens a WebSocket for each connection of a real runtime. exchange() passes on their bytes.
RELAY = """<script>
const links = {};
function exchange(url, sent) {
  for (const [id, text] of Object.entries(sent)) {
    if (!links[id]) {
      const link = links[id] = {socket: new WebSocket(url), queue: [], received: ""};
      link.socket.binaryType = "arraybuffer";
      link.socket.onmessage = e => link.received += String.fromCharCode(...new Uint8Array(e.data));
    }
    links[id].queue.push(text);
  }
  for (const {socket, queue} of Object.values(links))
    for (const text of socket.readyState == WebSocket.OPEN ? queue.splice(0) : [])
      text === null ? socket.close()
                    : socket.send(Uint8Array.from(atob(text), c => c.charCodeAt()));
  return Object.entries(links).map(([id, link]) => [id, btoa(link.received), link.received = ""]);
}
</script>"""


@contextlib.contextmanager
def listening(command, address, *flags):
    """Gives the process, and the value that it says to set."""
    with background(MIXPROF, command, "--listen-runtime", address, *flags, text=True,
                    stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        yield process, process.stderr.readline().partition("DOTNET_DiagnosticPorts=")[2].strip()


@contextlib.contextmanager
def page_of(folder, query=""):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    handler = functools.partial(Quiet, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as site, chromium() as browser:
        site.socket.listen(64)
        threading.Thread(target=site.serve_forever, args=[0.02], daemon=True).start()
        browser.call("Page.navigate", url=f"http://127.0.0.1:{site.server_port}/?{query}")
        yield browser
        site.shutdown()


def evaluate(browser, expression):
    return browser.call("Runtime.evaluate", expression=expression,
                        returnByValue=True)["result"].get("value")


def relay(url, command, is_done, then=lambda browser: None):
    """Runs a program that waits for a tool, with a page in between, until is_done()."""
    Path("index.html").write_text(RELAY)
    links = {}
    with socket.create_server("port", family=socket.AF_UNIX) as port, page_of(".") as browser:
        wait_until(lambda: evaluate(browser, "typeof exchange") == "function")
        with background(*command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
                        env=dict(os.environ, DOTNET_DiagnosticPorts=Path("port").absolute())):
            while not is_done():
                sent = {}
                for ready in select.select([port, *filter(None, links.values())], [], [], 0.01)[0]:
                    if ready is port:
                        links[str(len(links))] = port.accept()[0]
                        continue
                    name = next(name for name, link in links.items() if link is ready)
                    sent[name] = base64.b64encode(ready.recv(1 << 20)).decode() or None
                    links[name] = ready if sent[name] else ready.close()
                for name, text, _ in evaluate(browser, f"exchange('{url}', {json.dumps(sent)})"):
                    if text:
                        links[name].sendall(base64.b64decode(text))
            then(browser)


def known_stacks(*scenarios):
    return *installed.build_dotnet("KnownStacks.cs", 10), 60, *scenarios


def assert_known_methods():
    chain = ("Known.Plain:Outer (int)", "Known.Plain:Inner (int)", "Known.Work:Spin (int)")
    assert any(stack[-3:] == chain for stack in mixprof_stacks())


@pytest.mark.sanitized
@pytest.mark.threads
def test_a_page_gives_a_recording_from_start_up_and_a_mibc():
    command = known_stacks("plain", "generics", "allocation")
    with listening("record", WS, "--duration", 2, "--nettrace", "a.nettrace") as (recorder, url):
        relay(url, command, lambda: recorder.poll() is not None)
        assert recorder.returncode == 0 and "ended early" not in recorder.stderr.read()
    assert_known_methods()
    report = summary()
    assert report["runtime"]["counts"]["gc"] and report["runtime"]["counts"]["jit"] > 10
    assert "System.Byte[]" in mixprof("report", "-e", "alloc", "--sort", "type").stdout
    assert mixprof_stacks("a.nettrace") == mixprof_stacks()
    export("--first", 60)
    assert GENERIC_CODE | {"Known.Program Int32 Main(System.String[])"} <= set(
        resolve(command[1].parent))


def test_a_page_gives_a_heap_snapshot():
    with listening("heap", WS, "--after", 1.5, "-o", "a.gcdump") as (asker, url):
        relay(url, [*installed.build_dotnet("Memory.cs", 10), "hold", "wait", 100000],
              lambda: asker.poll() is not None)
    first = heap("a.gcdump")["types"][0]
    assert (first["name"], first["objects"]) == ("Shop.Kept", 100000)


@pytest.mark.parametrize("action", ["Page.reload", "Page.close"])
def test_a_page_that_goes_away_leaves_what_arrived(action):
    def has_samples():
        return "Known.Plain:Outer" in mixprof("report", "-i", "a.nettrace", check=False).stdout

    def leave(browser):
        browser.call(action)
        assert recorder.wait(10) == 0, recorder.stderr.read()

    with listening("record", WS, "--nettrace", "a.nettrace") as (recorder, url):
        relay(url, known_stacks("plain"), has_samples, leave)
        log = recorder.stderr.read()
    assert log.count("keeping what arrived") == 1 and "cut off" not in log
    assert_known_methods()


@pytest.mark.parametrize("address", ["tcp://127.0.0.1:0", "port"])
def test_tcp_and_a_sockets_path(address):
    with listening("record", address, "--duration", 1) as (recorder, value), \
            contextlib.ExitStack() as others:
        if address != "port":
            # CoreCLR has no TCP, which only Mono on phones has.
            others.enter_context(background("socat", "UNIX-LISTEN:port,fork", f"TCP:{value}",
                                            stderr=subprocess.DEVNULL))
            wait_until(Path("port").exists)
        others.enter_context(background(
            *known_stacks("plain"), stdout=subprocess.DEVNULL,
            env=dict(os.environ, DOTNET_DiagnosticPorts=Path("port").absolute())))
        assert recorder.wait(60) == 0
    assert_known_methods()
    assert Path("port").exists() == (address != "port")


def test_a_second_interruption_ends_the_wait_for_a_stopped_runtime():
    with listening("record", "port") as (recorder, value), \
            background(*known_stacks("plain"), stdout=subprocess.DEVNULL,
                       env=dict(os.environ, DOTNET_DiagnosticPorts=value)) as runtime:
        assert "has connected" in recorder.stderr.readline()
        maps = Path(f"/proc/{runtime.pid}/maps")
        wait_until(lambda: "KnownStacks.dll" in maps.read_text())
        recorder.send_signal(signal.SIGINT)
        runtime.send_signal(signal.SIGSTOP)
        recorder.send_signal(signal.SIGTERM)
        assert recorder.wait(60) == 0 and "was interrupted" in recorder.stderr.read()
        runtime.kill()
    assert Path("perf.data").exists()


def connect(url, origin="http://localhost:5000"):
    """Gives the connection and the status of the answer."""
    link = socket.create_connection(("127.0.0.1", int(url.split(":")[2].split("/")[0])), 20)
    if origin:
        link.sendall(f"GET /diagnostics HTTP/1.1\r\norigin: {origin}\r\nUpgrade: websocket\r\n"
                     "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n".encode())
    return link, link.recv(4096).decode() if origin else ""


def frame(payload, size=None):
    size = size or len(payload)
    return (pack(">BB", 0x82, 0x80 | size) if size < 126 else pack(">BBQ", 0x82, 0xff, size)) + \
        bytes(4) + payload


@pytest.mark.sanitized
def test_a_caller_that_is_no_runtime_is_refused_and_ends_nothing():
    Path("perf.data").write_text("an older recording")
    with listening("record", WS, "--allow-origin", "https://shop.example") as (recorder, url):
        silent = [connect(url, None), connect(url)]
        for origin in "https://evil.example", "http://localhost.evil.example", "null":
            assert " 403 " in connect(url, origin)[1] and origin in recorder.stderr.readline()
        assert "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" in connect(url, "https://shop.example")[1]
        for origin, data, cause in [(None, b"\x16\3\1junk", "no WebSocket request"),
                                    ("http://[::1]", frame(b"x", 1 << 30), "over 64 MiB"),
                                    ("http://127.0.0.1:1", b"\xff" * 64, "other than binary"),
                                    ("http://a.localhost", frame(bytes(34)), "no .NET runtime")]:
            link, _ = connect(url, origin)
            link.sendall(data)
            assert cause in recorder.stderr.readline()
        assert "in 5 seconds" in recorder.stderr.readline()
        assert [link.recv(1) for link, _ in silent] == [b"", b""]
        recorder.send_signal(signal.SIGINT)
        assert recorder.wait() == 1 and "no runtime connected" in recorder.stderr.read()
    assert os.listdir() == ["perf.data"] and Path("perf.data").read_text() == "an older recording"


@pytest.mark.sanitized
@pytest.mark.parametrize("answer, cause", [
    (frame(b"junk" * 10), "not one of .NET's"), (frame(b"x", 1 << 30), "over 64 MiB"),
    (b"", "did not answer in 5 seconds")], ids=["junk", "huge", "nothing"])
def test_a_runtime_that_answers_badly_ends_the_run(answer, cause):
    with listening("record", WS) as (recorder, url):
        link, _ = connect(url)
        link.sendall(frame(GREETING))
        assert b"DOTNET_IPC_V1" in link.recv(4096)
        link.sendall(answer)
        assert recorder.wait(20) == 1 and cause in recorder.stderr.read()


@pytest.mark.parametrize("flags, message", [
    (["http://127.0.0.1:1"], "takes ws://"), (["tcp://127.0.0.1"], "HOST:PORT"),
    ([WS, "-F", "99"], "with -F"), ([WS, "true"], "with a command"),
    (["port", "--allow-origin", "http://a"], "is for --listen-runtime ws"),
    ([WS, "--allow-origin", "http://a/b"], "no path")])
def test_a_mistake_is_named(flags, message):
    result = mixprof("record", "--listen-runtime", *flags, check=False)
    assert result.returncode == 2 and message in result.stderr


def real_page(**variables):
    return page_of(dotnet_tools.path("browser"), urlencode(variables))


def sampled_page(url, **variables):
    return real_page(DOTNET_DiagnosticPorts=url, **variables,
                     DOTNET_WasmPerformanceInstrumentation="eventpipe,callspec=all")


def shares(path, *flags):
    stacks = mixprof_stacks(path, *flags, weight="period")
    times = [sum(time for stack, time in stacks.items() if stack and name in stack[-1])
             for name in ("Work:Spin (int)", ":Visit (int,", "Generics:Pair")]
    return [time / sum(times) for time in times]


def test_dotnet_in_a_browser_is_recorded():
    with listening("record", WS, "--duration", 3) as (recorder, url), \
            sampled_page(url, MONO_DIAGNOSTICS="--diagnostic-mono-profiler=alloc"):
        assert recorder.wait(60) == 0
    assert shares("perf.data") == pytest.approx([0.6, 0.2, 0.2], abs=0.08)
    types = mixprof("report", "-e", "alloc", "--sort", "type").stdout.splitlines()[3:6]
    assert "System.Byte[]" in "".join(types) and "Shop.Garbage" in "".join(types)
    assemblies = dotnet_tools.path("browser/managed")
    print(export("--assemblies", assemblies))
    assert b"Box`1" in Path("app.mibc").read_bytes()


def test_dotnet_in_a_browser_that_is_closed_has_its_names():
    with listening("record", WS) as (recorder, url), sampled_page(url) as browser:
        assert "connected" in recorder.stderr.readline()
        time.sleep(2.5)
        browser.call("Page.close")
        assert recorder.wait(10) == 0 and "keeping what arrived" in recorder.stderr.read()
    assert shares("perf.data") == pytest.approx([0.6, 0.2, 0.2], abs=0.1)


def test_dotnet_in_a_browser_gives_its_heap():
    with listening("heap", WS, "-o", "a.gcdump") as (asker, url), sampled_page(url):
        assert asker.wait(60) == 0, asker.stderr.read()
    first = heap("a.gcdump")["types"][0]
    assert (first["name"], first["objects"]) == ("Shop.Kept", 100000)


def test_a_browsers_log_of_calls_is_a_profile():
    with real_page(log="log:calls,heapshot=ondemand,output=output.mlpd") as browser:
        wait_until(lambda: evaluate(browser, "!!window.log"))
        Path("a.mlpd").write_bytes(bytes(evaluate(browser, "window.log")))
    assert shares("a.mlpd") == pytest.approx([0.6, 0.2, 0.2], abs=0.08)
    assert heap("a.mlpd")["types"][0]["objects"] == 100000


@pytest.mark.sanitized
def test_a_log_of_calls_has_the_stacks_of_the_program():
    program = installed.WORKLOADS / "KnownStacks.cs"
    run("mcs", "-unsafe", program, "-out:a.exe")
    run("mono", "--profile=log:nodefaults,calls,output=a.mlpd", "a.exe", 0.3, "plain")
    stacks = mixprof_stacks("a.mlpd", weight="period")
    hottest = max(stacks, key=stacks.get)
    assert [frame.split(" ")[0] for frame in hottest[-4:]] == [
        "Known.Plain:Run", "Known.Plain:Outer", "Known.Plain:Inner", "Known.Work:Spin"]
    report = run("mprof-report", "--reports=call", "a.mlpd").stdout
    theirs = next(line for line in report.splitlines() if "Work:Spin" in line).split()[1]
    assert stacks[hottest] / 1e6 == pytest.approx(int(theirs), rel=0.02)


@pytest.mark.sanitized
@pytest.mark.parametrize("names", [
    b"\0asm\1\0\0\0\0\x0e\4name\1\7\1\0\4spin", b"\xef\xbb\xbf1:other\r\n\r\n0:spin\r\n"])
def test_webassembly_frames_are_named_from_a_module_or_a_symbols_file(names):
    # (func (export "run") (param i32) (loop (br_if 0 (local.tee 0 (i32.sub (local.get 0) 1)))))
    module = ("0061736d0100000001050160017f00030201000707010372756e00000a10010e00"
              "0340200041016b22000d000b0b")
    mixprof("record", "node", "-e", f"""const {{run}} = new WebAssembly.Instance(
        new WebAssembly.Module(Buffer.from("{module}", "hex"))).exports;
        for (const end = Date.now() + 1000; Date.now() < end;) run(1e7)""")
    before = mixprof_stacks()
    count = sum(count for stack, count in before.items() if "wasm-function[0]" in stack[-1])
    Path("names").write_bytes(names)
    after = mixprof_stacks("perf.data", "--wasm-names", "names")
    assert sum(count for stack, count in after.items() if stack[-1] == "spin") == count > 100
    Path("names").write_bytes(names[:12] + b"\njunk")
    assert "names: it" in mixprof("report", "--wasm-names", "names", check=False).stderr

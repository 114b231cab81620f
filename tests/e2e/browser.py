"""
Drives a headless browser with the mouse and keys that a reader has: Chromium over its DevTools
pipe, and Firefox over WebDriver BiDi on loopback. Neither can reach another host.
"""

import base64
import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import websocket

FLAGS = (
    "--headless", "--remote-debugging-pipe", "--no-sandbox", "--no-first-run", "--disable-gpu",
    "--disable-dev-shm-usage", "--disable-background-networking", "--disable-component-update",
    "--disable-extensions", "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
# Under remote control, Firefox also turns off its updates, telemetry and other services itself.
PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
    "dom.push.connection.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "browser.newtabpage.enabled": False,
    "browser.startup.page": 0,
    "dom.ipc.processPrelaunch.enabled": False,
    "focusmanager.testmode": True,
}
PATIENCE = 120
ZONE = "Asia/Kolkata"  # far from UTC, by no whole number of hours
CONTROL, SHIFT = 2, 8
# Chromium's key code, and WebDriver's character.
KEYS = {
    "Backspace": (8, "\ue003"), "Tab": (9, "\ue004"), "Enter": (13, "\ue006"),
    "Escape": (27, "\ue00c"), "ArrowLeft": (37, "\ue012"), "ArrowUp": (38, "\ue013"),
    "ArrowRight": (39, "\ue014"), "ArrowDown": (40, "\ue015"),
}


class Browser:
    """One tab. `events` holds what the browser has announced since the page was opened."""

    def __init__(self, process):
        self.process = process
        self.last_id = 0
        self.events = []
        self.session = {}

    def _receive(self):
        message = json.loads(self._read())
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **parameters):
        self.last_id += 1
        self._write(json.dumps(
            {"id": self.last_id, "method": method, "params": parameters, **self.session}))
        while (reply := self._receive()).get("id") != self.last_id:
            pass
        assert "error" not in reply, f"{method}: {reply}"
        return reply["result"]

    def announced(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, page, width=1280, height=800):
        """Loads a path or a file: address afresh, even if only its fragment is new."""
        address = page if str(page).startswith("file:") else Path(page).resolve().as_uri()
        self.resize(width, height)
        if "#" in address:
            self._navigate("about:blank")
        self.events.clear()
        self._navigate(address)
        self.settle()

    def go(self, steps):
        """Back or forward."""
        address = self.address()
        self._traverse(steps)
        deadline = time.monotonic() + PATIENCE
        while not self._has_left(address):
            assert time.monotonic() < deadline, f"still at {address}"
            time.sleep(0.01)
        self.settle()

    def _has_left(self, address):
        # While one document gives way to the next, there may be none to ask.
        with contextlib.suppress(AssertionError):
            return self.evaluate(
                f"location.href != {json.dumps(address)} && document.readyState == 'complete'")
        return False

    def address(self):
        return self.evaluate("location.href")

    def settle(self):
        """Waits until what has happened is on the screen."""
        self.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")

    def property(self, selector, name):
        return self.evaluate(f"document.querySelector({json.dumps(selector)}).{name}")

    def text(self, selector):
        return self.property(selector, "textContent")

    def texts(self, selector):
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map(e => e.textContent)")

    def box(self, selector):
        return self.property(selector, "getBoundingClientRect().toJSON()")

    def _point(self, selector, across=0.5, down=0.5):
        """`down` is a share of the height if it is a float, and else pixels from either edge."""
        box = self.box(selector)
        y = box["height"] * down if isinstance(down, float) else down % box["height"]
        return int(box["x"] + box["width"] * across), int(box["y"] + y)

    def mouse(self, action, *place):
        self._mouse([(action, self._point(*place))])

    def click(self, *place, count=1):
        point = self._point(*place)
        self._mouse([("pressed", point), ("released", point)] * count)

    def drag(self, selector, start, end):
        """Each end is a share of the width, or a pair of that and a share of the height."""
        start, end = (self._point(selector, *(at if isinstance(at, tuple) else [at]))
                      for at in (start, end))
        self._mouse([("pressed", start), ("moved", end), ("released", end)])

    def screenshot(self, path):
        self.settle()
        Path(path).write_bytes(base64.b64decode(self._capture()["data"]))

    def busy_seconds(self, action):
        """The CPU time that the pages' main threads spend on `action`, until it is drawn."""
        before = self._main_thread_times()
        action()
        self.settle()
        return sum(seconds - before.get(thread, 0)
                   for thread, seconds in self._main_thread_times().items())


class Chromium(Browser):
    def __init__(self, process, commands, replies):
        super().__init__(process)
        self.commands, self.replies = commands, replies
        self.pending = b""
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log", "Performance"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def _read(self):
        while b"\0" not in self.pending:
            assert select.select([self.replies], [], [], PATIENCE)[0], "Chromium does not answer"
            more = os.read(self.replies, 1 << 20)
            assert more, "Chromium has exited"
            self.pending += more
        text, _, self.pending = self.pending.partition(b"\0")
        return text

    def _write(self, text):
        os.write(self.commands, text.encode() + b"\0")

    def _navigate(self, address):
        loads = len(self.announced("Page.loadEventFired"))
        self.call("Page.navigate", url=address)
        while len(self.announced("Page.loadEventFired")) == loads:
            self._receive()

    def _traverse(self, steps):
        history = self.call("Page.getNavigationHistory")
        self.call("Page.navigateToHistoryEntry",
                  entryId=history["entries"][history["currentIndex"] + steps]["id"])

    @contextlib.contextmanager
    def preferring_dark(self):
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": "dark"}])
        yield
        self.call("Emulation.setEmulatedMedia", features=[])

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                          awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def _mouse(self, steps):
        clicks = 0
        for action, (x, y) in steps:
            clicks += action == "pressed"
            self.call("Input.dispatchMouseEvent", type=f"mouse{action.title()}", x=x, y=y,
                      button="left", clickCount=clicks)

    def press(self, *keys, modifiers=0):
        for key in keys:
            text = {"text": key} if len(key) == 1 else {"text": "\r"} if key == "Enter" else {}
            for action in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=action, key=key, modifiers=modifiers,
                          windowsVirtualKeyCode=KEYS[key][0] if key in KEYS else 0, **text)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def _capture(self):
        return self.call("Page.captureScreenshot")

    def requests(self):
        return [event["request"]["url"] for event in self.announced("Network.requestWillBeSent")]

    def complaints(self):
        """Uncaught errors, and whatever the page's own security policy had to block."""
        return self.announced("Runtime.exceptionThrown") + [
            event for event in self.announced("Log.entryAdded")
            if event["entry"]["level"] == "error"]

    def _main_thread_times(self):
        metrics = self.call("Performance.getMetrics")["metrics"]
        return {0: next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")}


class Firefox(Browser):
    def __init__(self, process, connection):
        super().__init__(process)
        self._read, self._write = connection.recv, connection.send
        self.call("session.new", capabilities={})
        self.tab = self.call("browsingContext.create", type="tab")
        self.call("session.subscribe", events=["log.entryAdded", "network.beforeRequestSent"],
                  contexts=[self.tab["context"]])

    def _in_tab(self, method, **parameters):
        return self.call(method, context=self.tab["context"], **parameters)

    def _navigate(self, address):
        self._in_tab("browsingContext.navigate", url=address, wait="complete")

    def _traverse(self, steps):
        self._in_tab("browsingContext.traverseHistory", delta=steps)

    def resize(self, width, height):
        self._in_tab("browsingContext.setViewport", viewport={"width": width, "height": height})

    def evaluate(self, expression):
        reply = self.call(
            "script.evaluate", target={"context": self.tab["context"]}, awaitPromise=True,
            expression=f"Promise.resolve({expression}).then(got => JSON.stringify(got ?? null))")
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def _perform(self, source, actions):
        self._in_tab("input.performActions",
                     actions=[{"type": source, "id": source, "actions": actions}])

    def _mouse(self, steps):
        actions, last = [], None
        for action, point in steps:
            if point != last:
                actions.append({"type": "pointerMove", "x": point[0], "y": point[1]})
            if action != "moved":
                actions.append(
                    {"type": "pointerDown" if action == "pressed" else "pointerUp", "button": 0})
            last = point
        self._perform("pointer", actions)

    def press(self, *keys, modifiers=0):
        held = [key for bit, key in ((CONTROL, "\ue009"), (SHIFT, "\ue008")) if modifiers & bit]
        strokes = [(action, KEYS[key][1] if key in KEYS else key)
                   for key in keys for action in ("keyDown", "keyUp")]
        self._perform("key", [{"type": action, "value": key} for action, key in [
            *(("keyDown", key) for key in held), *strokes, *(("keyUp", key) for key in held)]])

    def type(self, text):
        self.press(*text)

    def _capture(self):
        return self._in_tab("browsingContext.captureScreenshot")

    def requests(self):
        return [event["request"]["url"] for event in self.announced("network.beforeRequestSent")]

    def complaints(self):
        return [event for event in self.announced("log.entryAdded") if event["level"] == "error"]

    def _main_thread_times(self):
        """Firefox does not tell, so this asks the kernel about its processes for file: pages."""
        times = {}
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (os.getsid(int(folder.name)) == self.process.pid and
                        (folder / "comm").read_text().startswith("file://")):
                    times[folder.name] = int((folder / "schedstat").read_text().split()[0]) / 1e9
        assert times, "Firefox has no process for file: pages"
        return times


@contextlib.contextmanager
def _running(command, home, **options):
    # Firefox dies sooner than connect to another host.
    environment = {**os.environ, "HOME": home, "TMPDIR": home, "TZ": ZONE,
                   "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1", "MOZ_CRASHREPORTER_DISABLE": "1"}
    process = subprocess.Popen(command, start_new_session=True, stdout=subprocess.DEVNULL,
                               stderr=subprocess.DEVNULL, env=environment, **options)
    try:
        yield process
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.contextmanager
def chromium():
    (their_commands, commands), (replies, their_replies) = os.pipe(), os.pipe()

    def become_3_and_4():
        spares = [fcntl.fcntl(fd, fcntl.F_DUPFD, 5) for fd in (their_commands, their_replies)]
        for number, spare in enumerate(spares, 3):
            os.dup2(spare, number)

    with (tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
          _running(["chromium", *FLAGS, f"--user-data-dir={home}"], home,
                   preexec_fn=become_3_and_4, close_fds=False) as process):
        os.close(their_commands)
        os.close(their_replies)
        try:
            yield Chromium(process, commands, replies)
        finally:
            os.close(commands)
            os.close(replies)


@contextlib.contextmanager
def firefox():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        Path(home, "user.js").write_text("".join(
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
            for name, value in PREFERENCES.items()))
        with _running(["firefox-esr", "--headless", "--no-remote", "--profile", home,
                       "--remote-debugging-port", "0"], home) as process:
            server = Path(home, "WebDriverBiDiServer.json")
            deadline = time.monotonic() + PATIENCE
            while not (server.exists() and server.read_text().rstrip().endswith("}")):
                assert process.poll() is None, "Firefox has exited"
                assert time.monotonic() < deadline, "Firefox does not listen"
                time.sleep(0.05)
            connection = websocket.create_connection(
                f"ws://127.0.0.1:{json.loads(server.read_text())['ws_port']}/session",
                timeout=PATIENCE, suppress_origin=True, skip_utf8_validation=True,
                http_no_proxy=["127.0.0.1"])
            with contextlib.closing(connection.sock):
                yield Firefox(process, connection)


BROWSERS = {"chromium": chromium, "firefox": firefox}

"""Drives headless Chromium over its DevTools pipe, with the mouse and keys that a reader has."""

import base64
import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import tempfile
from pathlib import Path

FLAGS = (
    "--headless", "--remote-debugging-pipe", "--no-sandbox", "--no-first-run", "--disable-gpu",
    "--disable-dev-shm-usage", "--disable-background-networking", "--disable-component-update",
    "--disable-extensions", "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
PATIENCE = 120
CONTROL, SHIFT = 2, 8


class Browser:
    """One tab. `events` holds what the browser has announced since the page was opened."""

    def __init__(self, commands, replies):
        self.commands, self.replies = commands, replies
        self.pending = b""
        self.last_id = 0
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Network", "Log", "Performance"):
            self.call(f"{domain}.enable")
        self.call("Emulation.setFocusEmulationEnabled", enabled=True)

    def _receive(self):
        while b"\0" not in self.pending:
            assert select.select([self.replies], [], [], PATIENCE)[0], "Chromium does not answer"
            more = os.read(self.replies, 1 << 20)
            assert more, "Chromium has exited"
            self.pending += more
        text, _, self.pending = self.pending.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **parameters):
        self.last_id += 1
        request = {"id": self.last_id, "method": method, "params": parameters, **self.session}
        os.write(self.commands, json.dumps(request).encode() + b"\0")
        while (reply := self._receive()).get("id") != self.last_id:
            pass
        assert "error" not in reply, f"{method}: {reply['error']}"
        return reply["result"]

    def announced(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path, scheme="light", width=1280, height=800, scale=1):
        self.resize(width, height, scale)
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.events.clear()
        self.call("Page.navigate", url=Path(path).resolve().as_uri())
        while not self.announced("Page.loadEventFired"):
            self._receive()
        self.settle()

    def resize(self, width, height, scale=1):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=scale, mobile=False)

    def evaluate(self, expression):
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                          awaitPromise=True)
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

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

    def mouse(self, action, selector, across=0.5, down=0.5):
        """`down` is a share of the height if it is a float, and else pixels from either edge."""
        box = self.property(selector, "getBoundingClientRect().toJSON()")
        y = box["height"] * down if isinstance(down, float) else down % box["height"]
        self.call("Input.dispatchMouseEvent", type=f"mouse{action.title()}", clickCount=1,
                  x=box["x"] + box["width"] * across, y=box["y"] + y, button="left")

    def click(self, *place):
        self.mouse("pressed", *place)
        self.mouse("released", *place)

    def drag(self, selector, start, end):
        for action, across in (("pressed", start), ("moved", end), ("released", end)):
            self.mouse(action, selector, across)

    def press(self, *keys, modifiers=0):
        for key in keys:
            text = {"text": key} if len(key) == 1 else {}
            code = {"Escape": 27, "ArrowDown": 40, "Tab": 9}.get(key, 0)
            for action in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=action, key=key, modifiers=modifiers,
                          windowsVirtualKeyCode=code, **text)

    def type(self, text):
        self.call("Input.insertText", text=text)

    def screenshot(self, path):
        self.settle()
        Path(path).write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))

    def requests(self):
        return [event["request"]["url"] for event in self.announced("Network.requestWillBeSent")]

    def complaints(self):
        """Uncaught errors, and whatever the page's own security policy had to block."""
        return self.announced("Runtime.exceptionThrown") + [
            event for event in self.announced("Log.entryAdded")
            if event["entry"]["level"] == "error"]

    def busy_seconds(self, action):
        """The CPU time that the page's main thread spends on `action`, until it is drawn."""
        def so_far():
            metrics = self.call("Performance.getMetrics")["metrics"]
            return next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime")

        before = so_far()
        action()
        self.settle()
        return so_far() - before


@contextlib.contextmanager
def chromium():
    (their_commands, commands), (replies, their_replies) = os.pipe(), os.pipe()

    def become_3_and_4():
        spares = [fcntl.fcntl(fd, fcntl.F_DUPFD, 5) for fd in (their_commands, their_replies)]
        for number, spare in enumerate(spares, 3):
            os.dup2(spare, number)

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home:
        process = subprocess.Popen(
            ["chromium", *FLAGS, f"--user-data-dir={home}"], preexec_fn=become_3_and_4,
            close_fds=False, start_new_session=True, stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL, env={**os.environ, "HOME": home, "TMPDIR": home})
        os.close(their_commands)
        os.close(their_replies)
        try:
            yield Browser(commands, replies)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            os.close(commands)
            os.close(replies)

"""Headless Chromium, driven over its DevTools pipe, so that no port is opened."""

import base64
import json
import os
import select
import shutil
import subprocess
from contextlib import contextmanager

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --remote-debugging-pipe"
)
_PATIENCE_SECONDS = 120
_A4_PIXELS = 718
_KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "ArrowUp": 38, "ArrowDown": 40}
_IS_CUT_OFF = """e => {
  const box = e.getBoundingClientRect();
  for (let outer = e.parentElement; outer !== document.body; outer = outer.parentElement) {
    const { right, bottom } = outer.getBoundingClientRect();
    if (getComputedStyle(outer).overflow !== "visible" && (box.right > right + 1 || box.bottom > bottom + 1))
      return true;
  }
  return !e.checkVisibility() || box.left < 0 || box.right > innerWidth;
}"""


@contextmanager
def open_browser(profile):
    """Yield a `Page`, or skip the test if there is no Chromium."""
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program or os.name != "posix":
        pytest.skip("chromium is not on PATH")
    flags = [*_FLAGS.split(), f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
    # Chromium takes commands on descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", program, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as process:
        try:
            yield Page(process)
        finally:
            process.terminate()


class Page:
    def __init__(self, process):
        self._process, self._unread, self._calls, self._session = process, b"", 0, {}
        self.events = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self._calls += 1
        message = {"id": self._calls, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != self._calls:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def open(self, path, width=1280, height=800, fragment=""):
        self.call("Emulation.setEmulatedMedia", media="")
        self.resize(width, height)
        self.events.clear()
        self.load("Page.navigate", url=path.as_uri() + fragment)

    def load(self, method, **params):
        loads = len(self.seen("Page.loadEventFired"))
        self.call(method, **params)
        while len(self.seen("Page.loadEventFired")) == loads:
            self._receive()

    def resize(self, width, height=800):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **metrics)
        self.settle()

    def settle(self):
        """Observers of size run after a frame's callbacks, so this waits for the frame after."""
        self.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")

    def back(self):
        self.evaluate("new Promise(done => (addEventListener('popstate', () => done()), history.back()))")

    def as_printed(self):
        """Lay the page out as for A4 paper, until the next `open`."""
        self.evaluate("dispatchEvent(new Event('beforeprint'))")
        self.call("Emulation.setEmulatedMedia", media="print")
        self.resize(_A4_PIXELS)

    def cut_off(self, selector):
        """Return the text of the elements that are hidden, beside the window, or clipped."""
        return list(filter(None, self.each(selector, f"({_IS_CUT_OFF})(e) && e.textContent")))

    @property
    def scrolls_sideways(self):
        return self.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")

    def seen(self, *methods):
        return [event["params"] for event in self.events if event["method"] in methods]

    @property
    def problems(self):
        return self.seen("Runtime.exceptionThrown", "Log.entryAdded", "Page.javascriptDialogOpening")

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression="e.textContent"):
        """Return the expression's value for each element `e` that the selector finds."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def box(self, selector):
        return self.each(selector, "e.getBoundingClientRect().toJSON()")[0]

    def mouse(self, kind, selector, dx=0, dy=0, **params):
        box = self.box(selector)
        x, y = box["x"] + box["width"] / 2 + dx, box["y"] + box["height"] / 2 + dy
        self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, **params)
        self.evaluate("new Promise(requestAnimationFrame)")

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).scrollIntoView({{block: 'nearest'}})")
        for kind in ("mousePressed", "mouseReleased"):
            self.mouse(kind, selector, button="left", clickCount=1)

    def type(self, selector, text):
        self.each(selector, "(e.focus(), e.select())")
        self.call("Input.insertText", text=text)

    def choose(self, selector, value):
        self.each(selector, f"(e.value = {json.dumps(value)}, e.dispatchEvent(new Event('change')))")

    def press(self, *keys):
        for key in keys:
            event = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key]}
            self.call("Input.dispatchKeyEvent", type="keyDown", text="\r" * (key == "Enter"), **event)
            self.call("Input.dispatchKeyEvent", type="keyUp", **event)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])

    def _receive(self):
        while b"\0" not in self._unread:
            ready, _, _ = select.select([self._process.stdout], [], [], _PATIENCE_SECONDS)
            chunk = self._process.stdout.read(1 << 20) if ready else b""
            assert chunk, "Chromium stopped answering"
            self._unread += chunk
        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

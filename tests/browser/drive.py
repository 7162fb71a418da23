"""Uses a report page in headless Chromium as a person would: drive.py PAGE TEXT [SCREENSHOT [dark]]

TEXT is part of a site's name that the timeline, the flame graph, the map and the table must all show. The page may log
nothing and fetch nothing. Prints the milliseconds until it was drawn.
"""

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FLAGS = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"


class Browser:
    """The DevTools protocol, over the pipes that Chromium expects as descriptors 3 and 4."""

    def __init__(self, profile):
        flags = [*FLAGS.split(), f"--user-data-dir={profile}", *(["--no-sandbox"] if os.geteuid() == 0 else [])]
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", shutil.which("chromium"), *flags]
        self.process = subprocess.Popen([*command, "--remote-debugging-pipe"], stdin=-1, stdout=-1)
        self.pending, self.events, self.count, self.session = b"", [], 0, {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def receive(self):
        while b"\0" not in self.pending:
            chunk = self.process.stdout.read1()
            assert chunk, "Chromium ended"
            self.pending += chunk
        message, self.pending = self.pending.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **parameters):
        self.count += 1
        message = {"id": self.count, "method": method, "params": parameters, **self.session}
        self.process.stdin.write(json.dumps(message).encode() + b"\0")
        self.process.stdin.flush()
        while (reply := self.receive()).get("id") != self.count:
            pass
        return reply["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event.get("method") == method]

    def value(self, expression):
        return self.call("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def text(self, selector):
        return self.value(f"document.querySelector({selector!r}).textContent")

    def mouse(self, kind, selector, across, down):
        """At a share of the element's width, and so many pixels from its top."""
        self.value(f"document.querySelector({selector!r}).scrollIntoViewIfNeeded()")
        box = self.value(f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + across * box["width"], "y": box["y"] + down}
        button = {} if kind == "Moved" else {"button": "left", "clickCount": 1}
        self.call("Input.dispatchMouseEvent", type=f"mouse{kind}", **place, **button)

    def click(self, selector):
        self.mouse("Pressed", selector, 0.5, 8)
        self.mouse("Released", selector, 0.5, 8)

    def press(self, selector, key):
        self.value(f"document.querySelector({selector!r}).focus()")
        self.call("Input.dispatchKeyEvent", type="keyDown", key=key)


def use_timeline(browser, wanted):
    whole = browser.text("#range")
    assert wanted in browser.text("#legend")
    browser.mouse("Moved", "#timeline", 0.8, 100)
    assert " live" in browser.text("#tip")
    browser.mouse("Pressed", "#timeline", 0.3, 100)
    browser.mouse("Released", "#timeline", 0.6, 100)
    dragged = browser.text("#range")
    browser.press("#timeline", "+")
    assert len({whole, dragged, browser.text("#range")}) == 3
    browser.press("#timeline", "0")
    assert browser.text("#range") == whole
    # Zoomed in and moved across the run, the view meets the peak that the whole run shows.
    peaks = set()
    for key in ["+", "+"] + ["ArrowLeft"] * 8 + ["ArrowRight"] * 14:
        browser.press("#timeline", key)
        peaks.add(browser.text("#range").split("peaks at")[1])
    assert whole.split("peaks at")[1] in peaks


def use_flame_and_map(browser, wanted):
    assert wanted in browser.value("[...document.querySelectorAll('#flame button')].map((box) => box.ariaLabel).join()")
    browser.click("#libraries")
    browser.click("#flame button:nth-child(2)")
    browser.mouse("Moved", "#map", 0.001, 8)
    assert "at 0x" in browser.text("#tip")
    owners = ""
    for _ in range(40):
        browser.press("#map", "ArrowRight")
        owners += browser.text("#owner")
    assert wanted in owners


def use_table(browser, wanted):
    browser.click("#sites th:first-child button")
    names = browser.value("[...document.querySelectorAll('#sites td:first-child')].map((cell) => cell.textContent)")
    assert browser.value(f"{json.dumps(names)}.sort((a, b) => a.localeCompare(b))") == names
    browser.click("#search")
    browser.call("Input.insertText", text=wanted.upper())
    assert wanted in browser.text("#sites tbody")
    browser.call("Input.insertText", text=" no-such-site")
    assert browser.text("#sites tbody") == ""


def main(page, wanted, screenshot=None, scheme="light"):
    with tempfile.TemporaryDirectory() as profile:
        browser, address = Browser(profile), Path(page).resolve().as_uri()
        for domain in ("Page", "Runtime", "Network", "Log"):
            browser.call(f"{domain}.enable")
        browser.call("Emulation.setDeviceMetricsOverride", width=1200, height=1330, deviceScaleFactor=1, mobile=False)
        browser.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        browser.call("Page.navigate", url=address)
        while not browser.value("document.readyState === 'complete' && location.protocol === 'file:'"):
            pass
        print(round(browser.value("performance.now()")))
        if screenshot:
            Path(screenshot).write_bytes(base64.b64decode(browser.call("Page.captureScreenshot")["data"]))
        use_timeline(browser, wanted)
        use_flame_and_map(browser, wanted)
        use_table(browser, wanted)
        background = "getComputedStyle(document.body).backgroundColor"
        before = browser.value(background)
        browser.click("#theme")
        assert browser.value(background) != before and browser.value("document.images.length") == 0
        complaints = ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded")
        assert not (logged := [entry for method in complaints for entry in browser.seen(method)]), logged
        assert {event["request"]["url"] for event in browser.seen("Network.requestWillBeSent")} <= {address, "data:,"}
        browser.session = {}
        browser.call("Browser.close")
        browser.process.wait()
        shutil.rmtree(profile, ignore_errors=True)


main(*sys.argv[1:])

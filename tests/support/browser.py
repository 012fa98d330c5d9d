"""Debian's Chromium, headless, driven over its debugging pipe. It opens only files, resolves no name, and under root
has no network.
"""

import itertools
import json
import os
import select
import subprocess

from support.peers import require
from support.processes import PATIENCE, has_event

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--no-zygote",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
    "--window-size=1280,900",
]


class Browser:
    """One tab. It ends with the test's other processes."""

    def __init__(self, run):
        require("chromium")
        self.answers, written = os.pipe()
        command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", "chromium", *FLAGS]
        if os.geteuid() == 0:
            command = ["unshare", "--net", *command]
        no_bus = {f"DBUS_{bus}_BUS_ADDRESS": "disabled:" for bus in ("SESSION", "SYSTEM")}
        home = run.folder / "browser"
        self.process = run.spawn(
            *command,
            f"--user-data-dir={home}",
            env={"HOME": home, "TMPDIR": None, **no_bus},
            stdin=subprocess.PIPE,
            stdout=written,
        )
        os.close(written)
        self.unread, self.events, self.numbers, self.session = b"", [], itertools.count(1), {}
        tab = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **tab)
        for domain in ("Page", "Network", "Log"):
            self.call(f"{domain}.enable")
        self.call("Page.setLifecycleEventsEnabled", enabled=True)

    def close(self):
        self.process.popen.stdin.close()
        self.process.finish(None)
        os.close(self.answers)

    def receive(self):
        while b"\0" not in self.unread:
            assert has_event(self.answers, select.POLLIN, PATIENCE), self.process
            chunk = os.read(self.answers, 1 << 20)
            assert chunk, self.process
            self.unread += chunk
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method, **params):
        number = next(self.numbers)
        request = {"id": number, "method": method, "params": params, **self.session}
        self.process.popen.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.popen.stdin.flush()
        while (message := self.receive()).get("id") != number:
            pass
        assert "result" in message, message
        return message["result"]

    def seen(self, method):
        """The parameters of those events, since the page was opened."""
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path):
        self.events.clear()
        loaded = ("load", self.call("Page.navigate", url=path.as_uri())["loaderId"])
        while loaded not in [(event["name"], event["loaderId"]) for event in self.seen("Page.lifecycleEvent")]:
            self.receive()

    def evaluate(self, expression):
        """The debugger may do this in a page that can run no script of its own."""
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """What the expression makes of each element `e` that the selector finds."""
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

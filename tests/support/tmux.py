"""A real terminal, with an interactive bash in it."""

import re
import subprocess

from support.peers import require
from support.processes import BIN, PATIENCE, await_condition


class Tmux:
    def __init__(self, run, prefix=()):
        require("tmux")
        self.command = ["tmux", "-u", "-f", "/dev/null", "-S", str(run.folder / "tmux")]
        self.env = {**run.env, "PATH": f"{BIN}:{run.env['PATH']}"}
        shell = [*map(str, prefix), "env", "PS1=$ ", "HISTFILE=/dev/null", "bash", "--norc", "--noediting"]
        self.call("new-session", "-d", "-x", 100, "-y", 50, "-c", run.folder, *shell)
        self.tty = self.call("display-message", "-p", "#{pane_tty}").strip()
        self.wait_for(r"^\$$")

    def call(self, *words):
        command = [*self.command, *map(str, words)]
        return subprocess.run(
            command, env=self.env, check=True, capture_output=True, text=True, timeout=PATIENCE
        ).stdout

    def screen(self, *options):
        return re.sub(r" +$", "", self.call("capture-pane", "-p", "-J", *options), flags=re.MULTILINE)

    def enter(self, text):
        self.call("send-keys", "-l", text)
        self.press("Enter")

    def press(self, *keys):
        self.call("send-keys", *keys)

    def wait_for(self, pattern):
        try:
            return await_condition(lambda: re.search(pattern, self.screen(), re.MULTILINE), pattern)
        except AssertionError as error:
            raise AssertionError(f"{error}:\n{self.screen()}") from None

    def modes(self):
        return subprocess.run(["stty", "-g", "-F", self.tty], check=True, capture_output=True, text=True).stdout

"""A rendezvousd as a site runs it: from a configuration file, with named keys and a state folder."""

import json
import signal

from support.processes import free_port


class Site:
    def __init__(self, run, users=(), **settings):
        self.run, self.port = run, free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.config = run.folder / "site.json"
        self.settings = {"state_dir": "state", **settings}
        if users:
            (run.folder / "keys").mkdir()
            self.settings["key_dir"] = "keys"
        for user in users:
            self.add_key(user)
        self.start()

    def add_key(self, user, file=None):
        self.run.ctl("keygen", user, "--output", self.key(file or user))

    def key(self, file):
        return self.run.folder / f"keys/{file}.key"

    def flags(self, file=None):
        return ["--daemon", self.address, *(["--secret-file", self.key(file)] if file else [])]

    def start(self):
        self.config.write_text(json.dumps(self.settings))
        self.daemon = self.run.daemon("--config", self.config, listen=self.address)

    def kill(self):
        self.daemon.signal(signal.SIGKILL)
        self.daemon.finish(-signal.SIGKILL)

    def reload(self, **changes):
        """Returns the line that it logs about that."""
        self.settings.update(changes)
        self.config.write_text(json.dumps(self.settings))
        pattern = "(reloaded, .*|the reload failed.*)\n"
        before = len(self.daemon.wait_for(pattern, 0))
        self.daemon.signal(signal.SIGHUP)
        return self.daemon.wait_for(pattern, before + 1)[-1]

    def jobs(self, file=None):
        return json.loads(self.run.ctl("jobs", "--all", "--json", *self.flags(file)).out)["jobs"]

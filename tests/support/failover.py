"""Daemons that share one etcd, and clients that follow their leader."""

import concurrent.futures
import contextlib
import ctypes
import itertools
import json
import operator
import signal
import threading
import time
import uuid

from support.etcd import address_of
from support.linearizability import Operation, is_linearizable
from support.processes import PATIENCE, SHORT_TIMEOUT, await_condition, free_port
from support.wire import NativeClient as Native

CLONE_NEWNET = 0x40000000


class Daemon:
    """Its port is on loopback, or on a host of a test cluster."""

    def __init__(self, run, urls, cluster=None, host=None, **settings):
        self.run, self.host = run, host
        self.ip, self.port = address_of(cluster, host) if cluster else "127.0.0.1", free_port()
        self.address = f"{self.ip}:{self.port}"
        self.prefix = cluster.on(host) if cluster else []
        self.config = run.script(f"daemon-{self.port}.json", json.dumps({"etcd": urls, **settings}))
        self.start()

    def start(self):
        self.process = self.run.daemon("--config", self.config, listen=self.address, prefix=self.prefix)

    def leads(self):
        return self.process.running() and "info: leading" in self.process.err.rpartition("lost the lead")[2]

    def await_lead(self):
        await_condition(lambda: self.leads() or not self.process.running(), f"the lead of {self.process}")
        assert self.process.running(), self.process
        return self

    def stop(self):
        self.process.signal(signal.SIGTERM)
        self.process.finish()

    def kill(self):
        self.process.signal(signal.SIGKILL)
        self.process.finish(-signal.SIGKILL)


def leader_of(daemons):
    return await_condition(lambda: next(filter(Daemon.leads, daemons), None), "a leader")


class RoamingClient:
    """Sends a request to one daemon after another, with the same token, until one answers."""

    def __init__(self, *daemons, timeout=SHORT_TIMEOUT):
        self.daemons, self.timeout, self.client = itertools.cycle(daemons), timeout, None

    def ask(self, *arguments, **options):
        token = uuid.uuid4().bytes

        def once():
            try:
                if not self.client:
                    daemon = next(self.daemons)
                    self.client = Native(daemon.port, host=daemon.ip, timeout=self.timeout)
                return self.client.ask(*arguments, token=token, **options)
            except OSError:
                self.client = None

        deadline = time.monotonic() + PATIENCE
        while not (reply := once()):
            assert time.monotonic() < deadline, "no daemon answers"
            time.sleep(0.05)
        return reply


class Load:
    """Clients that add to one counter, read it, and each store keys of their own."""

    def __init__(self, daemons, clients, network):
        self.daemons, self.network = daemons, network
        self.histories = [[] for _ in range(clients)]
        self.over = threading.Event()

    def work(self, number):
        if self.network:
            with open(f"/run/netns/{self.network}") as namespace:  # For this thread alone.
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
        client, history = RoamingClient(*self.daemons, timeout=2), self.histories[number]
        while not self.over.wait(0.02):  # The pause leaves the CPU to other tests.
            assert client.ask(Native.SET, [b"%d-%d" % (number, len(history))], [b""])["status"] == Native.OK
            began = time.monotonic()
            if len(history) % 2:
                done = "get", None, int(client.ask(Native.GET, [b"counter"])["values"][0])
            else:
                done = "add", 1, client.ask(Native.ADD, [b"counter"], number=1)["number"]
            history.append(Operation(began, time.monotonic(), *done))
        stored = client.ask(Native.LIST, [b"%d-" % number])["values"]
        assert set(stored) == {b"%d-%d" % (number, turn) for turn in range(len(history))}

    def await_progress(self):
        """Until every client has been served anew."""
        goals = [len(history) + 3 for history in self.histories]

        def is_reached():
            for worker in filter(concurrent.futures.Future.done, self.workers):
                worker.result()
            return all(map(operator.ge, map(len, self.histories), goals))

        await_condition(is_reached, "every client")


@contextlib.contextmanager
def checked_load(daemons, clients=3, network=None):
    """At its end, checks that no acknowledged write was lost or doubled, and that no read was stale."""
    load = Load(daemons, clients, network)
    with concurrent.futures.ThreadPoolExecutor(clients) as pool:
        load.workers = [pool.submit(load.work, number) for number in range(clients)]
        try:
            load.await_progress()
            yield load
            load.await_progress()
        finally:
            load.over.set()
    for worker in load.workers:
        worker.result()
    assert is_linearizable(load.histories)

"""rendezvousd's state in real etcd: its settings, its limits, and moving it there."""

import base64
import contextlib
import http.client
import http.server
import itertools
import json
import random
import signal
import threading

import pytest
from compatibility.recorded_agent import RecordedAgent
from compatibility.recordings import install_site, recorded

from support.etcd import Certificates, Etcd
from support.failover import Daemon, RoamingClient
from support.processes import PATIENCE, RENDEZVOUSD, ROOT, await_condition
from support.wire import NativeClient as Native

MIB = 1 << 20


def restart(daemon):
    daemon.stop()
    daemon.start()
    return RoamingClient(daemon, timeout=PATIENCE)


@contextlib.contextmanager
def relay_to(etcd, fate):
    """Yields a URL that leads to etcd. `fate(body)` says whether to pass a request on, and whether its answer."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            passes, answers = fate(body)
            with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection(address)) as upstream:
                if passes:
                    upstream.request("POST", self.path, body)
                    reply = upstream.getresponse()
                    self.wfile.write(b"HTTP/1.0 %d X\r\n\r\n%s" % (reply.status, reply.read()) * answers)

    address = etcd.members[0].address
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.heavy
def test_changes_past_etcds_limits_on_a_request_are_stored(run):
    daemon = Daemon(run, Etcd(run).urls, etcd_lease="1m")
    client, large = RoamingClient(daemon, timeout=PATIENCE), random.Random(0).randbytes(4 * MIB)
    keys = [b"\xff\0/%d" % number for number in range(1000)]
    assert client.ask(Native.SET, [b"large", *keys], [large, *keys])["status"] == Native.OK
    assert restart(daemon).ask(Native.GET, [b"large", *keys])["values"] == [large, *keys]


@pytest.mark.full
@pytest.mark.heavy
def test_a_state_that_takes_longer_than_the_lease_to_unpack_is_served(run):
    etcd, limits = Etcd(run), {"bytes": 1 << 30}
    first = Daemon(run, etcd.urls, etcd_lease="1m", limits=limits)
    for part in range(10):
        keys = [b"%d-%d" % (part, number) for number in range(100_000)]
        assert RoamingClient(first, timeout=PATIENCE).ask(Native.SET, keys, [b""] * len(keys))["status"] == Native.OK
    first.stop()
    second = Daemon(run, etcd.urls, etcd_lease="2s", limits=limits)
    assert RoamingClient(second).ask(Native.GET, [b"9-99999"])["status"] == Native.OK


def test_a_change_that_is_cut_short_leaves_nothing_of_itself(run):
    etcd, large_requests, cut = Etcd(run), itertools.count(), threading.Event()

    def only_the_first_large(body):
        if len(body) > MIB // 4 and next(large_requests) > 0:
            cut.set()
            return False, False
        return True, True

    with relay_to(etcd, only_the_first_large) as url:
        first = Daemon(run, url, etcd_lease="1m").await_lead()
        writer = Native(first.port)
        writer.send(1, Native.SET, [b"a", b"b", b"c", b"d"], [bytes(400_000)] * 4)
        assert cut.wait(PATIENCE)
        first.stop()
    assert etcd.entries("/dlaunch/log/")

    second = Daemon(run, etcd.urls)
    assert RoamingClient(second).ask(Native.LIST, [b""])["values"] == []
    RoamingClient(second).ask(Native.SET, [b"later"], [bytes(500_000)])
    assert restart(second).ask(Native.LIST, [b""])["values"] == [b"later"]


def test_a_write_whose_answer_is_lost_is_made_once(run):
    etcd, seen = Etcd(run), set()

    def lose_each_first_answer(body):
        is_repeated = body in seen
        seen.add(body)
        return True, is_repeated or b"request_delete_range" not in body

    with relay_to(etcd, lose_each_first_answer) as url:
        daemon = Daemon(run, url, etcd_lease="1m").await_lead()
        client = Native(daemon.port)
        assert [client.ask(Native.ADD, [b"counter"], number=1)["number"] for _ in range(3)] == [1, 2, 3]
        daemon.process.wait_for("cannot save its state: .*it has closed the connection")
        assert restart(daemon).ask(Native.GET, [b"counter"])["values"] == [b"3"]


@pytest.mark.parametrize("is_wiped", [False, True])
def test_a_standby_keeps_a_copy_of_the_state_while_that_is_the_same(run, is_wiped):
    etcd, requests = Etcd(run), []

    def note(body):
        requests.append(body)
        return True, True

    def reads_of(key):
        return [index for index, body in enumerate(requests) if body.startswith(b'{"key":"%s"' % base64.b64encode(key))]

    first, record = Daemon(run, etcd.urls, etcd_lease="1m"), b"/dlaunch/log/" + b"0" * 19
    RoamingClient(first).ask(Native.SET, [b"key"], [b"old"])
    with relay_to(etcd, note) as url:
        second = Daemon(run, url, etcd_lease="1m")
        await_condition(lambda: reads_of(record) and reads_of(b"/dlaunch/head")[-1] > reads_of(record)[0], "the copy")
        second.process.signal(signal.SIGSTOP)
        if is_wiped:
            first.stop()
            etcd.ctl("del", "--prefix", "/dlaunch/")
            first.start()
            RoamingClient(first).ask(Native.SET, [b"key"], [b"new"])
        RoamingClient(first).ask(Native.SET, [b"later"], [b""])
        first.stop()
        second.process.signal(signal.SIGCONT)
        values = RoamingClient(second).ask(Native.GET, [b"key", b"later"])["values"]
        assert values == [b"new" if is_wiped else b"old", b""]
        assert is_wiped or len(reads_of(record)) == 1


def test_a_daemon_that_holds_the_lead_without_the_state_says_so(run):
    etcd, is_mended = Etcd(run), threading.Event()

    def all_but_the_state(body):
        return (is_mended.is_set() or base64.b64encode(b"/dlaunch/head") not in body,) * 2

    with relay_to(etcd, all_but_the_state) as url:
        daemon = Daemon(run, url, etcd_lease="2s")
        daemon.process.wait_for("error: taking the lead, .*, but rendezvousd on .* cannot load its state")
        is_mended.set()
        assert RoamingClient(daemon).ask(Native.LIST, [b""])["values"] == []


@pytest.mark.long
def test_a_full_etcd_is_named_and_jobs_go_on(run):
    etcd = Etcd(run, options=["--quota-backend-bytes", MIB])
    daemon = Daemon(run, etcd.urls, etcd_lease="20s").await_lead()
    flags = ["--daemon", daemon.address]
    run.ctl("kv", "set", "key", "kept", *flags)
    job = run.start(*flags, "--rdzv-id", "job", "--max-restarts", 1, "sh", "-c", "echo ready 0 $$; exec sleep 600")
    job.ready(1)
    await_condition(lambda: etcd.ctl("put", "ballast", "x" * 100_000, code=None).code != 0, "a full etcd")
    daemon.process.wait_for("leading, in term .*, but no daemon can take over, because etcd is at its quota")

    waiting = Native(daemon.port)
    waiting.send(1, Native.SET, [b"waited"], [b""])
    daemon.process.wait_for("cannot save its state")
    assert "etcd is at its quota of space" in run.ctl("kv", "set", "refused", "", *flags, code=125).err
    assert "etcdctl alarm disarm" in run.run(*flags, "--rdzv-id", "new", "true", code=125).err
    run.outlast(20)
    assert "lost the lead" not in daemon.process.err

    revision = json.loads(etcd.ctl("del", "ballast", "-w", "json").out)["header"]["revision"]
    for words in (["compact", "--physical", revision], ["defrag"], ["alarm", "disarm"]):
        etcd.ctl(*words)
    assert waiting.reply()["status"] == Native.OK
    assert restart(daemon).ask(Native.LIST, [b""])["values"] == [b"key", b"waited"]
    assert job.running() and job.out.count("ready") == 1


@pytest.mark.full
@pytest.mark.heavy
@pytest.mark.parametrize("compacts", [True, False])
def test_etcds_history_is_compacted_unless_that_is_turned_off(run, compacts):
    etcd = Etcd(run)
    client = Native(Daemon(run, etcd.urls, etcd_lease="1m", etcd_compaction=compacts).await_lead().port)
    for _ in range(40):
        client.ask(Native.SET, [b"key"], [bytes(MIB)])
    await_condition(lambda: compacts == ("compacted" in etcd.ctl("get", "k", "--rev=1", code=None).err), "compaction")
    assert sum(map(len, etcd.entries().values())) < 5 * MIB


def test_a_user_has_a_smaller_store_and_each_prefix_its_own(run):
    etcd = Etcd(run)
    one, other = (Daemon(run, [etcd.urls], etcd_prefix=prefix, etcd_lease="1m") for prefix in ("/a", "/ab/"))
    RoamingClient(one).ask(Native.SET, [b"key"], [b""])
    client = RoamingClient(other, timeout=PATIENCE)
    assert client.ask(Native.LIST, [b""])["values"] == []
    assert {key.split(b"/")[1] for key in etcd.entries()} == {b"a", b"ab"}
    reply = client.ask(Native.SET, [b"%d" % number for number in range(131_072)], [bytes(400)] * 131_072)
    assert reply["status"] == Native.REFUSED and "the limit on bytes" in reply["reason"]


def test_a_state_that_is_damaged_or_later_is_refused_and_left(run):
    etcd = Etcd(run)
    record = "log/" + "0" * 19
    harms = {
        "the record .* has changed": ["put", record, "00000000text"],
        "the record at 0 is missing": ["del", record],
        "its head is missing": ["del", "head"],
        "its head has changed": ["put", "head", "1 0 0 00000001"],
        "a later rendezvousd wrote it, in format 2": ["put", "head", "2 whatever"],
    }
    for number, (finding, (verb, key, *value)) in enumerate(harms.items()):
        daemon = Daemon(run, etcd.urls, etcd_prefix=f"/{number}")
        RoamingClient(daemon).ask(Native.SET, [b"key"], [b"value"])
        daemon.stop()
        etcd.ctl(verb, f"/{number}/{key}", *value)
        before = [etcd.entries(f"/{number}/{part}") for part in ("head", "log")]
        refusal = run.spawn(RENDEZVOUSD, "--config", daemon.config, "--listen", daemon.address).finish(125)
        refusal.wait_for(f"cannot use the state under '/{number}/' in etcd: .*{finding}.*It has not been changed")
        assert [etcd.entries(f"/{number}/{part}") for part in ("head", "log")] == before


def test_the_releases_state_moves_to_etcd(run):
    etcd, site, stored = Etcd(run), install_site(run), recorded("stored-jobs.json")
    state = site / "state"
    before = {path.name: path.read_bytes() for path in state.iterdir()}
    flags = ["--config", site / "rendezvousd.json", "--etcd", etcd.urls]
    assert "--import-state" in run.spawn(RENDEZVOUSD, *flags).finish(2).err
    run.spawn(RENDEZVOUSD, *flags, "--import-state", state).finish()
    assert "has a state there already" in run.spawn(RENDEZVOUSD, *flags, "--import-state", state).finish(125).err
    assert {path.name: path.read_bytes() for path in state.iterdir()} == before

    daemon = Daemon(run, etcd.urls, etcd_lease="1m")
    RoamingClient(daemon).ask(Native.SET, [b"later"], [b""])  # By now the jobs are converted from format 1.
    values = restart(daemon).ask(Native.GET, [b"text", b"\0\xff", b"counter", b"large"])["values"]
    assert values == [b"hello", b"", b"42", bytes(range(256)) * 32]
    agents = [RecordedAgent(daemon.port, each["job"], each["join"]) for each in stored["agents"].values()]
    assert [agent.next_order() for agent in agents] == [each["order"] for each in stored["agents"].values()]


def test_an_import_is_refused_beside_a_running_daemon_or_without_a_state(run):
    etcd = Etcd(run)
    words = [RENDEZVOUSD, "--etcd", etcd.urls, "--import-state", "state"]
    assert "No such file" in run.spawn(*words).finish(125).err and not (run.folder / "state").exists()
    old = run.daemon("--state-dir", "state")
    run.ctl("kv", "set", "key", "moved", "--daemon", old.address)
    assert "another rendezvousd has it; stop that first" in run.spawn(*words).finish(125).err
    old.popen.terminate()
    old.finish()

    new = Daemon(run, etcd.urls, etcd_lease="30s").await_lead()
    assert "stop every daemon first" in run.spawn(*words).finish(125).err
    new.stop()
    run.spawn(*words).finish()
    new.start()
    assert RoamingClient(new).ask(Native.GET, [b"key"])["values"] == [b"moved"]


def test_tls_proves_both_sides(run):
    ours, foreign = Certificates(run.folder / "ours"), Certificates(run.folder / "foreign")
    etcd = Etcd(run, tls=ours)
    (member,) = etcd.members
    files = {"etcd_cacert": "ours/ca.pem", "etcd_cert": "ours/cert.pem", "etcd_key": "ours/key.pem"}
    for url, settings, trouble in (
        (member.url, {**files, "etcd_cacert": str(foreign.authority)}, "its certificate is refused"),
        (f"localhost:{member.port}", files, "its certificate is refused: hostname mismatch"),
        (member.url, {"etcd_cacert": "ours/ca.pem"}, ""),
        (f"http://{member.address}", {}, ""),
    ):
        Daemon(run, url, **settings).process.wait_for(f"standing by, but no member of etcd serves .*{trouble}")
    key = run.secret()
    daemon = Daemon(run, member.address, secret_file=str(key), **files).await_lead()
    run.ctl("kv", "set", "key", "", "--daemon", daemon.address, "--secret-file", key)


def test_a_server_that_is_not_etcd_is_named(run):
    other = run.daemon("--metrics-listen", "127.0.0.1:0")
    (address,) = other.wait_for(r"^metrics on (.*)\n")
    Daemon(run, address).process.wait_for(f"no member of etcd serves .http://{address}: it ")


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"etcd": "ftp://127.0.0.1"}, "must begin with http:// or https://"),
        ({"etcd": []}, "is not a URL of etcd"),
        ({"etcd": [1]}, "etcd takes URLs"),
        ({"etcd_prefix": "/a"}, "etcd_prefix needs the setting etcd"),
        ({"etcd": "127.0.0.1", "etcd_lease": "10ms"}, "from a second to 10 minutes"),
        ({"etcd": "127.0.0.1", "etcd_prefix": "a\nb"}, "a plain text"),
        ({"etcd": "127.0.0.1", "etcd_compaction": "no"}, "true or false"),
        ({"etcd": "127.0.0.1", "etcd_prefiks": "/a"}, "is not a setting"),
        ({"etcd": "http://127.0.0.1", "etcd_cacert": "site.json"}, "takes https://"),
        ({"etcd": "127.0.0.1", "etcd_cacert": "absent"}, "cannot read"),
        ({"etcd": "127.0.0.1", "etcd_cert": "site.json"}, "is not a certificate in PEM"),
        ({"etcd": "127.0.0.1", "etcd_key": "site.json"}, "needs its certificate too"),
    ],
)
def test_a_bad_setting_is_named(run, settings, complaint):
    config = run.script("site.json", json.dumps(settings))
    assert complaint in run.spawn(RENDEZVOUSD, "--config", config, "--check-config").finish(2).err


def test_a_state_dir_without_a_state_may_stay_in_the_settings(run):
    assert "state_dir" in json.loads((ROOT / "configs/rendezvousd.json").read_text())
    run.spawn(RENDEZVOUSD, "--state-dir", "state", "--etcd", "127.0.0.1", "--check-config").finish()
    assert "--import-state needs --etcd" in run.spawn(RENDEZVOUSD, "--import-state", "state").finish(2).err

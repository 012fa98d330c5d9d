"""Real PyTorch, with Gloo, against our store."""

import shutil
import socket

from support.peers import ALL_REDUCE, assert_all_reduced
from support.processes import free_port

# One import for a node, in place of one for each rank. The first test starts all sixteen in the ordinary way.
FORKED = ("--preload", "torch")


def test_sixteen_ranks_on_two_local_nodes(run, torch):
    shutil.copy(ALL_REDUCE, run.folder / "train.py")
    job = run.run("--nnodes", 2, "--nproc-per-node", 8, "--launcher", "local", "train")
    assert_all_reduced(16, job)
    assert "dlaunch:" not in job.messages


def test_sixteen_ranks_on_one_node(run, torch):
    assert_all_reduced(16, run.run("--nproc-per-node", 16, *FORKED, ALL_REDUCE))


def test_sixteen_ranks_as_two_static_peers(run, torch):
    assert_all_reduced(16, *(peer.finish() for peer in run.peers(2, "--nproc-per-node", 8, *FORKED, ALL_REDUCE)))


def test_uneven_peers_at_an_ipv6_endpoint(run, torch):
    flags = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", f"[::1]:{free_port()}", "--rdzv-id", "six"]
    peers = [run.start(*flags, "--nproc-per-node", count, ALL_REDUCE) for count in (1, 2)]
    assert_all_reduced(3, *(peer.finish() for peer in peers))


def test_pytorch_1_13_all_reduces(run, old_torch):
    assert_all_reduced(2, run.run("--nnodes", 2, "--launcher", "local", ALL_REDUCE))


def test_a_program_can_bring_its_own_store(run, torch):
    assert_all_reduced(2, *(peer.finish() for peer in run.peers(2, "--store", "rank0", ALL_REDUCE)))


def test_a_program_can_spawn_its_own_workers(run, torch):
    run.script(
        "spawner.py",
        f"""
import os, runpy, torch.multiprocessing

def work(local):
    os.environ.update(RANK=str(int(os.environ["NODE_RANK"]) * 2 + local), WORLD_SIZE=str(int(os.environ["NNODES"]) * 2))
    runpy.run_path({str(ALL_REDUCE)!r})

if __name__ == "__main__":
    torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
""",
    )
    assert_all_reduced(4, run.run("--nnodes", 2, "--launcher", "local", "--per-node", "spawner.py"))


def test_the_rank_that_failed_is_blamed_and_not_the_peer_that_noticed_first(run, torch):
    # The culprit closes its sockets and exits only after its victim has, as a slow interpreter shutdown can.
    run.script(
        "dies.py",
        """
import contextlib, ctypes, os, select, torch, torch.distributed as dist
dist.init_process_group("gloo")
pids = [None, None]
dist.all_gather_object(pids, os.getpid())
dist.barrier()
if dist.get_rank() == 1:
    victim = ctypes.CDLL(None).syscall(434, pids[0], 0)  # pidfd_open, which conda's Python lacks
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(f"/proc/self/fd/{fd}").startswith("socket"):
                os.close(fd)
    select.select([victim], [], [])
    os._exit(42)
dist.all_reduce(torch.ones(1))
""",
    )
    job = run.run("--nnodes", 2, "--launcher", "local", "dies.py", code=42)
    # Without a resolver PyTorch prints a warning, which the report then quotes.
    cause, rest = [line for line in job.err.splitlines() if not line.startswith("dlaunch:   |")][-2:]
    assert cause.startswith(f"dlaunch: rank 1 on {socket.gethostname()} ")
    assert rest == "dlaunch: 1 rank only lost a peer"


def test_every_operation_of_the_real_client(run, new_torch):
    daemon = run.daemon("--torch-clients", "127.0.0.0/8")
    program = f"""
import datetime, torch.distributed as dist
store = dist.TCPStore("127.0.0.1", {daemon.port}, timeout=datetime.timedelta(seconds=60))
store.set("a", "1"); store.append("a", "2")
assert store.add("a", 3) == 15
assert store.compare_set("a", "15", "x") == b"x"
store.multi_set(["b", "c"], ["2", "3"])
assert store.multi_get(["b", "c"]) == [b"2", b"3"]
assert store.delete_key("b") and not store.check(["b"])
assert sorted(store.list_keys()) == ["a", "c"] and store.num_keys() == 2
store.queue_push("q", "item")
assert store.queue_len("q") == 1 and store.queue_pop("q") == b"item"
try:
    store.wait(["never"], datetime.timedelta(milliseconds=50))
except dist.DistStoreError:
    print("timed out, then", store.clone().get("c"), store.get("c"))
"""
    assert run.spawn(new_torch, "-c", program).finish().out == "timed out, then b'3' b'3'\n"


def test_an_ambiguous_opcode_of_an_old_client_is_explained(run, old_torch):
    program = """
import os, torch.distributed as dist
store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), 1, False)
store.set("k", "v")
print(store.get("k"), store.add("n", 2), store.compare_set("k", "v", "w"), store.num_keys(), flush=True)
store.delete_key("k")
"""
    job = run.run(old_torch, "-c", program, code=1)
    assert job.out == "b'v' 2 b'w' 3\n"
    assert "run the job with --store rank0" in job.err


def test_stock_torchrun_meets_at_rendezvousd(run, new_torch):
    daemon = run.daemon("--torch-clients", "127.0.0.1")
    flags = ["--nnodes", 2, "--rdzv-backend", "c10d", "--rdzv-endpoint", daemon.address, "--rdzv-id", "stock"]
    command = [new_torch, "-m", "torch.distributed.run", *flags, "--local-addr", "127.0.0.1", ALL_REDUCE]
    agents = [run.spawn(*command) for _ in range(2)]
    assert_all_reduced(2, *(agent.finish() for agent in agents))

    keys = f"import torch.distributed as dist; print(dist.TCPStore('127.0.0.1', {daemon.port}).list_keys())"
    assert "torch.rendezvous.stock" in run.spawn(new_torch, "-c", keys).finish().out

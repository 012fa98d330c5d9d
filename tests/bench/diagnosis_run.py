"""Runs one case of the diagnosis benchmark, and collects what its user would see."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from diagnosis_cases import Case
from hosts import Cluster, cluster, node_names
from programs import BIN, DLAUNCH, PYTHON, ROOT, TRAINING

LOGS = ROOT / "build/diagnosis"
# The optimizers import torch._dynamo. Lightning and Trainer themselves cannot be preloaded.
PRELOADS = {
    "ddp": "torch._dynamo",
    "fsdp": "torch._dynamo,torch.distributed.fsdp,torch.distributed.checkpoint",
    "trainer": "torch._dynamo,accelerate,transformers.modeling_utils",
    "lightning": "torch._dynamo",
    "pipeline": "torch._dynamo,torch.distributed.pipelining",
}
# How many seconds a job may run, and how many of them may follow its fault.
PATIENCE = 300
FAULT_PATIENCE, DEFAULT_FAULT_PATIENCE = 40, 120
CUT_AFTER = "step 8"

Json = dict[str, Any]


@dataclass
class Sighting:
    lines: list[str] = field(
        default_factory=list
    )  # dlaunch's own, since training began. Imports outlast the short warning.
    findings: list[Json] = field(default_factory=list)  # The first that `dlaunchctl status` showed.
    report: Json | None = None  # If the job ended by itself.
    fault_began: bool = False
    seconds: float = 0  # From the fault to the first finding, or to the end.


def command_for(case: Case, folder: str) -> list[str]:
    python = os.environ["DLAUNCH_TEST_TRANSFORMERS"] if case.program == "trainer" else PYTHON
    each = case.ranks // case.hosts
    hosts = ",".join(f"{host}:{each}" for host in node_names(case.hosts))
    return [
        *["env", "-C", folder, f"PYTHON_EXEC={python}", f"TMPDIR={folder}", DLAUNCH, "--report=report.json"],
        f"--hosts={hosts}" if case.hosts > 1 else f"--nproc-per-node={each}",
        *["--env=HF_HUB_OFFLINE=1", "--env=OMP_NUM_THREADS=1", "--env=CUDA_VISIBLE_DEVICES=", "--gpu-bind=none"],
        *(["--env=GLOO_SOCKET_IFNAME=eth1"] if case.cut else []),
        *([f"--preload={PRELOADS[case.program]}"] if case.preload else []),
        *case.options.split(),
        str(TRAINING / f"train_{case.program}.py"),
        *case.words.split(),
        *["--odd", *map(str, case.odd)],
    ]


def lines_until(stream: IO[bytes], deadline: Callable[[], float]) -> Iterator[str]:
    rest = b""
    while select.select([stream], [], [], max(0, deadline() - time.monotonic()))[0]:
        if not (chunk := os.read(stream.fileno(), 65536)):
            return
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)


class Run:
    def __init__(self, case: Case, hosts: Cluster | None, folder: str, on_training: Callable[[], None]) -> None:
        self.case, self.hosts, self.folder, self.on_training = case, hosts, folder, on_training
        self.login = hosts.on("login") if hosts else []
        self.seen = Sighting()
        self.since = time.monotonic()  # The start, and then the fault's.
        self.patience = PATIENCE

    def follow(self) -> Sighting:
        command = [*self.login, *command_for(self.case, self.folder)]
        began = time.monotonic()
        with (
            open(LOGS / f"{self.case.name}.log", "w", buffering=1) as log,
            subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            ) as job,
        ):
            assert job.stdout
            try:
                for line in lines_until(job.stdout, lambda: self.since + self.patience):
                    print(f"{time.monotonic() - began:6.1f} {line}", file=log)
                    self.read(line, job.pid)
                report = Path(self.folder, "report.json")
                if report.exists() and not self.seen.findings:
                    self.seen.seconds = time.monotonic() - self.since
                self.seen.report = json.loads(report.read_text()) if report.exists() else None
            finally:
                self.control("stop", "--kill", str(job.pid))
                job.terminate()
            print(json.dumps({"findings": self.seen.findings, "report": self.seen.report}, indent=1), file=log)
        return self.seen

    def read(self, line: str, pid: int) -> None:
        if line.endswith("training begins"):
            self.seen.lines.clear()
            self.on_training()
        elif self.hosts and self.case.cut and line.endswith(CUT_AFTER):
            self.hosts.run_in_network(*self.case.cut)
            self.note_fault()
        elif line.endswith("the fault begins") and not self.seen.findings:
            self.note_fault()
        elif line.startswith("dlaunch:"):
            self.seen.lines.append(line)
            if not self.seen.findings and not self.case.ends_job:
                self.ask_for_findings(pid)

    def note_fault(self) -> None:
        self.seen.fault_began = True
        self.since = time.monotonic()
        self.patience = DEFAULT_FAULT_PATIENCE if self.case.has_defaults else FAULT_PATIENCE

    def ask_for_findings(self, pid: int) -> None:
        self.seen.seconds = time.monotonic() - self.since
        self.seen.findings = json.loads(self.control("status", "--json", str(pid)) or "{}").get("findings", [])
        if self.seen.findings and self.case.verdict:
            self.patience = 0

    def control(self, *words: str) -> str:
        command = [*self.login, "env", f"TMPDIR={self.folder}", str(BIN / "dlaunchctl"), *words]
        return subprocess.run(command, capture_output=True, text=True).stdout


def run(case: Case, on_training: Callable[[], None]) -> Sighting:
    LOGS.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        cluster(str(case.hosts)) if case.hosts > 1 else contextlib.nullcontext() as hosts,
    ):
        if hosts and case.cut:
            hosts.add_second_network(node_names(case.hosts))
        return Run(case, hosts, folder, on_training).follow()

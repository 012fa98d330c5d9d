"""The faults and the healthy runs, each with what dlaunch should say. training/ has the programs and their words."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    name: str  # The program, which is its first word, and what happens.
    words: str
    verdict: str | None = None  # None for a healthy run.
    odd: tuple[int, ...] = ()  # The ranks that differ. A fault's verdict must name just these.
    hosts: int = 1
    ranks: int = 4
    preload: bool = True
    options: str = "--stall-warning=4"
    ends_job: bool = False  # Then it is judged by the report.
    cut: tuple[str, str] | None = None  # Where to run which command, to break the ranks' network at node02.

    @property
    def program(self) -> str:
        return self.name.partition("-")[0]

    @property
    def has_defaults(self) -> bool:
        return not self.options


def drop_at_switch(condition: str) -> tuple[str, str]:
    chain = "chain forward { type filter hook forward priority 0; "
    return "switch", f"nft 'table bridge faults {{ {chain} iifname node02-eth1 {condition} drop; }}; }}'"


LINK_DOWN = ("switch", "ip link set node02-eth1 down")
NO_WARNING = "--stall-warning=10m"

FAULTS = [
    # These wait for a minute, and so start first.
    Case("ddp-default-stuck-worker", "workers load=file", "missing", (2,), options=""),
    Case("fsdp-default-lock", "compute=lock", "missing", (1,), hosts=2, options=""),
    Case("ddp-default-fewer-batches", "fewer-batches", "astray", (3,), options=""),
    # A rank does not come.
    Case("ddp-stuck-loader", "load=retry", "missing", (1,), ranks=3, preload=False),
    Case("ddp-stuck-worker", "workers load=socket", "missing", (3,), hosts=2),
    Case("ddp-file-lock", "log=file-lock", "missing", (0,)),
    Case("ddp-busy-loop", "load=loop", "missing", (2,)),
    Case("ddp-gil-held", "compute=gil", "missing", (1,)),
    Case("ddp-stopped", "compute=stop", "missing", (3,)),
    Case("ddp-host-mount-hangs", "load=file", "missing", (2, 3), hosts=2),
    Case("fsdp-dead-prefetcher", "load=queue", "missing", (0,), ranks=3, preload=False),
    Case("fsdp-hybrid-upload", "hybrid log=child", "missing", (3,)),
    Case("fsdp-hybrid-gil-held", "hybrid compute=gil", "missing", (2,), hosts=2),
    Case("trainer-stuck-worker", "workers load=lock", "missing", (1,), ranks=3),
    Case("trainer-logger-hangs", "log=socket", "missing", (0,), hosts=2),
    Case("lightning-stuck-read", "load=file", "missing", (2,), ranks=3),
    Case("lightning-stopped", "compute=stop", "missing", (0,), ranks=3),
    Case("pipeline-stuck-stage", "compute=lock", "missing", (2,), hosts=2),
    Case("pipeline-stuck-loader", "clip load=retry", "missing", (1,)),
    Case("pipeline-deep-stuck-stage", "deep gpipe compute=queue", "missing", (2,)),
    # A rank goes elsewhere.
    Case("ddp-skips-backward", "gather-loss skip-backward", "astray", (2,)),
    Case("ddp-unused-parameter", "gather-loss unused-parameter", "astray", (1,), hosts=2),
    Case("ddp-evaluates-alone", "barrier evaluate-alone", "astray", (0,), ranks=3),
    Case("ddp-other-operation", "gather-loss other-operation", "astray", (3,)),
    Case("ddp-other-order", "metrics-group other-order", "astray", (1,)),
    Case("ddp-other-shape", "histogram other-shape", "astray", (2,)),
    Case("ddp-empty-tensor", "count-boxes no-boxes", "astray", (3,)),
    Case("fsdp-saves-alone", "barrier save-alone", "astray", (0,), hosts=2),
    Case("fsdp-clips-alone", "clip-alone", "astray", (1,), ranks=3),
    Case("fsdp-hybrid-fewer-batches", "hybrid fewer-batches", "astray", (2,)),
    Case("trainer-evaluates-alone", "evaluate-alone", "astray", (0,), ranks=3),
    Case("trainer-stops-alone", "stop-alone", "astray", (2,), ranks=3),
    Case("lightning-logs-alone", "log-alone", "astray", (0,), ranks=3),
    Case("lightning-saves-alone", "save-alone", "astray", (0,), hosts=2),
    Case("pipeline-other-group", "other-group", "astray", (3,)),
    # All come, and the network fails.
    Case("ddp-link-down", "", "network", hosts=3, ranks=3, cut=LINK_DOWN),
    Case("fsdp-dropped-packets", "", "network", hosts=2, cut=drop_at_switch("")),
    Case("ddp-large-packets-dropped", "", "network", hosts=2, cut=drop_at_switch("meta length gt 400")),
    Case("pipeline-link-down", "", "network", hosts=2, cut=LINK_DOWN),
    # A rank keeps coming last.
    Case("ddp-slow-loader", "load=twice", "slow", (1,)),
    Case("ddp-slow-host", "compute=twice", "slow", (2, 3), hosts=2),
    Case("ddp-slow-among-uneven", "compute=random compute=thrice", "slow", (0,)),
    Case("fsdp-slow-compute", "compute=half-again", "slow", (3,)),
    Case("trainer-erratic-loader", "load=erratic", "slow", (2,), ranks=3),
    Case("lightning-slow-compute", "compute=twice", "slow", (1,), ranks=3),
    Case("pipeline-slow-stage", "compute=half-again", "slow", (2,)),
    # A timeout comes before any warning.
    Case("ddp-timeout", "--timeout=12 load=retry", "missing", (2,), options=NO_WARNING, ends_job=True),
    Case(
        "ddp-timeout-astray",
        "--timeout=12 gather-loss skip-backward",
        "astray",
        (0,),
        options=NO_WARNING,
        ends_job=True,
    ),
    Case("fsdp-timeout", "--timeout=12 compute=gil", "missing", (3,), hosts=2, options=NO_WARNING, ends_job=True),
    Case(
        "pipeline-hang-timeout",
        "clip optimize=socket",
        "missing",
        (1,),
        options=f"{NO_WARNING} --hang-timeout=12",
        ends_job=True,
    ),
]

HEALTHY = [
    Case("ddp-even", "", ranks=3, preload=False),
    Case("ddp-pause", "log=pause"),
    Case("ddp-loaders-pause", "workers load=pauses", hosts=2),
    Case("ddp-ragged-pause", "barrier log=ragged-pause"),
    Case("ddp-random-work", "compute=random"),
    Case("ddp-long-tail", "gather-loss load=long-tail", hosts=2),
    Case("ddp-gradient", "compute=gradient"),
    Case("ddp-noisy-gradient", "compute=noisy-gradient"),
    Case("ddp-last-in-turn", "metrics-group compute=in-turn"),
    Case("ddp-rank-0-logs", "log=logging", odd=(0,)),
    Case("ddp-rank-0-saves", "barrier log=every-20th", odd=(0,)),
    Case("ddp-one-rank-evaluates", "find-unused log=every-5th", odd=(3,)),
    Case("ddp-accumulation", "accumulate compute=random log=logging", odd=(0,)),
    Case("ddp-cold-cache", "load=warm-up", odd=(1,), hosts=3, ranks=3),
    Case("fsdp-compilation", "compute=first-pause", ranks=3, preload=False),
    Case("fsdp-checkpoints", "checkpoints log=ragged-pause", hosts=2),
    Case("fsdp-long-shards", "compute=long-shard"),
    Case("fsdp-hybrid-random-work", "hybrid compute=random"),
    Case("fsdp-hybrid-garbage-collection", "hybrid compute=collection compute=pause"),
    Case("trainer-checkpoints", "checkpoints log=pause", ranks=3),
    Case("trainer-accumulation", "accumulate load=random", ranks=3),
    Case("trainer-rank-0-logs", "workers log=logging log=every-20th", odd=(0,), ranks=3),
    Case("lightning-checkpoints", "checkpoints sync-dist log=ragged-pause", ranks=3),
    Case("lightning-accumulation", "accumulate compute=long-tail", ranks=3),
    Case("lightning-gradient", "compute=gradient log=every-20th", odd=(0,), ranks=3),
    Case("pipeline-even", "clip log=pause"),
    Case("pipeline-uneven-stages", "clip uneven-stages", hosts=2),
    Case("pipeline-random-work", "gpipe load=random optimize=ragged-pause"),
    Case("pipeline-deep-uneven-stages", "deep clip uneven-stages"),
    Case("pipeline-deep-pause", "deep gpipe load=pause"),
]

"""How often dlaunch names the right rank and verdict in real programs, and how often it names a healthy rank."""

import fnmatch
import os
import re
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from diagnosis_cases import FAULTS, HEALTHY, Case
from diagnosis_run import LOGS, Json, Sighting, run

# A case mostly sleeps once it trains. Its imports keep a core busy, so only few start at a time.
SIDE_BY_SIDE, STARTING = 6, 2


def describe(finding: Json) -> str:
    return f"{finding['verdict']} {finding['ranks']}: {finding['headline']}"


def miss_of_fault(case: Case, seen: Sighting) -> str | None:
    """The first thing that dlaunch says counts, and must name all the odd ranks and no other."""
    if not seen.fault_began:
        return f"before the fault, {describe(seen.findings[0])}" if seen.findings else "the fault did not begin"
    findings = seen.findings
    if case.ends_job:
        if not seen.report:
            return "the job did not end"
        cause = (seen.report["cause"] or {}).get("rank")
        if cause not in case.odd:
            return f"the cause is rank {cause}"
        findings = [seen.report["finding"]] if seen.report["finding"] else []
    if not findings:
        return f"no verdict, and the job ended with {seen.report['exit_code']}" if seen.report else "no verdict"
    named = {rank for finding in findings for rank in finding["ranks"]}
    if {finding["verdict"] for finding in findings} != {case.verdict} or named != set(case.odd):
        return "; ".join(map(describe, findings))
    if not any(finding["headline"] in line for finding in findings for line in seen.lines):
        return "the verdict is in no dlaunch: line"
    return None


def miss_of_healthy_run(seen: Sighting) -> str | None:
    if seen.findings:
        return "; ".join(map(describe, seen.findings))
    # A finding may have passed by the time that dlaunchctl asks.
    if naming := [line for line in seen.lines if re.search(r"\branks? \d", line)]:
        return naming[0]
    if not seen.report or seen.report["exit_code"] != 0:
        return "the job did not succeed"
    blame = {key: seen.report[key] for key in ("cause", "finding", "stragglers") if seen.report.get(key)}
    return f"the report has {blame}" if blame else None


def judge(case: Case, started: threading.Semaphore) -> tuple[Sighting, str | None]:
    """Releases `started` once the case has left its imports behind."""
    pending = [started]

    def release() -> None:
        if pending:
            pending.pop().release()

    try:
        seen = run(case, release)
    finally:
        release()
    miss = miss_of_fault(case, seen) if case.verdict else miss_of_healthy_run(seen)
    time = f" after {seen.seconds:.1f} s" if case.verdict and not miss else ""
    print(f"{case.name}: {'MISS, ' + miss if miss else 'right'}{time}", file=sys.stderr, flush=True)
    return seen, miss


def choose(patterns: list[str]) -> list[Case]:
    cases = FAULTS + HEALTHY
    for pattern in patterns:
        if not fnmatch.filter((case.name for case in cases), pattern):
            raise SystemExit(f"no case matches {pattern}; tests/bench/diagnosis_cases.py lists them")
    cases = [case for case in cases if any(fnmatch.fnmatch(case.name, pattern) for pattern in patterns)]
    if os.geteuid() != 0:
        print("Cases on several hosts need root, and are left out.", file=sys.stderr)
        return [case for case in cases if case.hosts == 1]
    return cases


def as_text(results: dict[Case, tuple[Sighting, str | None]]) -> str:
    faults = [miss for case, (_, miss) in results.items() if case.verdict]
    healthy = [miss for case, (_, miss) in results.items() if not case.verdict]
    waits = [seen.seconds for case, (seen, miss) in results.items() if case.has_defaults and not miss]
    lines = ["| | Measured | Target |", "|---|---|---|"]
    if faults:
        right = faults.count(None)
        lines.append(f"| The right rank and verdict | {right} of {len(faults)}, {right / len(faults):.0%} | 95% |")
    if healthy:
        lines.append(f"| Healthy runs that name anybody | {sum(map(bool, healthy))} of {len(healthy)} | none |")
    if waits:
        times = ", ".join(f"{seconds:.1f} s" for seconds in waits)
        lines.append(f"| From the hang to its culprit's name, by default | {times} | 65 s |")
    misses = [
        f"- `{case.name}` should be {f'{case.verdict} {list(case.odd)}' if case.verdict else 'healthy'}. Seen: {miss}"
        for case, (_, miss) in results.items()
        if miss
    ]
    return "\n".join([*lines, "", *misses, *([""] if misses else []), f"Each case's output is in {LOGS}."])


def score(patterns: list[str]) -> str:
    starting = threading.Semaphore(STARTING)
    futures: dict[Case, Future[tuple[Sighting, str | None]]] = {}
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        for case in choose(patterns):
            starting.acquire()
            futures[case] = pool.submit(judge, case, starting)
    return as_text({case: future.result() for case, future in futures.items()})

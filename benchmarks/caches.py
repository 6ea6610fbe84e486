"""Cache replacement: how much of Belady's gain each policy gets, its speed beside libcachesim, and a live replay."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from benchmarks.table import Places, Row, cpu_seconds, peer, sandboxed
from flowhelm.core.output import print_table
from switch_models.cache.classical.belady import NEVER, next_uses
from switch_models.cache.evaluate import compare
from switch_models.cache.requests import Records
from switch_models.cache.simulate import Run, parse_sizes, plan, simulate
from switch_models.cache.traces import Trace, join, read_trace

POLICIES = "lru", "fifo", "random", "arc", "s3fifo", "srrip", "ship", "rlr", "agent", "default", "belady"
PEERS = {"lru": "LRU", "fifo": "FIFO", "arc": "ARC", "s3fifo": "S3FIFO", "belady": "Belady"}
FLOW_TABLE_SIZE = 234
# libcachesim's own binary form, which it reads fastest.
ORACLE_GENERAL = np.dtype([("time", "<u4"), ("key", "<u8"), ("size", "<u4"), ("next_use", "<i8")])

benchmark = typer.Typer(add_completion=False, no_args_is_help=True)


def flow_runs(folder: Path) -> Iterator[Run]:
    for trace in map(read_trace, sorted(folder.glob("*.*z*"))):
        for view in "packets", "agent":
            (run,) = plan(trace, [FLOW_TABLE_SIZE], is_polled=view == "agent", warm_up=len(trace.requests) // 2)
            yield run._replace(name=f"--view {view}")


def general_runs(folder: Path) -> Iterator[Run]:
    for trace in map(read_trace, sorted(folder.glob("*.*z*"))):
        yield from plan(trace, parse_sizes([], trace, None))


def llc_runs(folder: Path) -> Iterator[Run]:
    for path in sorted(folder.glob("*_test.*")):
        first = read_trace(path.with_name(path.name.replace("_test", "_valid")))
        trace = join(first, read_trace(path))
        yield from plan(trace, parse_sizes([], trace, None), warm_up=len(first.requests))


@benchmark.command()
def quality(
    data: Annotated[Path, typer.Argument(help="With the folders flows, general and llc.")],
    policies: Annotated[list[str] | None, typer.Option("--policy")] = None,
) -> None:
    """The share of the gap between LRU's misses and Belady's that each policy closes."""
    names = list(dict.fromkeys(["lru", *(policies or POLICIES), "default", "belady"]))
    for group, runs in ("flows", flow_runs), ("general", general_runs), ("llc", llc_runs):
        lines, gaps = [], []
        for run in runs(data / group):
            scores = dict(zip(names, compare([run], names, jobs=1), strict=True))
            gaps.append([scores[name].gap_closed or 0 for name in names[1:-1]])
            lru, default, belady = (scores[name].misses for name in ("lru", "default", "belady"))
            shares = (f"{gap:.1%}" for gap in gaps[-1])
            lines.append([short_name(run), run.size, lru, belady, *shares, f"{default / lru:.3f}"])
        mean = ["mean", "", "", "", *(f"{gap:.1%}" for gap in np.mean(gaps, axis=0)), ""]
        print_table([group, "size", "lru misses", "belady misses", *names[1:-1], "default/lru"], [*lines, mean])


def timed(count_misses: Callable[[], int], requests: int) -> tuple[int, float]:
    """The misses, and millions of requests a second of CPU time: the median of three."""
    misses = []
    seconds = cpu_seconds(lambda: misses.append(count_misses()))
    return misses[0], requests / seconds / 1e6


def write_for_peer(requests: Records, path: Path) -> None:
    records, uses = np.zeros(len(requests), ORACLE_GENERAL), next_uses(requests).astype(np.int64)
    records["key"], records["size"], records["next_use"] = requests["key"], 1, np.where(uses == NEVER, -1, uses + 1)
    records.tofile(path)


def peer_misses(policy: str, path: Path, run: Run) -> int:
    libcachesim = peer("libcachesim")
    # Its default hash table, of 2^24 buckets, would only slow it down.
    cache = getattr(libcachesim, PEERS[policy])(run.size, hashpower=run.size.bit_length() + 4)
    ratio, _ = cache.process_trace(libcachesim.TraceReader(str(path), libcachesim.TraceType.ORACLE_GENERAL_TRACE))
    return round(ratio * len(run.requests))


class Speed(NamedTuple):
    run: Run
    policy: str
    misses: int
    rate: float
    their_misses: int | None = None
    their_rate: float | None = None


def speeds(trace: Trace, policies: Sequence[str], sizes: Sequence[str] = ()) -> Iterator[Speed]:
    with tempfile.TemporaryDirectory() as folder:
        write_for_peer(trace.requests, path := Path(folder) / "trace.oracleGeneral")
        for run, policy in product(plan(trace, parse_sizes(sizes, trace, None)), policies):
            figures = timed(lambda run=run, policy=policy: simulate(run, policy).misses, len(run.requests))
            if policy in PEERS and run.shape.sets == 1:
                figures += timed(partial(peer_misses, policy, path, run), len(run.requests))
            yield Speed(run, policy, *figures)


def short_name(run: Run) -> str:
    return Path(run.name).name.split(".")[0]


def rows(places: Places) -> Iterator[Row]:
    folder = places.find("caches/flows/*.xz")[0].parent
    for run in flow_runs(folder):
        lru, ours, s3fifo = (simulate(run, policy).misses for policy in ("lru", "default", "s3fifo"))
        theirs, name = min((lru, "LRU"), (s3fifo, "S3-FIFO"))
        yield Row("cache: misses", "Python", f"UNI1 {run.name}", ours, "misses", name, theirs)
    trace = read_trace(places.find("caches/general/*OLTP*")[0])
    for run, policy, _, rate, _, theirs in speeds(trace, ["default", *PEERS], ["10%"]):
        given, name = f"{short_name(run)}, {run.size:,} entries", "libcachesim" if theirs else ""
        yield Row(f"cache: simulate {policy}", "Python", given, rate, "M requests/s", name, theirs, more_is_better=True)


@benchmark.command()
def speed(traces: list[Path], policies: Annotated[list[str] | None, typer.Option("--policy")] = None) -> None:
    """Misses and speed beside libcachesim's, with the trace in memory, at 1% and 10% of the keys."""
    lines = []
    for trace in map(read_trace, traces):
        for run, policy, misses, rate, their_misses, theirs in speeds(trace, policies or [*PEERS, "default"]):
            compared = [their_misses, f"{theirs:.2f}", f"{rate / theirs:.1f}"] if theirs else ["", "", ""]
            lines.append([short_name(run), run.size, policy, misses, f"{rate:.2f}", *compared])
    print_table(["trace", "size", "policy", "misses", "M/s", "libcachesim's misses", "its M/s", "times"], lines)


@benchmark.command()
def live(trace: Path, seconds: float = 10, size: int = FLOW_TABLE_SIZE) -> None:
    """Replays the last seconds of a packet trace through real Open vSwitch, as the `cache` scene does its own."""
    from mininet_scripts.scenes import cache as scene
    from mininet_scripts.testbed import Testbed
    from topologies.catalogue import load_topology

    packets = read_trace(trace).requests
    packets = packets[packets["time"] >= packets["time"][-1] - seconds]

    def measure(folder: Path) -> Iterator[list[object]]:
        testbed = Testbed(load_topology("leafspine:1,2"), folder, 200_000_000, apps=scene.APPS)
        testbed.configure(elephants={"steer": False})
        yield ["never full", *scene.play_round(testbed, packets, "lru", 2**14)]
        for policy in scene.POLICIES:
            yield [policy, *scene.play_round(testbed, packets, policy, size)]

    print_table(["policy", *scene.Round._fields], sandboxed(measure))


if __name__ == "__main__":
    benchmark()

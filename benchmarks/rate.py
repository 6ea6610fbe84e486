"""Rate control: the simulator's speed, the policies on real radio traces, and a live link beside its simulation."""

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from itertools import permutations, product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer

from benchmarks.table import Places, Row, T, cpu_seconds, sandboxed
from controller_apps.rate_control.environment import STEPS, AuroraEnv, Episodes
from controller_apps.rate_control.links import Capacity, Link, paper_link
from controller_apps.rate_control.shares import jain_index
from controller_apps.rate_control.simulate import Case, Sender, simulate
from controller_apps.rate_control.traces import read_trace
from flowhelm.core.output import note, print_table
from flowhelm.learning.sweeps import sweep
from mininet_scripts.system import wait_until
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.bottleneck import BUFFER_SECONDS, RTT, Bottleneck
from mininet_scripts.traffic.streams import new_port
from topologies.catalogue import load_topology

CAPACITY = 20_000_000
FRAMES_PER_SECOND = CAPACITY / 8 / 1518
SHORT_RTT = 0.0003
WARM_UP_SECONDS = 2
ON_CUBIC = "default on cubic"  # As a plain user of a stock kernel runs it.

benchmark = typer.Typer(help=__doc__, add_completion=False)


class Trial(NamedTuple):
    policies: tuple[str, ...]
    hints: bool = False
    loss: float = 0
    rtt: float = RTT

    @property
    def name(self) -> str:
        notes = ["hints"] * self.hints + [f"{self.loss:.0%} loss"] * bool(self.loss) + ["RTT < 1 ms"] * (self.rtt < RTT)
        return ", ".join([" + ".join(self.policies), *notes])


# Those with hints come first, before any traffic that the controller would make room for.
TRIALS = [
    Trial(("default",), hints=True),
    Trial((ON_CUBIC,), hints=True),
    Trial(("default",) * 3, hints=True),
    Trial(("default", "cubic"), hints=True),
    Trial(("cubic", "default"), hints=True),
    *(Trial(pair, hints=True) for pair in permutations((ON_CUBIC, "cubic"))),
    *(Trial((name,)) for name in ("default", ON_CUBIC, "aurora", "vivace", "bbr", "cubic")),
    Trial(("default",) * 3),
    Trial(("default", "cubic")),
    Trial(("cubic", "default")),
    *(Trial(pair) for pair in permutations((ON_CUBIC, "cubic"))),
    *(Trial((name,), loss=0.01) for name in ("default", ON_CUBIC, "aurora", "bbr", "cubic")),
    *(Trial((name,), rtt=SHORT_RTT) for name in ("default", "aurora", "bbr")),
]


def rows(places: Places) -> Iterator[Row]:
    for way, steps in _steps_a_second().items():
        yield Row("rate: train in the simulator", "Python", way, steps, "steps/s")
    files = places.find("links/mahimahi/*.xz")
    ours, theirs = np.median(_on_traces(files, ["default", "cubic"]), axis=0).tolist()
    given = f"{len(files)} cellular traces, median"
    yield Row("rate: utilisation", "Python", given, 100 * ours[0], "%", "Cubic", 100 * theirs[0], more_is_better=True)
    yield Row("rate: p95 queue", "Python", given, 1000 * ours[1], "ms", "Cubic", 1000 * theirs[1])


def live_rows(_places: Places) -> Iterator[Row]:
    trials = [Trial(("default",), hints=True), *(Trial((name,)) for name in ("default", "bbr", "cubic"))]
    hinted, alone, bbr, cubic = _on_testbed(lambda testbed: (_play(testbed, trial, 4)[0] for trial in trials))
    for given, ours, name, theirs in [
        ("20 Mbit/s, hints", hinted, "BBR", bbr),
        ("20 Mbit/s", alone, "BBR", bbr),
        ("20 Mbit/s", alone, "Cubic", cubic),
    ]:
        yield Row(
            "rate: goodput", "sockets", given, ours.goodputs[0] / 1e6, "Mbit/s", name, theirs.goodputs[0] / 1e6, True
        )
        yield Row("rate: p95 queue", "sockets", given, 1000 * ours.p95_queue, "ms", name, 1000 * theirs.p95_queue)


@benchmark.command()
def speed() -> None:
    """Steps a CPU-second on the paper's links, resets included: the median of five runs."""
    print_table(["simulator", "steps a second"], ([way, f"{steps:,.0f}"] for way, steps in _steps_a_second().items()))


def _steps_a_second() -> dict[str, float]:
    random, single, batch = np.random.default_rng(0), AuroraEnv(), Episodes(100)
    single.reset(seed=0)

    def through_gymnasium() -> None:
        for _ in batch.links:
            single.reset()
            for _ in range(STEPS):
                single.step(one_still)

    def at_once() -> None:
        for index in range(len(batch.links)):
            batch.reset(index, paper_link(random), random)
        for _ in range(STEPS):
            batch.step(still)

    still, one_still = np.zeros(len(batch.links), np.float32), np.zeros(1, np.float32)
    ways = {"one environment": through_gymnasium, "100 in one call": at_once}
    return {way: len(batch.links) * STEPS / cpu_seconds(run, runs=5) for way, run in ways.items()}


@benchmark.command()
def traces(files: Annotated[list[Path], typer.Argument(help="Mahimahi traces.")]) -> None:
    """Each trace once, with an RTT of 40 ms and a queue of 200 packets."""
    figures = _on_traces(files, names := ("default", "aurora", "vivace", "cubic"))
    lines = [*zip((file.name for file in files), figures, strict=True), ("median", np.median(figures, axis=0))]
    print_table(
        ["trace", *names], ([label, *(f"{used:.1%}, {p95 * 1000:.0f} ms" for used, p95 in row)] for label, row in lines)
    )


def _on_traces(files: Sequence[Path], names: Sequence[str]) -> np.ndarray:
    """The utilisation and the p95 queue, by file and policy."""
    links = [Link(read_trace(file), 0.04, 200) for file in files]
    cases = [Case(link, link.capacity.period, [Sender(name)]) for link in links for name in names]
    return np.reshape([outcome[:2] for outcome in sweep(simulate, cases, "simulating")], (len(files), len(names), 2))


@benchmark.command()
def live(
    seconds: Annotated[float, typer.Option(min=1, max=60, help="Of each trial, after its warm-up.")] = 10,
    only: Annotated[str, typer.Option(help="Run just the trials whose names contain this.")] = "",
) -> None:
    """Real TCP through Open vSwitch at 20 Mbit/s, with an RTT of 30 ms and a 300 KB buffer. Needs root."""
    header = ["trial", "Mbit/s", "p95 queue, ms", "Jain", "simulated: Mbit/s", "p95 queue, ms"]
    print_table(header, _on_testbed(lambda testbed: _trial_rows(testbed, seconds, only)))


@benchmark.command()
def commands(seconds: Annotated[int, typer.Option(min=3, max=60, help="Of each transfer.")] = 6) -> None:
    """`send` and `proxy` with the default policy, on the same link. Goodput includes the start. Needs root."""
    header = ["command", "RTT", "hints", "Mbit/s", "p95 queue, ms"]
    print_table(header, _on_testbed(lambda testbed: _command_rows(testbed, seconds)))


def _on_testbed(measure: Callable[[Testbed], Iterator[T]]) -> list[T]:
    topology, apps = load_topology("leafspine:1,2"), ["controller_apps.rate_control"]
    return sandboxed(lambda folder: measure(Testbed(topology, folder, CAPACITY, apps=apps)))


def _command_rows(testbed: Testbed, seconds: int) -> Iterator[list[str]]:
    ways = "send", "send --udp", "proxy, iperf3", "proxy, iperf3 -P 100"
    for hints, is_delayed, way in product(("--hints", "--no-hints"), (True, False), ways):
        if way.endswith("100") and not is_delayed:
            continue
        note(f"{way} {hints}")
        path = Bottleneck(testbed)
        with path.probes, path.delayed() if is_delayed else nullcontext(), ExitStack() as stack:
            goodput = _transfer(path, way, hints, seconds, stack)
            p95 = path.p95_queue(time.time() - seconds + WARM_UP_SECONDS, time.time())
        rtt = "30 ms" if is_delayed else "< 1 ms"
        yield [way, rtt, "yes" if hints == "--hints" else "no", _megabits([goodput]), f"{p95 * 1000:.1f}"]


def _transfer(path: Bottleneck, way: str, hints: str, seconds: int, stack: ExitStack) -> float:
    (source, destination), port = path.hosts, new_port()
    rate, target = f"{sys.executable} -P -m flowhelm.cli rate", f"{destination.IP()}:{port}"

    def start(host: Any, command: str) -> "subprocess.Popen[bytes]":
        words = ["ip", "netns", "exec", host.name, *command.split()]
        process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL))
        stack.callback(process.kill)
        return process

    if way.startswith("send"):
        start(destination, f"{rate} receive {port} {way.removeprefix('send')}")
        return json.load(start(source, f"{rate} {way} {target} --duration {seconds}s {hints} --json").stdout)["goodput"]
    start(destination, f"iperf3 --server --port {port} --interval 0")
    start(source, f"{rate} proxy {port} {target} {hints}")
    wait_until(lambda: f":{port} " in source.cmd("ss -Hltn"), 20, 0.1)
    client = start(source, f"{way.removeprefix('proxy, ')} --client 127.0.0.1 --port {port} --time {seconds} --json")
    return json.load(client.stdout)["end"]["sum_received"]["bits_per_second"]


def _play(testbed: Testbed, trial: Trial, seconds: float) -> tuple[Any, float]:
    """With the link's best goodput. Senders start a second apart, so the last one's warm-up ends 2 s after it comes."""
    note(trial.name)
    path = Bottleneck(testbed)
    with (
        path.probes,
        path.delayed() if trial.rtt == RTT else nullcontext(),
        path.lossy(trial.loss) if trial.loss else nullcontext(),
    ):
        found = path.measure(*trial.policies, seconds=seconds, warm_up=WARM_UP_SECONDS, hints=trial.hints, gap=1)
    return found, path.best_goodput


def _trial_rows(testbed: Testbed, seconds: float, only: str) -> Iterator[list[str]]:
    for trial in (trial for trial in TRIALS if only in trial.name):
        found, best_goodput = _play(testbed, trial, seconds)
        row = [
            trial.name,
            _megabits(found.goodputs),
            f"{found.p95_queue * 1000:.1f}",
            f"{jain_index(found.goodputs):.3f}",
        ]
        yield row + (["", ""] if {"bbr", ON_CUBIC} & {*trial.policies} else _simulated(trial, seconds, best_goodput))


def _simulated(trial: Trial, seconds: float, best_goodput: float) -> list[str]:
    """As the probes do, it takes the delay over time and after the warm-up. On a short path TCP sends in bursts."""
    queue, burst = round(FRAMES_PER_SECOND * BUFFER_SECONDS), 2 if trial.rtt == RTT else 45
    link = Link(Capacity.in_steps([FRAMES_PER_SECOND]), trial.rtt, queue, trial.loss, jitter=0.001, burst=burst)
    senders = [Sender(name, start) for start, name in enumerate(trial.policies)]
    span = senders[-1].starts + WARM_UP_SECONDS + np.array([0, seconds])
    outcome = simulate(Case(link, span[1], senders, has_controller=trial.hints))
    times, _, rtts = outcome.histories[0].T
    delays = np.interp(np.arange(*span, 0.01), times, rtts) - link.rtt - link.jitter / 2
    goodputs = outcome.delivery(span)[:, 0] / FRAMES_PER_SECOND * best_goodput
    return [_megabits(goodputs.tolist()), f"{np.percentile(delays, 95) * 1000:.1f}"]


def _megabits(rates: list[float]) -> str:
    return " + ".join(f"{rate / 1e6:.1f}" for rate in rates)


if __name__ == "__main__":
    benchmark()

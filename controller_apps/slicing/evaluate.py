"""Measures policies on the same requests, over loads and seeds: the paper's profit, utilisation and acceptance."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, partial
from itertools import product
from typing import NamedTuple

from controller_apps.slicing.admission import Admission
from controller_apps.slicing.compiling import run_kernel
from controller_apps.slicing.demand import TYPES
from controller_apps.slicing.policies import make_policy
from controller_apps.slicing.scenarios import Workload
from controller_apps.slicing.settings import Settings
from controller_apps.slicing.setups import Setup
from controller_apps.slicing.simulate import Simulation, Tally
from flowhelm.core.documents import validate
from flowhelm.core.errors import InputError
from flowhelm.core.progress import progress
from flowhelm.learning.decisions import OfflineDecisions
from flowhelm.learning.intervals import Interval, interval
from flowhelm.learning.sweeps import sweep

REASONS = ("no capacity", "delay bound", "price", "no path")
_BOUND = ""  # In place of a policy's name.
_last_workload = lru_cache(1)(Setup.workload)

Figures = dict[str, float]  # Those of one type are named like `embb.profit`.


class Trial(NamedTuple):
    setup: Setup
    policies: Sequence[str]
    floors: dict[str, float]
    quotas: bool = True

    @classmethod
    def of(cls, setup: Setup, policies: Sequence[str], floors: Iterable[str], quotas: bool) -> "Trial":
        """Each floor is `TYPE=SHARE`."""
        shares = {}
        for floor in floors:
            kind, _, share = floor.lower().partition("=")
            if kind.strip() not in TYPES or not share:
                raise InputError(f"--floor {floor}: expected embb, urllc or mmtc and a share, as in mmtc=30%")
            shares[f"floor_{kind.strip()}"] = share
        for name in policies:
            make_policy(name)
        return cls(setup, policies, validate(Settings, shares, "--floor").floors, quotas)


class Result(NamedTuple):
    policy: str
    rate: float | None
    seeds: int
    figures: dict[str, Interval]


def compare(
    trial: Trial, rates: Sequence[float | None], seeds: Sequence[int], jobs: int | None, scheduler: str | None = None
) -> list[Result]:
    if not scheduler:
        run_kernel.compile_now()  # Once, and not in each worker.
    cases = list(product(rates, seeds, [_BOUND, *dict.fromkeys(trial.policies)]))
    runs = dict(zip(cases, sweep(partial(_run, trial), cases, "Simulating", jobs, scheduler), strict=True))

    def figures_of(rate: float | None, seed: int, name: str) -> Figures:
        figures, bound = runs[rate, seed, name], runs[rate, seed, _BOUND]["profit"]
        return figures | {"bound": bound, "share_of_bound": figures["profit"] / bound if bound else 1.0}

    return [
        Result(name, rate, len(seeds), _summarise([figures_of(rate, seed, name) for seed in seeds]))
        for rate, name in product(rates, trial.policies)
    ]


def measure(workload: Workload, admission: Admission) -> Figures:
    """Profit is for each second, and utilisation is the paper's equation 10."""
    simulation = Simulation(workload, admission)
    with progress(admission.name, len(workload.windows), "windows") as bar:
        for time, demands in workload.windows:
            simulation.expire(time)
            simulation.decide(time, demands)
            bar.update()
    span, graph = workload.end - workload.start, simulation.substrate.graph

    def figures_of(tallies: Sequence[Tally]) -> Figures:
        cpu = sum(tally.cpu for tally in tallies) / (graph.cpu.sum().item() or 1)
        bandwidth = sum(tally.bandwidth for tally in tallies) / (graph.capacity.sum().item() or 1)
        figures = {"profit": sum(tally.profit for tally in tallies) / span, "utilisation": (cpu + bandwidth) / 2 / span}
        if requests := sum(tally.requests for tally in tallies):
            figures["acceptance"] = sum(tally.admitted for tally in tallies) / requests
        return figures

    figures = figures_of(list(simulation.tallies.values()))
    for kind, tally in simulation.tallies.items():
        figures |= {f"{kind}.{name}": value for name, value in figures_of([tally]).items()}
    requests = sum(tally.requests for tally in simulation.tallies.values())
    figures |= {f"refused.{reason}": simulation.refusals[reason] / requests for reason in REASONS}
    figures["embed_ms"] = 1000 * admission.embedding_seconds / sum(len(demands) for _, demands in workload.windows)
    figures["fallbacks"] = admission.decisions.fallbacks.total()
    return figures


def _run(trial: Trial, case: tuple[float | None, int, str]) -> Figures:
    rate, seed, name = case
    workload = _last_workload(trial.setup, rate, seed, "test")
    if name == _BOUND:
        from controller_apps.slicing.bound import hindsight_bound  # The other processes are spared scipy.

        return {"profit": hindsight_bound(workload) / (workload.end - workload.start)}
    return measure(workload, Admission(name, make_policy(name, trial.quotas), trial.floors, OfflineDecisions()))


def _summarise(runs: Sequence[Figures]) -> dict[str, Interval]:
    """A short run may have no request of some type."""
    names = dict.fromkeys(name for run in runs for name in run)
    return {name: interval([run[name] for run in runs if name in run]) for name in names}

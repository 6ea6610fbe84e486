"""The paper's experiments: its reward, its sweeps of one property of the link at a time, and its ablations."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from controller_apps.rate_control import aurora, default
from controller_apps.rate_control.environment import STEPS, Episodes
from controller_apps.rate_control.links import MEGABIT, Capacity, Link, paper_link
from controller_apps.rate_control.packets import Array
from controller_apps.rate_control.policies import MODELS, load_model
from controller_apps.rate_control.simulate import Case, Sender, simulate
from flowhelm.core.errors import InputError
from flowhelm.learning.intervals import Interval, interval
from flowhelm.learning.seeding import stream
from flowhelm.learning.sweeps import sweep

Row = dict[str, Any]
Actor = Callable[[Episodes, Array], Array]  # Its second argument, the links' capacities, is for the oracle alone.

_USUAL_LINK = Link(Capacity.in_steps([30 * MEGABIT]), rtt=0.06, queue=1000)
_EPISODES_AT_ONCE = 250


class _Sweep(NamedTuple):
    label: str
    values: Sequence[float]
    link: Callable[[float], Link]


_SWEEPS = {
    "bandwidth": _Sweep(
        "Bandwidth, Mbit/s",
        (1, 2, 4, 8, 16, 32, 64, 128),
        lambda megabits: replace(_USUAL_LINK, capacity=Capacity.in_steps([megabits * MEGABIT])),
    ),
    "latency": _Sweep(
        "One-way delay, ms", (1, 4, 16, 64, 128, 256, 512), lambda ms: replace(_USUAL_LINK, rtt=ms / 500)
    ),
    "queue": _Sweep(
        "Queue, packets", (1, 3, 10, 100, 1000, 10_000), lambda size: replace(_USUAL_LINK, queue=int(size))
    ),
    "loss": _Sweep("Random loss, %", (0, 0.5, 1, 2, 4, 6, 8), lambda percent: replace(_USUAL_LINK, loss=percent / 100)),
}
_ABLATIONS = [(history, 0.99) for history in (1, 2, 3, 5, 10)] + [(aurora.HISTORY, discount) for discount in (0, 0.5)]

BASELINES: dict[str, Actor] = {
    "constant": lambda episodes, _: np.zeros(len(episodes.rates)),
    "heuristic": lambda episodes, _: np.where((episodes.observations[:, -2:] < 1.1).all(axis=1), 1, -1),
    "oracle": lambda episodes, capacities: np.clip(40 * np.log(capacities / episodes.rates), -10, 10),
}


def load_actor(path: Path | None) -> tuple[Actor, int]:
    """With the length of its history."""
    model = load_model(path or MODELS / "aurora.onnx")
    if model.card.features == default.FEATURES:
        raise InputError(f"{path}: a model for default, and only aurora's take part in this task")
    return lambda episodes, _: model(episodes.observations)[0], len(model.card.features) // len(aurora.STATISTICS)


def mean_reward(actor: Actor, history: int, count: int, seed: int) -> Interval:
    """Over episodes on the paper's links, which are the same for every actor."""
    random, totals = stream(seed, "test", "aurora"), list[float]()
    while len(totals) < count:
        links = [paper_link(random) for _ in range(min(count - len(totals), _EPISODES_AT_ONCE))]
        episodes, capacities = Episodes(len(links), history), np.array([link.capacity.mean for link in links])
        for index, link in enumerate(links):
            episodes.reset(index, link, random)
        total = np.zeros(len(links))
        for _ in range(STEPS):
            episodes.step(actor(episodes, capacities).astype(np.float32).ravel())
            total += episodes.rewards
        totals += total.tolist()
    return interval(totals)


def sweep_links(
    policies: Sequence[str], seconds: float, seeds: range, jobs: int | None, scheduler: str | None
) -> Iterator[Row]:
    points = [(name, value, policy) for name, of in _SWEEPS.items() for value in of.values for policy in policies]
    cases = [
        Case(_SWEEPS[name].link(value), seconds, [Sender(policy)], seed)
        for (name, value, policy), seed in product(points, seeds)
    ]
    figures = np.reshape(sweep(_figures, cases, "simulating", jobs, scheduler), (len(points), len(seeds), 3))
    for (name, value, policy), runs in zip(points, figures, strict=True):
        row: Row = {"sweep": name, "value": value, "policy": policy}
        for key, values in zip(("utilisation", "p95_queue_ms", "loss"), runs.T.tolist(), strict=True):
            row[key], row[f"{key}_margin"] = interval(values)
        yield row


def plot_sweeps(rows: Sequence[Row], path: Path) -> None:
    from flowhelm.learning.plots import draw_curves, panels

    measures = {"utilisation": "Utilisation", "p95_queue_ms": "Queueing delay, p95, ms"}
    with panels(path, len(measures), len(_SWEEPS)) as grid:
        for axes, ((key, y_label), (name, of)) in zip(grid, product(measures.items(), _SWEEPS.items()), strict=True):
            curves: dict[str, list[Interval]] = {}
            for row in rows:
                if row["sweep"] == name:
                    curves.setdefault(row["policy"], []).append(Interval(row[key], row[f"{key}_margin"]))
            draw_curves(axes, of.values, curves, of.label, y_label, log_x=of.values[0] > 0)
            if key != "utilisation":
                axes.set_yscale("symlog", linthresh=1)
                axes.yaxis.set_major_formatter("{x:g}")
            axes.set_ylim(0, 1.05 * max(point.mean for curve in curves.values() for point in curve))


def ablate(steps: int, episodes: int, seed: int, jobs: int | None, scheduler: str | None) -> Iterator[Row]:
    cases = [(steps, history, discount, episodes, seed) for history, discount in _ABLATIONS]
    for (history, discount), reward in zip(
        _ABLATIONS, sweep(_train_and_score, cases, "training", jobs, scheduler), strict=True
    ):
        yield {"history": history, "discount": discount, "reward": reward.mean, "reward_margin": reward.margin}


def plot_ablations(rows: Sequence[Row], path: Path) -> None:
    from flowhelm.learning.plots import draw_curves, panels

    with panels(path, 1, 2) as grid:
        for axes, varied, fixed, usual in zip(
            grid, ("history", "discount"), ("discount", "history"), (0.99, aurora.HISTORY), strict=True
        ):
            chosen = sorted((row for row in rows if row[fixed] == usual), key=lambda row: row[varied])
            curve = [Interval(row["reward"], row["reward_margin"]) for row in chosen]
            draw_curves(axes, [row[varied] for row in chosen], {"aurora": curve}, varied.capitalize(), "Mean reward")


def _figures(case: Case) -> tuple[float, float, float]:
    outcome = simulate(case)
    return outcome.utilisation, 1000 * outcome.p95_queue, outcome.loss


def _train_and_score(case: tuple[int, int, float, int, int]) -> Interval:
    from controller_apps.rate_control import ppo

    steps, history, discount, episodes, seed = case
    network = ppo.optimise(steps, history, discount, seed, lambda _: None)
    return mean_reward(lambda now, _: ppo.act(network, now.observations), history, episodes, seed)

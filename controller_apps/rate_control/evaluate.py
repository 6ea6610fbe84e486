"""The paper's experiments: its reward, its sweeps of one property of the link at a time, and its ablations."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from controller_apps.rate_control import aurora, default
from controller_apps.rate_control.environment import STEPS, Episodes
from controller_apps.rate_control.links import MEGABIT, Capacity, Link, paper_link
from controller_apps.rate_control.packets import Array
from controller_apps.rate_control.policies import MODELS, load_model
from controller_apps.rate_control.simulate import Case, Sender, check_policies, simulate
from flowhelm.core.errors import InputError
from flowhelm.learning.intervals import Interval, interval
from flowhelm.learning.reports import Row, with_margins
from flowhelm.learning.seeding import Split, stream
from flowhelm.learning.sweeps import sweep

Actor = Callable[[Episodes, Array], Array]  # Its second argument, the links' capacities, is for the oracle alone.

_USUAL_LINK = Link(Capacity.in_steps([30 * MEGABIT]), rtt=0.06, queue=1000)
_EPISODES_AT_ONCE = 250


class _Sweep(NamedTuple):
    label: str
    values: Sequence[float]
    link: Callable[[float], Link]


SWEEPS = {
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


def mean_reward(actor: Actor, history: int, count: int, seed: int, split: Split = "test") -> Interval:
    """Over episodes on the paper's links, which are the same for every actor."""
    random, totals = stream(seed, split, "aurora"), list[float]()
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


def compare_rewards(model: Path | None, episodes: int, seed: int, jobs: int | None, scheduler: str | None) -> list[Row]:
    baselines = [None, *BASELINES]
    rewards = sweep(partial(_reward, model, episodes, seed), baselines, "Scoring", jobs, scheduler)
    return [
        {"policy": name or str(model or "aurora")} | with_margins(reward=reward)
        for name, reward in zip(baselines, rewards, strict=True)
    ]


def sweep_links(
    policies: Sequence[str], seconds: float, seeds: range, jobs: int | None, scheduler: str | None
) -> list[Row]:
    check_policies(policies)
    points = [(name, value, policy) for name, of in SWEEPS.items() for value in of.values for policy in policies]
    cases = [
        Case(SWEEPS[name].link(value), seconds, [Sender(policy)], seed)
        for (name, value, policy), seed in product(points, seeds)
    ]
    figures = np.reshape(sweep(_figures, cases, "Simulating", jobs, scheduler), (len(points), len(seeds), 3))
    return [
        {"sweep": name, "value": value, "policy": policy}
        | with_margins(utilisation=interval(used), p95_queue_ms=interval(delay), loss=interval(loss))
        for (name, value, policy), (used, delay, loss) in zip(points, figures.swapaxes(1, 2).tolist(), strict=True)
    ]


def ablate(steps: int, episodes: int, seed: int, jobs: int | None, scheduler: str | None) -> list[Row]:
    rewards = sweep(partial(_train_and_score, steps, episodes, seed), _ABLATIONS, "Training", jobs, scheduler)
    return [
        {"history": history, "discount": discount} | with_margins(reward=reward)
        for (history, discount), reward in zip(_ABLATIONS, rewards, strict=True)
    ]


def _reward(model: Path | None, episodes: int, seed: int, baseline: str | None) -> Interval:
    network, history = load_actor(model)
    return mean_reward(BASELINES[baseline] if baseline else network, history, episodes, seed)


def _figures(case: Case) -> tuple[float, float, float]:
    outcome = simulate(case)
    return outcome.utilisation, 1000 * outcome.p95_queue, outcome.loss


def _train_and_score(steps: int, episodes: int, seed: int, ablation: tuple[int, float]) -> Interval:
    from controller_apps.rate_control import ppo

    history, discount = ablation
    network = ppo.optimise(steps, history, discount, seed, lambda _: None)
    return mean_reward(lambda now, _: ppo.act(network, now.observations), history, episodes, seed)

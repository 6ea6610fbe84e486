"""Trains `aurora` or `default`, and writes the model with its card."""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from controller_apps.rate_control import aurora, default
from controller_apps.rate_control.evaluate import load_actor, mean_reward
from controller_apps.rate_control.links import Capacity
from controller_apps.rate_control.policies import KIND, load_model
from flowhelm.core.progress import progress
from flowhelm.learning.export import save_network, seed_torch
from flowhelm.learning.seeding import stream
from flowhelm.learning.training import Attempt

_NAMES = "features", "action"
_TUNING_EPISODES, _TUNING_RADIOS = 1000, 100


class AuroraCourse(NamedTuple):
    steps: int
    history: int
    discount: float

    def fit(self, attempt: Attempt) -> None:
        from controller_apps.rate_control import ppo

        with progress("Training", self.steps) as bar:
            network = ppo.optimise(*self, attempt.seed, lambda more: bar.update(min(more, self.steps - bar.n)))
        features, data = aurora.feature_names(self.history), "Simulated links from the ranges of Jay et al., ICML 2019."
        save_network(network, _NAMES, attempt, kind=KIND, features=features, scaling=ppo.SCALING, data=data)

    def judge(self, model: Path) -> float:
        return mean_reward(*load_actor(model), _TUNING_EPISODES, 0, "tune").mean


class DefaultCourse(NamedTuple):
    generations: int
    traces: list[Capacity]

    def fit(self, attempt: Attempt) -> None:
        from controller_apps.rate_control import evolution

        seed_torch(attempt.seed)
        with progress("Training", self.generations, "generations") as bar:
            weights = evolution.evolve(self.generations, self.traces, attempt.seed, lambda _: bar.update())
        save_network(
            evolution.Network(weights),
            _NAMES,
            attempt,
            kind=KIND,
            features=default.FEATURES,
            scaling="Ratios and their logarithms, which `default.features` computes outside the graph.",
            data="Simulated wired and radio links, and "
            + ("the command's traces." if self.traces else "no real trace."),
        )

    def judge(self, model: Path) -> float:
        from controller_apps.rate_control import evolution, trials

        random, weights = stream(0, "tune", "default"), evolution.weights_of(load_model(model))[None]
        radios = trials.radio_links(random, _TUNING_RADIOS, self.traces)
        scenarios = (trials.draw_scenario(random, radios) for _ in range(_TUNING_EPISODES))
        return fmean(trials.score(scenario, weights, random)[0] for scenario in scenarios)

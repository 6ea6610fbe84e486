"""Trains `aurora` or `default`, and writes the model with its card."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import torch

from controller_apps.rate_control import aurora, default
from controller_apps.rate_control.policies import KIND
from controller_apps.rate_control.traces import read_trace
from flowhelm.core.progress import progress
from flowhelm.learning.export import save_model, seed_torch, to_onnx
from flowhelm.learning.models import Card


def train_aurora(out: Path, steps: int, history: int, discount: float, seed: int) -> None:
    from controller_apps.rate_control import ppo

    with progress("training aurora", steps) as bar:
        network = ppo.optimise(steps, history, discount, seed, lambda more: bar.update(min(more, steps - bar.n)))
    card = Card(
        kind=KIND,
        features=tuple(aurora.feature_names(history)),
        scaling=ppo.SCALING,
        command=f"flowhelm rate train aurora --steps {steps} --history {history} --discount {discount} --seed {seed}",
        seed=seed,
        data="Simulated links from the ranges of Jay et al., ICML 2019.",
    )
    _save(network, card, out)


def train_default(out: Path, generations: int, traces: Sequence[Path], seed: int) -> None:
    from controller_apps.rate_control import evolution

    capacities = [read_trace(path) for path in traces]
    seed_torch(seed)
    with progress("training default", generations, "generations") as bar:
        weights = evolution.evolve(generations, capacities, seed, lambda _: bar.update())
    options = "".join(f" --trace {shlex.quote(path.name)}" for path in traces)
    card = Card(
        kind=KIND,
        features=default.FEATURES,
        scaling="Ratios and their logarithms, which `default.features` computes outside the graph.",
        command=f"flowhelm rate train default --generations {generations}{options} --seed {seed}",
        seed=seed,
        data="Simulated wired and radio links" + (", and the command's traces." if traces else ", and no real trace."),
    )
    _save(evolution.Network(weights), card, out)


def _save(network: torch.nn.Module, card: Card, out: Path) -> None:
    save_model(to_onnx(network, {"features": torch.zeros(1, len(card.features))}, ["action"]), card, out)

"""Trains the forecasting network in rounds, each on the candidates that the last round's network met as it evicted."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from flowhelm.core.errors import InputError
from switch_models.cache.learned.lanes import LANES, Floats
from switch_models.cache.learned.model import Forecast, from_weights
from switch_models.cache.learned.samples import new_samples, spans_known
from switch_models.cache.learned.spans import SPANS
from switch_models.cache.simulate import Run, play

ROUNDS = 3
_LAYERS = 3
_SAMPLES_PER_GROUP = 600_000
_BATCH = 512
_LEARNING_RATE = 1e-2
_LEAST_SPREAD = 0.5  # Or a feature that is rare in training would be huge where it is not.


class Network(torch.nn.Module):
    """Gives, for each span of age, the logit of the chance that a key is used then if it has not been yet."""

    centre: torch.Tensor
    scale: torch.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.full((LANES,), 2.0))
        self.register_buffer("scale", torch.full((LANES,), 0.35))
        self.layers = torch.nn.ModuleList(torch.nn.Linear(LANES, LANES) for _ in range(_LAYERS))
        torch.nn.init.constant_(self.get_parameter(f"layers.{_LAYERS - 1}.bias"), -3)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        values = (features - self.centre) * self.scale
        for number, layer in enumerate(self.layers):
            values = layer(values.relu() if number else values)
        return values

    def forecast(self, of_packets: bool) -> Forecast:
        return from_weights({name: value.numpy() for name, value in self.state_dict().items()}, of_packets)


class Lessons(NamedTuple):
    inputs: Floats
    spans: NDArray[np.int64]  # The first that is known, that of the key's return, and the first that is not known.


def train_forecast(
    groups: Sequence[Sequence[Run]],
    start: dict[str, Floats] | None,
    steps: int,
    rng: np.random.Generator,
    advance: Callable[[int], object],
) -> Network:
    """Each group of runs has the same weight."""
    network, of_packets = Network(), groups[0][0].shape.of_packets
    if start:
        network.load_state_dict({name: torch.from_numpy(value) for name, value in start.items()})
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser, _LEARNING_RATE / (4 if start else 1), max(steps, 20), pct_start=0.1, cycle_momentum=False
    )
    from_span = (torch.arange(SPANS) >= torch.arange(SPANS + 1)[:, None]).float()
    for number, batches in enumerate(np.array_split(range(steps), ROUNDS)):
        lessons = _gather(groups, network.forecast(of_packets), rng)
        inputs, spans = map(torch.from_numpy, lessons)
        if not number and not start:
            network.centre[:], network.scale[:] = inputs.mean(0), 1 / inputs.std(0, correction=0).clamp(_LEAST_SPREAD)
        for _ in batches:
            chosen = torch.from_numpy(rng.integers(len(inputs), size=_BATCH))
            first, returned, unknown = from_span[spans[chosen].T]
            logits = network(inputs[chosen])
            optimiser.zero_grad()
            # The gradient of the cross-entropy, over the spans in which the key was watched.
            logits.backward((logits.detach().sigmoid() - returned) * (first - unknown) / _BATCH)
            optimiser.step()
            schedule.step()
            advance(1)
    return network


def _gather(groups: Sequence[Sequence[Run]], forecast: Forecast, rng: np.random.Generator) -> Lessons:
    parts = [_collect(run, forecast, _SAMPLES_PER_GROUP // len(runs), rng) for runs in groups for run in runs]
    lessons = Lessons(np.concatenate([part.inputs for part in parts]), np.concatenate([part.spans for part in parts]))
    if not len(lessons.inputs):
        raise InputError("too few evictions to learn from: give a longer trace or a smaller --size")
    return lessons


def _collect(run: Run, forecast: Forecast, most: int, rng: np.random.Generator) -> Lessons:
    samples = new_samples(min(len(run.requests), 2**20), run.shape.seed)
    table, outcomes = play(run, partial(forecast, samples=samples))
    for _ in outcomes:
        pass
    fates = samples.fates[: samples.kept[0]]
    unknown = spans_known(fates, table.policy.model.policy.clocks)  # type: ignore[attr-defined]
    chosen = rng.permutation(np.flatnonzero(unknown > fates["first"]))[:most]
    return Lessons(samples.inputs[chosen], np.column_stack([fates["first"], fates["last"], unknown])[chosen])

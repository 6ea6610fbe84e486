"""Trains `default` by evolution strategies (Salimans et al., 2017).

What counts, a delay's percentile and the fairness among flows, belongs to whole episodes and not to steps, and
the guards are part of each episode. Evolution strategies need nothing more than its score.
"""

import math
from collections.abc import Callable

import numpy as np
import torch

from controller_apps.rate_control.default import FEATURES
from controller_apps.rate_control.links import Capacity
from controller_apps.rate_control.packets import Array
from controller_apps.rate_control.trials import HIDDEN, INPUTS, OUTPUTS, draw_scenario, radio_links, score
from flowhelm.learning.models import Model
from flowhelm.learning.seeding import stream

PAIRS = 256
_NOISE = 0.02
_LEARNING_RATE = 0.006
_TYPICAL_DIFFERENCE = 0.1
# The search starts from a plain rule: follow the delivery rate, add a little, and hold back while there is a queue.
_FIRST_CHANGE = {"queue_by_rate": -0.2, "delivery_over_rate": 0.15, "queue_growth": -0.15, "loss": -0.1}
_FIRST_BOOST = {"queue_in_rtts": -0.15, "in_flight_over_rate": -0.1}
_FIRST_BIASES = 0.2, 0.05


def evolve(generations: int, traces: list[Capacity], seed: int, on_generation: Callable[[Array], object]) -> Array:
    random = stream(seed, "train", "default")
    radios = radio_links(random, min(4 * generations, 600), traces)
    weights = torch.from_numpy(first_weights(random))
    optimiser = torch.optim.Adam([weights], maximize=True, weight_decay=1e-3)
    for generation in range(generations):
        nudges = random.standard_normal((PAIRS, *weights.shape), np.float32)
        differences = np.zeros(PAIRS, np.float32)
        for pair, nudge in enumerate(nudges):
            candidates = weights.numpy() + _NOISE * np.stack([nudge, -nudge])
            better, worse = score(draw_scenario(random, radios), candidates, random)
            differences[pair] = math.tanh((better - worse) / _TYPICAL_DIFFERENCE)  # So that no episode rules.
        weights.grad = torch.from_numpy((nudges * differences[:, None, None]).mean(axis=0))
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1.03 - generation / generations)
        optimiser.step()
        on_generation(weights.numpy())
    return weights.numpy()


def first_weights(random: np.random.Generator) -> Array:
    weights = np.zeros((INPUTS + 1 + OUTPUTS, HIDDEN + OUTPUTS), np.float32)
    weights[: INPUTS + 1, :HIDDEN] = random.normal(0, 0.4, (INPUTS + 1, HIDDEN))
    for column, rule in enumerate((_FIRST_CHANGE, _FIRST_BOOST), HIDDEN):
        weights[:INPUTS, column] = [rule.get(name, 0) for name in FEATURES]
    weights[INPUTS, HIDDEN:] = _FIRST_BIASES
    return weights


def weights_of(model: Model) -> Array:
    """Of an exported `Network`."""
    named = model.weights
    return np.vstack([named["first"], named["bias"], np.pad(named["second"].T, ((0, 0), (0, OUTPUTS)))])


class Network(torch.nn.Module):
    """What `trials` computes from the weights, for export."""

    def __init__(self, weights: Array) -> None:
        super().__init__()
        self.first = torch.nn.Buffer(torch.tensor(weights[:INPUTS]))
        self.bias = torch.nn.Buffer(torch.tensor(weights[INPUTS]))
        self.second = torch.nn.Buffer(torch.tensor(weights[INPUTS + 1 :, :HIDDEN].T))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        sums = features @ self.first + self.bias
        return torch.nn.functional.softsign(sums[:, :HIDDEN]) @ self.second + sums[:, HIDDEN:]

"""The paper's two ways to learn which features its agent needs: a heat map of weights, and hill climbing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from switch_models.cache.paper.agent import Floats
from switch_models.cache.paper.state import FEATURES, INPUTS


class Step(NamedTuple):
    feature: str
    misses: int  # With it, and those of the steps before.


class Explanation(NamedTuple):
    trace: str
    weights: dict[str, float]
    climbed: list[Step]

    def rows(self) -> Iterator[dict[str, Any]]:
        """One for each feature, heaviest first."""
        steps = {step.feature: (number, step.misses) for number, step in enumerate(self.climbed, 1)}
        for feature, weight in sorted(self.weights.items(), key=lambda item: -item[1]):
            step, misses = steps.get(feature, (None, None))
            yield {"trace": self.trace, "feature": feature, "weight": weight, "step": step, "misses": misses}


def mean_weights(weights: Mapping[str, Floats]) -> dict[str, float]:
    """For each feature, the mean size of the weights that leave it, over all hidden units and ways."""
    sizes = np.abs(weights["hidden.weight"]).mean(axis=0)
    return {feature: float(sizes[np.array(INPUTS) == feature].mean()) for feature in FEATURES}


def climb(misses_with: Callable[[list[str]], int], most: int) -> list[Step]:
    """Adds the feature that saves the most misses, again and again, until none saves any."""
    steps: list[Step] = []
    while len(steps) < most:
        chosen = [step.feature for step in steps]
        trials = (Step(feature, misses_with([*chosen, feature])) for feature in FEATURES if feature not in chosen)
        best = min(trials, key=lambda step: step.misses)
        if steps and best.misses >= steps[-1].misses:
            break
        steps.append(best)
    return steps


def draw_heat_map(explanations: Sequence[Explanation], path: Path) -> None:
    """A column for each agent, scaled to its heaviest feature."""
    from flowhelm.learning.plots import panels  # matplotlib is slow to import.

    heat = np.array([[column.weights[feature] for column in explanations] for feature in FEATURES])
    with panels(path) as (axes,):
        image = axes.imshow(heat / heat.max(axis=0), cmap="Greys", vmin=0, aspect="auto")
        axes.set_yticks(range(len(FEATURES)), FEATURES, fontsize="x-small")
        names = [column.trace for column in explanations]
        axes.set_xticks(range(len(names)), names, fontsize="x-small", rotation=30, ha="right")
        axes.grid(False)
        axes.figure.colorbar(image, label="mean weight, to the heaviest")

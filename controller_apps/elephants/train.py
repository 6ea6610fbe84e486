"""Fits a method to labelled flows, and writes its model files."""

import pkgutil
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from controller_apps.elephants import policies
from controller_apps.elephants.datasets import DataSet, Mask, lots, split
from controller_apps.elephants.fingerprints import encode_fingerprints
from controller_apps.elephants.metrics import measure
from controller_apps.elephants.recipes import METHODS, Recipe, Stage, Stages
from flowhelm.core.errors import InputError
from flowhelm.learning.export import save_model
from flowhelm.learning.models import Card
from flowhelm.learning.training import Attempt
from switch_models.flows import preclassifier
from switch_models.flows.classifiers import Details
from switch_models.flows.records import CUT, Records

MIN_CONNECTIONS = 10  # With elephants, and with mice.


class Course(NamedTuple):
    """Every seed learns from the same flows: those of the split that the recipe's seed draws."""

    data: DataSet
    recipe: Recipe
    credit: str
    learned: Mask
    tuned: Mask
    tested: Mask

    @classmethod
    def of(cls, data: DataSet, recipe: Recipe, credit: str, needs_tuning: bool) -> "Course":
        """To choose among seeds takes half of the connections that are not learned from."""
        learned, rest = split(data.flows.heads, "random", recipe.seed)
        tuned = rest & (lots(data.flows.heads, recipe.seed, "tuning") < needs_tuning / 2)
        if needs_tuning and len(np.unique(data.flows.sizes[tuned] > recipe.elephant_bytes)) < 2:
            raise InputError("too few flows for --seeds: those kept to choose a model by must have elephants and mice")
        return cls(data, recipe, credit, learned, tuned, rest & ~tuned)

    def labelled(self, chosen: Mask) -> tuple[Records, Mask]:
        return self.data.flows.heads[chosen], self.data.flows.sizes[chosen] > self.recipe.elephant_bytes

    def fit(self, attempt: Attempt) -> str | None:
        stages = train(self.data, self.learned, self.recipe, attempt.out, attempt.command, self.credit, attempt.seed)
        ranking = ", ".join(f"{name} {share:.3f}" for name, share in stages.ranking)
        return ranking and f"Features by importance: {ranking}"

    def judge(self, model: Path) -> float:
        heads, is_elephant = self.labelled(self.tuned)
        return float(measure(policies.Cascade.find(str(model))(heads), is_elephant, CUT).mcc)


def train(
    data: DataSet,
    learned: Mask,
    recipe: Recipe,
    out: Path,
    command: str = "",
    credit: str = "",
    seed: int | None = None,
) -> Stages:
    """Learns from the chosen flows. The fine classifier goes to `out`, and any pre-classifier beside it.

    The card has the recipe's seed, which drew the flows that were learned, even if the fit has its own.
    """
    heads, is_elephant = data.flows.heads[learned], data.flows.sizes[learned] > recipe.elephant_bytes
    for kind, chosen in (("over", is_elephant), ("of at most", ~is_elephant)):
        if (count := len(np.unique(lots(heads[chosen], 0, "count")))) < MIN_CONNECTIONS:
            raise InputError(
                f"too few flows to learn from: {count} connections have one {kind} {recipe.elephant_bytes:,} bytes, "
                f"and {MIN_CONNECTIONS} are needed"
            )
    fit = pkgutil.resolve_name(METHODS[recipe.method])
    with threadpool_limits(1):  # OpenMP's threads spin against those of a sweep's other processes.
        stages: Stages = fit(heads, is_elephant, recipe if seed is None else replace(recipe, seed=seed))
    details = Details(
        elephant_bytes=recipe.elephant_bytes,
        packets=recipe.packets,
        has_preclassifier=stages.pre is not None,
        periods=data.periods,
    )

    def save(stage: Stage, kind: str, path: Path, **more: str | None) -> None:
        card = Card(
            kind=kind,
            features=stage.features,
            scaling=stage.scaling,
            command=command,
            seed=recipe.seed,
            data=credit,
            details=details.model_dump(mode="json", exclude_none=True) | more,
        )
        save_model(stage.graph, card, path)

    if stages.pre:
        save(stages.pre, preclassifier.KIND, preclassifier.beside(out))
    save(stages.fine, policies.KIND, out, fingerprints=encode_fingerprints(heads))
    return stages

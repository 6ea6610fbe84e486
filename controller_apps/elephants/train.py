"""Fits a method to labelled flows, and writes its model files."""

import pkgutil
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from controller_apps.elephants import policies
from controller_apps.elephants.datasets import DataSet, Mask, lots
from controller_apps.elephants.recipes import METHODS, Recipe, Stage, Stages
from flowhelm.core.errors import InputError
from flowhelm.learning.export import save_model
from flowhelm.learning.models import Card
from switch_models.flows import preclassifier
from switch_models.flows.classifiers import Details

MIN_CONNECTIONS = 10  # With elephants, and with mice.


def train(data: DataSet, learned: Mask, recipe: Recipe, out: Path, command: str = "", credit: str = "") -> Stages:
    """Learns from the chosen flows. The fine classifier goes to `out`, and any pre-classifier beside it."""
    heads, is_elephant = data.flows.heads[learned], data.flows.sizes[learned] > recipe.elephant_bytes
    for kind, chosen in (("over", is_elephant), ("of at most", ~is_elephant)):
        if (count := len(np.unique(lots(heads[chosen], 0, "count")))) < MIN_CONNECTIONS:
            raise InputError(
                f"too few flows to learn from: {count} connections have one {kind} {recipe.elephant_bytes:,} bytes, "
                f"and {MIN_CONNECTIONS} are needed"
            )
    fit = pkgutil.resolve_name(METHODS[recipe.method])
    with threadpool_limits(1):  # OpenMP's threads spin against those of a sweep's other processes.
        stages: Stages = fit(heads, is_elephant, recipe)
    details = Details(
        elephant_bytes=recipe.elephant_bytes,
        packets=recipe.packets,
        has_preclassifier=stages.pre is not None,
        periods=data.periods,
    )

    def save(stage: Stage, kind: str, path: Path) -> None:
        card = Card(
            kind=kind,
            features=stage.features,
            scaling=stage.scaling,
            command=command,
            seed=recipe.seed,
            data=credit,
            details=details.model_dump(mode="json"),
        )
        save_model(stage.graph, card, path)

    if stages.pre:
        save(stages.pre, preclassifier.KIND, preclassifier.beside(out))
    else:
        preclassifier.beside(out).unlink(missing_ok=True)  # Or an agent would pair the old one with this model.
    save(stages.fine, policies.KIND, out)
    return stages

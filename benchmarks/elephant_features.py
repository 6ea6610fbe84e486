"""What each kind of feature adds to the default classifier's MCC, on random splits of a capture."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from controller_apps.elephants import boosting, datasets
from controller_apps.elephants.metrics import measure
from controller_apps.elephants.recipes import Recipe
from flowhelm.core.output import print_table
from flowhelm.learning.intervals import interval
from flowhelm.learning.options import Jobs
from flowhelm.learning.sweeps import sweep
from switch_models.flows.extraction import read_flows
from switch_models.flows.records import ELEPHANT_BYTES

# The flow's own features, and those of the reverse direction's packets.
SETS = {
    "sizes, gaps and headers": (boosting.PLAIN, ()),
    "+ sequence numbers and summaries": (boosting.OWN_PACKETS, ()),
    "+ history (the default)": (boosting.RICH, ()),
    "+ the reverse direction's packets": (boosting.RICH, (*boosting.OWN_PACKETS, "duration_1")),
}


def trial(case: tuple[Path, str, int]) -> tuple[float, float]:
    capture, name, seed = case
    heads, sizes, replies = read_flows(capture)
    reverse = heads.copy()
    reverse["forward"] = replies
    matrix = np.hstack([boosting.columns(one, names) for one, names in zip((heads, reverse), SETS[name], strict=True)])
    is_elephant, (learned, tested) = sizes > ELEPHANT_BYTES, datasets.split(heads, "random", seed)
    lots = datasets.lots(heads[learned], seed, "folds")
    members, cut = boosting.fit_ensemble(matrix[learned], SETS[name][0], is_elephant[learned], lots, Recipe(seed=seed))
    metrics = measure(boosting.log_odds(members, matrix[tested]), is_elephant[tested], cut)
    return float(metrics.mcc), float(metrics.recall)


def main(capture: Path, seeds: Annotated[int, typer.Option(min=1)] = 4, jobs: Jobs = None) -> None:
    cases = [(capture, name, seed) for name in SETS for seed in range(seeds)]
    results = np.reshape(sweep(trial, cases, "Training", jobs), (len(SETS), seeds, 2))
    rows = ([name, *(f"{interval(column):.3f}" for column in runs.T)] for name, runs in zip(SETS, results, strict=True))
    print_table(["features", "mcc", "recall"], rows)


if __name__ == "__main__":
    typer.run(main)

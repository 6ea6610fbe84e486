"""The paper's six measures of a verdict."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from controller_apps.elephants.datasets import Mask

Values = NDArray[np.float64]


class Metrics(NamedTuple):
    """Each has a value for each cut that was asked for. One that is undefined, such as recall of none, is 0."""

    precision: Values
    recall: Values
    accuracy: Values
    f1: Values
    fpr: Values
    mcc: Values


def measure(scores: NDArray[np.floating], is_elephant: Mask, cuts: NDArray[np.floating] | float) -> Metrics:
    """If the flows that score at least the cut are called elephants."""
    missed, passed = (np.sort(scores[kind]).searchsorted(cuts).astype(float) for kind in (is_elephant, ~is_elephant))
    elephants, mice = float(is_elephant.sum()), float((~is_elephant).sum())
    found, false = elephants - missed, mice - passed
    return Metrics(
        precision=found / np.maximum(found + false, 1),
        recall=found / max(elephants, 1),
        accuracy=(found + passed) / max(len(scores), 1),
        f1=2 * found / np.maximum(found + false + elephants, 1),
        fpr=false / max(mice, 1),
        mcc=(found * passed - false * missed)
        / np.sqrt(np.maximum((found + false) * (missed + passed) * elephants * mice, 1)),
    )


def best_cut(scores: NDArray[np.floating], is_elephant: Mask, recall: float = 0) -> float:
    """The one with the best MCC among those that reach the recall, halfway between two scores."""
    levels = np.unique(scores).astype(float)
    cuts = np.concatenate([levels[:1] - 1, (levels[:-1] + levels[1:]) / 2])
    metrics = measure(scores, is_elephant, cuts)
    return float(cuts[np.where(metrics.recall >= min(recall, 1), metrics.mcc, -1).argmax()])

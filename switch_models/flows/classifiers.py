"""What both stages share. A classifier takes heads, and gives each a score from 0 to 1."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from flowhelm.core.documents import Document, validate
from flowhelm.core.errors import InputError
from flowhelm.learning.models import Model
from switch_models.flows import features
from switch_models.flows.records import ELEPHANT_BYTES, HEAD_PACKETS, Records, head_bytes, shorten

Scores = NDArray[np.float32]
Classifier = Callable[[Records], Scores]

_TELLING_BYTES = 2412  # The threshold with the best MCC on UNI1's training flows.


class Details(Document):
    """What a model's card says beyond that of any model."""

    elephant_bytes: int = Field(ELEPHANT_BYTES, gt=0)
    packets: int = Field(HEAD_PACKETS, ge=1, le=HEAD_PACKETS)
    has_preclassifier: bool = False
    # So that no test takes the flows that it learned from for new ones:
    periods: tuple[tuple[int, int], ...] = ()  # The first and last start in each of their files.
    fingerprints: str | None = Field(None, repr=False)  # A hash of each, in Base64.


class ModelClassifier:
    """An ONNX graph from a matrix of any of `features.NAMES` to one score a row."""

    def __init__(self, path: Path, kind: str) -> None:
        self._model = Model(path, kind, None)
        self.path, self.card = path, self._model.card
        self.details = validate(Details, self.card.details, f"{path}, in its metadata")
        if unknown := [name for name in self.card.features if name not in features.COLUMNS]:
            raise InputError(f"{path}: its features do not match: flows have no feature {unknown[0]!r}")
        self._columns = np.array([features.COLUMNS[name] for name in self.card.features], int)
        try:
            fault = find_fault(self._model(np.zeros((2, len(self._columns)), np.float32))[0].ravel(), 2)
        except Exception:  # onnxruntime's errors share no other base.
            fault = f"its graph does not take the {len(self._columns)} features that it names"
        if fault:
            raise InputError(f"{path}: its features do not match: {fault}")

    def __call__(self, heads: Records) -> Scores:
        if not len(heads):
            return np.empty(0, np.float32)
        matrix = features.compute(shorten(heads, self.details.packets))
        scores: Scores = self._model(matrix[:, self._columns])[0].ravel()
        # Offloaded frames can pass the threshold within the head, which no training set need show.
        scores[matrix[:, features.COLUMNS["total_5"]] > self.details.elephant_bytes] = 1
        return scores


def by_bytes(heads: Records) -> Scores:
    """The classical method: a flow whose first packets are large is an elephant."""
    carried = head_bytes(heads)
    return (carried / (carried + _TELLING_BYTES)).astype(np.float32)


def pass_all(heads: Records) -> Scores:
    return np.ones(len(heads), np.float32)


def details_of(classifier: Classifier) -> Details:
    return classifier.details if isinstance(classifier, ModelClassifier) else Details()


def find_fault(scores: object, count: int) -> str | None:
    if not isinstance(scores, np.ndarray) or scores.shape != (count,) or scores.dtype.kind not in "bif":
        return "it must give a numpy array with one score for each flow"
    return None if ((scores >= 0) & (scores <= 1)).all() else "its scores must be from 0 to 1"

"""The second stage, which runs in the controller, and the two stages together."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from flowhelm.core.errors import InputError
from flowhelm.core.plugins import explain
from flowhelm.core.progress import progress
from flowhelm.learning.policies import Catalogue
from switch_models.flows.classifiers import (
    Classifier,
    ModelClassifier,
    Scores,
    by_bytes,
    details_of,
    find_fault,
    pass_all,
)
from switch_models.flows.preclassifier import PRECLASSIFIERS, beside
from switch_models.flows.records import CUT, Records

KIND = "classifying flows"
MODELS = Path(__file__).parent / "models"
_BATCH_FLOWS = 2048

CLASSIFIERS: Catalogue[Classifier] = Catalogue(
    "flow classifier",
    {
        "default": MODELS / "default.onnx",
        "resam": MODELS / "resam.onnx",
        "trees": MODELS / "trees.onnx",
        "threshold": by_bytes,
    },
    lambda path: ModelClassifier(path, KIND),
)


class Cascade(NamedTuple):
    """A flow is an elephant only if both stages say so."""

    name: str
    pre: Classifier
    fine: Classifier

    @classmethod
    def find(cls, name: str) -> "Cascade":
        fine = CLASSIFIERS.find(name)
        if not details_of(fine).has_preclassifier:
            return cls(name, pass_all, fine)
        is_file = name.lower().endswith(".onnx")
        return cls(name, PRECLASSIFIERS.find(str(beside(Path(name))) if is_file else name), fine)

    def __call__(self, heads: Records) -> Scores:
        """Each flow's score from the last stage that it reaches."""
        scores = self.score(self.pre, heads)
        suspects = scores >= CUT
        scores[suspects] = self.score(self.fine, heads[suspects])
        return scores

    def score(self, stage: Classifier, heads: Records) -> Scores:
        scores = np.empty(len(heads), np.float32)
        with progress("Classifying", len(heads), "flows") as bar:
            for start in range(0, len(heads), _BATCH_FLOWS):
                batch = heads[start : start + _BATCH_FLOWS]
                try:
                    fault = find_fault(answer := stage(batch), len(batch))
                except (Exception, SystemExit) as error:
                    fault = explain(error)
                if fault:
                    raise InputError(f"the classifier {self.name} failed: {fault}")
                scores[start : start + len(batch)] = answer
                bar.update(len(batch))
        return scores

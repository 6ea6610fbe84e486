"""The first stage, which runs in the agent. It lets few elephants slip, and spares the controller most mice."""

from pathlib import Path

from flowhelm.learning.policies import Catalogue
from switch_models.flows.classifiers import Classifier, ModelClassifier, by_bytes, pass_all

KIND = "pre-classifying flows"
MODELS = Path(__file__).parent / "models"
_SUFFIX = ".pre.onnx"


def beside(model: Path) -> Path:
    """Where training puts the pre-classifier of a fine classifier."""
    return model.with_suffix(_SUFFIX)


def _load(path: Path) -> Classifier:
    """Either file of a pair will do, so that the agent and the controller can be given the same name."""
    return ModelClassifier(beside(path) if beside(path).exists() else path, KIND)


PRECLASSIFIERS: Catalogue[Classifier] = Catalogue(
    "pre-classifier",
    {
        "default": MODELS / "default.pre.onnx",
        "resam": MODELS / "resam.pre.onnx",
        "threshold": by_bytes,
        "all": pass_all,
    },
    _load,
)

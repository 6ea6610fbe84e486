"""What each `train` command checks before it starts on long work."""

from importlib.util import find_spec
from pathlib import Path

from flowhelm.core.errors import InputError, SetupError


def prepare_to_train(out: Path) -> None:
    require_train_extra()
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out}: a model's name must end in .onnx, which is how it is told from a policy's name")
    if not out.parent.is_dir():
        raise InputError(f"cannot write {out}: there is no folder {out.parent}")


def require_train_extra() -> None:
    for module in ("torch", "sklearn", "stable_baselines3"):
        if not find_spec(module):
            raise SetupError(f"this needs {module}: in Flowhelm's folder, run `pip install '.[train]'`")

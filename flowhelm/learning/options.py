"""The options that every `simulate`, `evaluate` and `train` command spells the same way."""

import re
from pathlib import Path
from typing import Annotated

import typer

from flowhelm.core.errors import InputError

_PLOT_FORMATS = (".png", ".svg", ".pdf")


def _check_plot(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"{path}: a plot's name must end in {', '.join(_PLOT_FORMATS)}")
    if path and not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    return path


def parse_share(option: str, text: str) -> float:
    found = re.fullmatch(r"(\d{1,3}(?:\.\d*)?|\.\d+)\s*(%?)", text.strip())
    if not found or (share := float(found[1]) / (100 if found[2] else 1)) >= 1:
        raise InputError(f"{option}: {text[:40]!r} is not a share below 100%, such as 25% or 0.25")
    return share


Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="The same seed gives the same result.")]
Seeds = Annotated[int, typer.Option(min=1, max=1000, help="Runs from --seed on, for confidence intervals.")]
RivalSeeds = Annotated[
    int, typer.Option(min=1, max=1000, help="Models to train from --seed on. The best on tuning data is kept.")
]
Credit = Annotated[str | None, typer.Option(help="Whose data it is, for the model's card.")]
Plot = Annotated[Path | None, typer.Option(callback=_check_plot, help="Draw the result into a PNG, SVG or PDF file.")]
Out = Annotated[Path, typer.Option(help="Where to write the ONNX model.")]
Jobs = Annotated[int | None, typer.Option(min=1, help="Processes to run at once. Default: one for each core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")]

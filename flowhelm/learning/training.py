"""What every `train` command does: check where the model goes, train each seed, and keep the best on tuning data."""

import os
import shlex
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import typer

from flowhelm.core.errors import InputError, SetupError
from flowhelm.core.files import writing
from flowhelm.core.output import note

_NOT_ON_THE_CARD = "jobs", "scheduler", "as_json"  # The model is the same with any of them.


class Attempt(NamedTuple):
    seed: int
    out: Path
    command: str = ""  # For the card.


Fit = Callable[[Attempt], str | None]  # Writes the model, and any files beside it. It may have a remark for the user.
Judge = Callable[[Path], float]  # Scores a model, on tuning data that is the same for every seed. More is better.


class _Candidate(NamedTuple):
    seed: int
    files: dict[str, bytes]  # A worker may share no disk with us.
    remark: str | None
    score: float


class Training:
    def __init__(
        self, context: typer.Context, out: Path, seed: int, seeds: int, jobs: int | None, scheduler: str | None
    ) -> None:
        """Make it first: it refuses what would otherwise fail only after the long work."""
        require_train_extra()
        if out.suffix.lower() != ".onnx":
            raise InputError(f"{out}: a model's name must end in .onnx, which is how it is told from a policy's name")
        if out.is_dir() or not os.access(out.parent, os.W_OK):
            raise InputError(f"cannot write {out}: it is no file in a folder that you can write to")
        command = f"{context.command_path} {shlex.join(_words(context))}"
        self._attempts = [Attempt(number, out, command) for number in range(seed, seed + seeds)]
        self._out, self._jobs, self._scheduler = out, jobs, scheduler

    def run(self, fit: Fit, judge: Judge, measure: str) -> list[str]:
        """Gives the names of the files that it wrote. `measure` names the judge's score."""
        from flowhelm.learning.sweeps import sweep

        has_rivals = len(self._attempts) > 1
        attempt = partial(_attempt, fit, judge if has_rivals else None)
        candidates = sweep(attempt, self._attempts, "Training", self._jobs, self._scheduler)
        best = max(candidates, key=lambda candidate: candidate.score)
        for name, content in best.files.items():
            with writing(self._out.with_name(name)) as draft:
                draft.write_bytes(content)
        if has_rivals:
            scores = ", ".join(f"{candidate.score:.4g} with seed {candidate.seed}" for candidate in candidates)
            note(f"{measure}, on tuning data: {scores}. Kept seed {best.seed}.")
        note(f"Wrote {' and '.join(str(self._out.with_name(name)) for name in best.files)}.")
        if best.remark:
            note(best.remark)
        return list(best.files)


def require_train_extra() -> None:
    for module in ("torch", "sklearn", "stable_baselines3"):
        if not find_spec(module):
            raise SetupError(f"this needs {module}: in Flowhelm's folder, run `pip install '.[train]'`")


def _attempt(fit: Fit, judge: Judge | None, attempt: Attempt) -> _Candidate:
    with tempfile.TemporaryDirectory() as folder:
        remark = fit(attempt._replace(out=(out := Path(folder, attempt.out.name))))
        # The model itself comes last, since a controller loads it as soon as it changes.
        files = {path.name: path.read_bytes() for path in sorted(out.parent.iterdir(), key=lambda path: path == out)}
        return _Candidate(attempt.seed, files, remark, judge(out) if judge else 0.0)


def _words(context: typer.Context) -> Iterator[str]:
    """The arguments that train the same model again: with the defaults spelled out, and no folder of this machine."""
    parameter: Any
    for parameter in context.command.params:
        given = context.params.get(parameter.name)
        if given is None or parameter.name in _NOT_ON_THE_CARD:
            continue
        if isinstance(given, bool):
            yield from (parameter.opts if given else parameter.secondary_opts)[:1]
            continue
        for value in map(str, given if isinstance(given, list | tuple) else [given]):
            yield from (name for name in parameter.opts[:1] if name.startswith("-"))
            is_file = parameter.name == "out" or os.path.exists(value)  # noqa: PTH110 (it takes text of any length)
            yield Path(value).name if is_file else value

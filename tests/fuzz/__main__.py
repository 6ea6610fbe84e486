"""`python -m tests.fuzz [TARGET...]` fuzzes the parsers, with bounds checks in their kernels and a cap on memory."""

import faulthandler
import os
import resource
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from flowhelm.core.output import note, print_json
from tests.fuzz.fuzzing import fuzz

MEMORY_BYTES = 2**32  # On top of what the imports take.


def main(
    names: Annotated[list[str] | None, typer.Argument(metavar="TARGET...", help="All, if none is named.")] = None,
    inputs: Annotated[int, typer.Option(help="For each target.")] = 10_000,
    seed: int = 0,
    skip: Annotated[list[str] | None, typer.Option(help="A target to leave out.")] = None,
) -> None:
    # numba's cache does not tell kernels with bounds checks from those without, so these get their own.
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(Path(__file__).with_name("__pycache__") / "checked"))
    from tests.fuzz.targets import TARGETS

    if unknown := {*(names or ()), *(skip or ())} - TARGETS.keys():
        raise typer.BadParameter(f"{unknown.pop()} is not one of {', '.join(TARGETS)}")
    in_use = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + MEMORY_BYTES,) * 2)
    faulthandler.enable()
    folder, has_failed = Path(tempfile.mkdtemp(prefix="fuzz-")), False
    note(f"An input that fails or crashes stays in {folder}.")
    for name in (name for name in names or TARGETS if name not in (skip or ())):
        outcomes, failures = fuzz(name, TARGETS[name], inputs, seed, folder)
        print_json({"target": name} | {outcome: outcomes[outcome] for outcome in ("read", "refused", "failed")})
        for failure in failures:
            has_failed = True
            note(failure)
    if has_failed:
        raise typer.Exit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    typer.run(main)

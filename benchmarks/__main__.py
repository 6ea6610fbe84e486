"""`python -m benchmarks [PART...]` prints one table of Flowhelm's figures, each beside its peer's."""

import pkgutil
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from benchmarks.table import Places, Row, print_rows
from flowhelm.core.errors import SetupError
from flowhelm.core.output import AsJson, note, print_json

PARTS = {
    "recovery": "recovery:rows",
    "switches": "many_switches:rows",
    "testbeds": "large_testbeds:rows",
    "slices": "many_slices:rows",
    "admission": "admission:rows",
    "trees": "trees:rows",
    "groups": "groups:rows",
    "captures": "captures:rows",
    "agent": "agent:rows",
    "caches": "caches:rows",
    "rate": "rate:rows",
    "rate-live": "rate:live_rows",
    "readers": "readers:rows",
    "commands": "commands:rows",
}


class Outcome(NamedTuple):
    rows: list[Row]
    lack: str = ""  # Why the rest was skipped.
    has_failed: bool = False


def run_part(name: str, places: Places) -> Outcome:
    rows: list[Row] = []
    try:
        for row in pkgutil.resolve_name(f"benchmarks.{PARTS[name]}")(places):
            rows.append(row)
    except SetupError as error:
        return Outcome(rows, str(error))
    except Exception as error:  # The other parts' minutes are not lost for it.
        traceback.print_exc()
        return Outcome(rows, f"it failed: {error}", has_failed=True)
    return Outcome(rows)


def main(
    names: Annotated[list[str] | None, typer.Argument(metavar="PART...", help=f"Of {', '.join(PARTS)}.")] = None,
    data: Annotated[Path, typer.Option(help="With the folders caches, captures, links and steiner.")] = Path("data"),
    faucet: Annotated[Path, typer.Option(help="A virtual environment with Faucet in it.")] = Path(".venv-faucet"),
    as_json: AsJson = False,
) -> None:
    """Every part, if none is named. A part skips the rows for which it lacks root, a peer or data."""
    if unknown := [name for name in names or () if name not in PARTS]:
        raise typer.BadParameter(f"{unknown[0]} is not one of {', '.join(PARTS)}")
    outcomes = {}
    for name in names or PARTS:
        started = time.monotonic()
        # A process for each, so that none runs beside the threads and memory that another has left.
        with ProcessPoolExecutor(1, get_context("fork")) as process:
            outcomes[name] = process.submit(run_part, name, Places(data.absolute(), faucet.absolute())).result()
        note(f"{name}: {len(outcomes[name].rows)} rows in {time.monotonic() - started:.0f} s")
    rows = [row for outcome in outcomes.values() for row in outcome.rows]
    if as_json:
        print_json(*(row._asdict() for row in rows))
    else:
        print_rows(rows)
    for name, outcome in outcomes.items():
        if outcome.lack:
            note(f"Skipped {'the rest of ' * bool(outcome.rows)}{name}: {outcome.lack}")
    raise typer.Exit(any(outcome.has_failed for outcome in outcomes.values()))


if __name__ == "__main__":
    typer.run(main)

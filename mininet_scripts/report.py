"""The testbed's report: one HTML file that needs nothing else."""

import base64
import tempfile
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

import jinja2
import numpy as np

from flowhelm.learning.plots import panels
from mininet_scripts.recording import Recording

_BUSIEST_LINKS = 5


def write_report(recordings: Sequence[Recording], path: Path) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("mininet_scripts", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    when = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    path.write_text(pages.get_template("report.html").render(recordings=recordings, plot=_plot, when=when), "utf-8")


def _plot(recording: Recording) -> str:
    """The busiest links over time, and every link as a row of colour. Numbers mark the moments of the checks."""
    names, loads = list(recording.loads), np.array(list(recording.loads.values())) / 1e6
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "plot.png")
        with panels(file, columns=2) as (busiest, every):
            order = np.argsort(-loads.sum(axis=1))
            for row in order[:_BUSIEST_LINKS]:
                busiest.plot(recording.times, loads[row], linewidth=1, label=names[row])
            busiest.set(xlabel="seconds", ylabel="Mbit/s on the busiest links")
            busiest.legend(fontsize="x-small", frameon=False)
            moments: dict[int, list[int]] = {}
            for number, (seconds, _) in enumerate(recording.checks, 1):
                moments.setdefault(round(seconds / recording.times[-1] * 10), []).append(number)
            busiest.secondary_xaxis("top").set_ticks(
                [recording.checks[numbers[-1] - 1][0] for numbers in moments.values()],
                ["-".join(map(str, sorted({numbers[0], numbers[-1]}))) for numbers in moments.values()],
                fontsize="x-small",
            )
            colours = every.pcolormesh(recording.times, range(len(names)), loads[order[::-1]], cmap="YlOrRd")
            every.set(xlabel="seconds", ylabel="every link, each way", yticks=[])
            every.figure.colorbar(colours, label="Mbit/s")
        return base64.b64encode(file.read_bytes()).decode()

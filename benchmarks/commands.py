"""How long a user waits for each command: to start, on its first run on a machine, and at two sizes of input."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import samples
from benchmarks.table import Places, Row

START_UPS = "flowhelm --help", "flowhelm slices simulate --help", "ryu-manager --help"
# The file comes last.
COMMANDS = {
    "flowhelm slices simulate --topology fattree:4 --policy default --requests": samples.SLICE_REQUESTS,
    "flowhelm multicast tree --solver fast": samples.STEINER,
    "flowhelm elephants predict --json": samples.CAPTURE,
    "flowhelm cache simulate --size 1000 --policy default": samples.KEYS,
    "flowhelm rate simulate --policy default --trace": samples.LINK_TRACE,
}


def rows(_places: Places) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/kernels"}

        def seconds(command: str, *files: Path, runs: int = 3) -> float:
            program, *words = command.split()
            line, times = [Path(sys.executable).with_name(program), *words, *files], []
            for _ in range(runs):
                started = time.perf_counter()
                run = subprocess.run(line, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
                times.append(time.perf_counter() - started)
                if run.returncode:
                    raise RuntimeError(f"{command}: {run.stderr.decode()}")
            return statistics.median(times)

        for command in START_UPS:
            yield Row(command, "command", "none", seconds(command), "s")
        for command, sample in COMMANDS.items():
            name = command.partition(" --")[0]
            path, content = sample.make(Path(folder))
            yield Row(name, "command", f"{content}, nothing compiled yet", seconds(command, path, runs=1), "s")
            yield Row(name, "command", content, seconds(command, path), "s")
            path, content = sample.make(Path(folder), times=10)
            yield Row(name, "command", content, seconds(command, path, runs=1), "s")

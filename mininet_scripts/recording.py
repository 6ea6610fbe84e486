"""What a scene leaves for the report: its checks, each link's load as it played, and the flow tables."""

import threading
import time
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from mininet_scripts.scenes.check import Check

_SAMPLE_SECONDS = 0.25


class Recording(BaseModel, ser_json_inf_nan="constants"):
    scene: str
    setting: str = ""  # The network that it played on.
    checks: list[tuple[float, Check]] = []  # Each with its time, in seconds from the scene's start.
    times: list[float] = []
    loads: dict[str, list[float]] = {}  # Bits a second that arrived over each link, one way, up to each time.
    tables: list[Any] = []  # As `GET /flows` gives them.


class Recorder:
    """Reads the kernel's counters, so that it costs the controller and the switches nothing."""

    def __init__(self, recording: Recording, links_by_receiver: dict[str, str]) -> None:
        self.recording, self._links = recording, links_by_receiver
        recording.loads = {name: [] for name in links_by_receiver.values()}
        self._started, self._stop = time.monotonic(), threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)
        self._thread.start()

    def add(self, check: Check) -> None:
        self.recording.checks.append((time.monotonic() - self._started, check))

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def _sample(self) -> None:
        then, before = 0.0, _received_bytes()
        while not self._stop.wait(_SAMPLE_SECONDS):
            now, counts = time.monotonic() - self._started, _received_bytes()
            self.recording.times.append(now)
            for interface, name in self._links.items():
                size = max(counts.get(interface, 0) - before.get(interface, 0), 0)
                self.recording.loads[name].append(size * 8 / (now - then))
            then, before = now, counts


def _received_bytes() -> dict[str, int]:
    rows = (line.partition(":") for line in Path("/proc/self/net/dev").read_text().splitlines()[2:])
    return {name.strip(): int(counters.split()[0]) for name, _, counters in rows}

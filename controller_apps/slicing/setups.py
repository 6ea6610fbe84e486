"""Turns the options that `simulate` and `train` share into workloads."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from controller_apps.slicing.request_files import read_workload
from controller_apps.slicing.scenarios import (
    Network,
    Workload,
    find_scenario,
    generate_network,
    generate_workload,
    network_of,
)
from flowhelm.core.errors import InputError
from flowhelm.core.units import parse_time
from flowhelm.learning.seeding import Split
from topologies.catalogue import load_topology

_LOADS_TO_PLOT = (0.05, 0.15, 0.25, 0.35, 0.5, 1, 2, 4)  # In multiples of the scenario's rate.
_SHORTEST_WINDOW = 1e-6


@dataclass(frozen=True, eq=False)
class Setup:
    scenario: str = "paper"
    nodes: int | None = None
    windows: int | None = None
    network: Network | None = None  # A user's own, as is the next.
    fixed: Workload | None = None

    @classmethod
    def of(
        cls,
        scenario: str = "paper",
        nodes: int | None = None,
        topology: str | None = None,
        requests: Path | None = None,
        window: str | None = None,
        windows: int | None = None,
        rates: Sequence[float] = (),
    ) -> "Setup":
        find_scenario(scenario := scenario.lower())
        for is_wrong, message in (
            (not all(0 < rate < float("inf") for rate in rates), "--rate must be a number above 0"),
            (topology and nodes is not None, "--nodes sizes the scenario's network, which --topology replaces"),
            (requests and not topology, "--requests needs the network that they come to: give --topology"),
            (requests and (rates or windows), "--rate and --windows are for generated requests, not for --requests"),
            (window and not requests, "--window is for --requests; the number of windows to measure is --windows"),
        ):
            if is_wrong:
                raise InputError(message)
        network = fixed = None
        if topology:
            loaded = load_topology(topology)
            network = network_of(loaded)
            if requests:
                hosts = {name: host.switch for name, host in loaded.attached_hosts.items()} | loaded.aliases
                if (seconds := parse_time(window or "1s")) < _SHORTEST_WINDOW:
                    raise InputError("--window must be at least 1us")
                fixed = read_workload(requests, network, hosts, seconds)
        return cls(scenario, nodes, windows, network, fixed)

    def usual_rates(self, many: bool) -> Sequence[float | None]:
        rate = find_scenario(self.scenario).rate
        return [None] if self.fixed else [round(rate * load, 9) for load in (_LOADS_TO_PLOT if many else [1])]

    def workload(self, rate: float | None, seed: int, split: Split) -> Workload:
        if self.fixed:
            return self.fixed
        network = self.network or generate_network(self.scenario, self.nodes, seed, split)
        return generate_workload(self.scenario, network, seed, split, rate, self.windows)

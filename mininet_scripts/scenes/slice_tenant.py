"""The user of slices in a scene."""

from itertools import permutations
from typing import Any

from mininet_scripts.system import is_guest
from mininet_scripts.testbed import Testbed
from mininet_scripts.traffic.streams import Stream, new_port, unreached


class Tenant:
    """Asks for slices between the two hosts that are farthest apart, each on a port of its own."""

    def __init__(self, testbed: Testbed) -> None:
        self.api = testbed.api
        self.hosts = testbed.farthest_hosts()
        self.capacity: int = min((link["capacity"] for link in self.api.get("/network")["links"]), default=20_000_000)
        unreached(permutations(self.hosts))

    def ask(self, kind: str, share_of_link: float, dry_run: bool = False, **terms: Any) -> Any:
        request = {
            "type": kind,
            "endpoints": [host.name for host in self.hosts],
            "port": new_port(),
            "bandwidth": round(self.capacity * share_of_link),
        }
        return self.api.request("POST", "/slices", request | terms, dry_run=dry_run)

    def ask_for_urllc(self, share_of_link: float) -> Any:
        """A network without two core and two edge nodes has no room for backups, and gets a bare UPF."""
        roles = [node["role"] for node in self.api.get("/nodes")]
        if min(roles.count("core"), roles.count("edge")) >= 2:
            return self.ask("urllc", share_of_link)
        return self.ask(
            "urllc", share_of_link, graph={"functions": {"upf": {"kind": "upf", "cpu": 5, "place": roles[0]}}}
        )

    def stream(self, slice_: Any, most_per_second: int = 250 if is_guest() else 1000) -> Stream:
        """Small packets that take less than half of the slice's bandwidth."""
        return Stream(*self.hosts, min(most_per_second, slice_["bandwidth"] / 2000), port=slice_["port"])

    def give_back(self, *slices: Any) -> None:
        for slice_ in slices:
            self.api.request("DELETE", f"/slices/{slice_['name']}")

"""The labelled paths in the switches. One outlasts its flows, so that their last packets still arrive."""

from collections.abc import Container

from controller_apps.elephants import rules
from controller_apps.elephants.state import Track
from controller_apps.fabric.fabric import Fabric
from switch_models.pipeline import MAX_LABEL

_SECONDS_KEPT_UNUSED = 3


class Tracks:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._labels: dict[Track, int] = {}
        self._unused_since: dict[Track, float] = {}
        # The queues know a bulk track by its odd label.
        self._free = {is_bulk: dict.fromkeys(range(2 - is_bulk, MAX_LABEL + 1, 2)) for is_bulk in (False, True)}

    def lay(self, track: Track, label: int | None = None) -> int | None:
        """Its label, or None if all are in use. Only a stored track comes with one."""
        self._unused_since.pop(track, None)
        if track not in self._labels:
            label = label or next(iter(self._free[track.is_bulk]), None)
            if label is None:
                return None
            del self._free[track.is_bulk][label]
            self._labels[track] = label
        label, network = self._labels[track], self._fabric.network
        end = network[track.path[-1]].peer
        assert end is not None
        self._fabric.reconciler.declare(
            rules.path_owner(label), rules.path_entries(label, track.path, end.dpid, network)
        )
        return label

    def clear_away(self, used: Container[Track], now: float) -> None:
        for track in [track for track in self._labels if track not in used]:
            if now - self._unused_since.setdefault(track, now) >= _SECONDS_KEPT_UNUSED:
                label = self._labels.pop(track)
                del self._unused_since[track]
                self._free[track.is_bulk][label] = None
                self._fabric.reconciler.withdraw(rules.path_owner(label))

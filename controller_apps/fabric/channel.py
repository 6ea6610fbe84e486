"""What the logic needs of a connected switch. Nothing blocks: answers come later, as callbacks."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from switch_models.entries import Change, Counted


class PortStatus(NamedTuple):
    number: int
    name: str
    mac: str
    up: bool
    speed: int


class PortCounters(NamedTuple):
    received_packets: int
    sent_bytes: int


class Channel(Protocol):
    def apply(self, changes: Sequence[Change], done: Callable[[Mapping[Change, str]], None]) -> None:
        """Calls back once the switch has confirmed them, with its error for each change that it refused."""

    def read(self, done: Callable[[list[Counted]], None], foreign_rules: bool = False) -> None:
        """Reads Flowhelm's rules, or everyone's, and all groups and meters."""

    def count(self, table: int, done: Callable[[Mapping[int, int]], None]) -> None:
        """Reads the bytes that Flowhelm's rules in one table have matched, by cookie."""

    def poll(self, done: Callable[[Mapping[int, PortCounters]], None]) -> None: ...

    def describe(self, done: Callable[[str], None]) -> None:
        """Reads the datapath description."""

    def emit(self, port: int, frame: bytes) -> None: ...

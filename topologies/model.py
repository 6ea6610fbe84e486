"""A topology is plain data. This is also the schema of a YAML topology file."""

import math
import re
from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from ipaddress import IPv4Address
from typing import Annotated, Any, Literal, Self, TypeVar

import networkx as nx
from pydantic import Field, field_validator, model_validator

from flowhelm.core.documents import AnyCase, Document, Rate, Seconds, from_text
from flowhelm.core.errors import excerpt

MAX_SWITCHES = 4000
MAX_LINKS = 100_000
MAX_NAME_LENGTH = 80
DEFAULT_CPU = {"core": 300.0, "edge": 100.0}

Tier = Annotated[Literal["core", "edge"], AnyCase]
SwitchName = Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00-\x1f\x7f]+$")]
HostName = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]{0,31}$")]
N = TypeVar("N", bound=Hashable)


def _parse_dpid(text: str) -> int:
    """Sixteen digits are hexadecimal, as Open vSwitch prints them."""
    try:
        return int(text, 16 if len(text) == 16 or text.lower().startswith("0x") else 10)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a dpid, such as 7 or 0x1f") from None


def _parse_loss(text: str) -> float:
    number = text.strip().removesuffix("%")
    is_percent = number != text.strip()
    try:
        share = float(number) / (100 if is_percent else 1)
    except ValueError:
        share = math.nan
    if share == 1 and not is_percent:  # Mininet's users mean 1% by it.
        raise ValueError(f"{text[:40]!r} is ambiguous: write 1% or 100%")
    if not 0 <= share <= 1:
        raise ValueError(f"{text[:40]!r} is not a loss: give a share from 0 to 1, such as 1% or 0.01")
    return share


class SwitchSpec(Document):
    alias: SwitchName | None = Field(None, description="A second name that users may type, such as s4.")
    dpid: Annotated[int, Field(ge=1, lt=2**64), from_text(_parse_dpid)] | None = None
    role: Tier | None = None
    cpu: Annotated[float, Field(ge=0, le=1e12)] | None = None
    upf: str | None = Field(None, description="The name or number of the port with this node's UPF host.")


class LinkSpec(Document):
    ends: tuple[SwitchName, SwitchName]
    capacity: Rate | None = None
    delay: Seconds | None = None
    jitter: Seconds | None = Field(None, description="The delay varies evenly by up to this much either way.")
    loss: Annotated[float, Field(ge=0, le=1), from_text(_parse_loss)] | None = Field(
        None, description="The share of packets that is lost, each way."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_pair(cls, value: Any) -> Any:
        return {"ends": value} if isinstance(value, list | tuple) else value

    @model_validator(mode="after")
    def _check_jitter(self) -> Self:
        # To the nanosecond, so that 9ms equals 9000us.
        if round(self.jitter or 0, 9) > round(self.delay or 0, 9):
            raise ValueError("the delay varies by `jitter` either way, so `delay` must be at least as long")
        return self


class HostSpec(Document):
    switch: SwitchName
    ip: IPv4Address | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_switch_name(cls, value: Any) -> Any:
        return {"switch": value} if isinstance(value, str) else value


class Topology(Document):
    switches: dict[SwitchName, SwitchSpec] = Field(min_length=1)
    links: list[LinkSpec] = Field(default=[], max_length=MAX_LINKS, fail_fast=True)
    hosts: dict[HostName, HostSpec] = Field(default={}, max_length=MAX_LINKS)

    @field_validator("switches", mode="before")
    @classmethod
    def _accept_bare_names(cls, value: Any) -> Any:
        if isinstance(value, list | dict) and len(value) > MAX_SWITCHES:
            raise ValueError(f"more than the limit of {MAX_SWITCHES:,}")
        if isinstance(value, list) and all(isinstance(name, str) for name in value):
            _refuse_repeats("the name", value)
            return {name: {} for name in value}
        return {name: spec or {} for name, spec in value.items()} if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        references = [(f"links.{i}", end) for i, link in enumerate(self.links) for end in link.ends]
        references += [(f"hosts.{name}", host.switch) for name, host in self.hosts.items()]
        for field, switch in references:
            if switch not in self.switches:
                raise ValueError(f"{field}: there is no switch {switch!r}")
        _refuse_repeats("the name", [*self.switches, *self.aliases, *self.hosts])
        _refuse_repeats("the alias", self.short_names.values())
        _refuse_repeats("the dpid", self.dpids.values())
        _refuse_repeats("the address", self.addresses.values())
        return self

    @cached_property
    def graph(self) -> "nx.MultiGraph[str]":
        graph: nx.MultiGraph[str] = nx.MultiGraph()
        graph.add_nodes_from(self.switches)
        graph.add_edges_from((*link.ends, {"spec": link}) for link in self.links)
        return graph

    @cached_property
    def cut_edges(self) -> frozenset[frozenset[str]]:
        """The links with no way round, each as the set of its two switches."""
        return frozenset(map(frozenset, nx.bridges(self.graph)))

    @cached_property
    def aliases(self) -> dict[str, str]:
        """The switch that each alias stands for."""
        return {alias: name for name, alias in self.short_names.items() if alias != name}

    @cached_property
    def short_names(self) -> dict[str, str]:
        """Each switch's alias, or else its name. Default dpids, hosts and bridges are named after these."""
        return {name: spec.alias or name for name, spec in self.switches.items()}

    @cached_property
    def dpids(self) -> dict[str, int]:
        numbers = self._switch_numbers(limit=2**64)
        return {name: spec.dpid or numbers[name] for name, spec in self.switches.items()}

    @cached_property
    def names(self) -> dict[int, str]:
        return {dpid: name for name, dpid in self.dpids.items()}

    @cached_property
    def attached_hosts(self) -> dict[str, HostSpec]:
        """The listed hosts or, where none is listed, one on each switch."""
        numbers, taken = self._switch_numbers(limit=2**16), self.switches.keys() | self.aliases
        prefix = "host" if any(f"h{number}" in taken for number in numbers.values()) else "h"
        return self.hosts or {f"{prefix}{n}": HostSpec(switch=name) for name, n in numbers.items()}

    @cached_property
    def addresses(self) -> dict[str, IPv4Address]:
        numbers = _number(self.attached_hosts, limit=2**16)
        return {name: host.ip or default_address(numbers[name]) for name, host in self.attached_hosts.items()}

    @cached_property
    def roles(self) -> dict[str, Tier]:
        stated = {name: spec.role for name, spec in self.switches.items() if spec.role}
        if "core" in stated.values():
            return {name: stated.get(name, "edge") for name in self.switches}
        return roles_by_degree({n: self.graph.degree[n] for n in self.switches if n not in stated}) | stated

    def switch(self, dpid: int) -> SwitchSpec:
        return self.switches[self.names[dpid]] if dpid in self.names else SwitchSpec()

    def link(self, dpids: tuple[int, int], index: int, count: int) -> LinkSpec | None:
        """Describes number `index`, in port order, of the `count` cables found between two switches.

        Where the file lists another number of them, the cable gets the worst of their figures.
        """
        a, b = (self.names.get(dpid, "") for dpid in dpids)
        edges: dict[Any, Any] = self.graph.get_edge_data(a, b, default={})
        listed: list[LinkSpec] = [edge["spec"] for edge in edges.values()]
        if len(listed) == count:
            return listed[index]
        return worst_of(listed) if listed else None

    def _switch_numbers(self, limit: int) -> dict[str, int]:
        return dict(zip(self.switches, _number(self.short_names.values(), limit).values(), strict=True))


def worst_of(links: Sequence[LinkSpec]) -> LinkSpec:
    """One link with the worst of each figure that these links, all between the same two switches, state."""
    return LinkSpec(
        ends=links[0].ends,
        capacity=min((link.capacity for link in links if link.capacity), default=None),
        delay=max((link.delay for link in links if link.delay is not None), default=None),
        jitter=max((link.jitter for link in links if link.jitter is not None), default=None),
        loss=max((link.loss for link in links if link.loss is not None), default=None),
    )


def default_address(host_number: int) -> IPv4Address:
    """The address that Mininet gives to h1, h2 and so on."""
    return IPv4Address("10.0.0.0") + host_number


def roles_by_degree(degrees: Mapping[N, int]) -> dict[N, Tier]:
    """The best-connected quarter is core: at least two of four or more, so that backups have a place."""
    cores = max(len(degrees) // 4, 2 if len(degrees) >= 4 else 1)
    ranked = sorted(degrees, key=lambda node: -degrees[node])
    return {node: "core" if rank < cores else "edge" for rank, node in enumerate(ranked)}


def _number(names: Collection[str], limit: int) -> dict[str, int]:
    """The number in each name, as in Mininet, if all differ. Otherwise the position, from 1."""
    numbers = [int(found[0]) if (found := re.search(r"\d+", name)) else 0 for name in names]
    usable = len(set(numbers)) == len(numbers) and all(0 < number < limit for number in numbers)
    return dict(zip(names, numbers if usable else range(1, len(names) + 1), strict=True))


def _refuse_repeats(what: str, values: Iterable[Hashable]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{what} {excerpt(str(value))} is used twice")

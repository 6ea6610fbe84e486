"""Multicast's part of the REST API."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from functools import partial

from fastapi import APIRouter

from controller_apps.fabric.access import locate
from controller_apps.fabric.calls import Call
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import PortId, Role
from controller_apps.multicast.groups import Groups
from controller_apps.multicast.messages import as_text, ip_version
from controller_apps.multicast.request import GroupRequest, group_address
from controller_apps.multicast.state import Endpoint, StaticGroup
from controller_apps.multicast.views import GroupView, UsageView, address_order, group_views, usage_views
from flowhelm.core.errors import InputError, NotFoundError

_GROUPS_PER_CALL = 50  # So that a long list does not keep joins waiting.


def build_router(fabric: Fabric, groups: Groups, call: Call) -> APIRouter:
    router = APIRouter(tags=["groups"])

    def views(addresses: list[str]) -> list[GroupView]:
        def up_to_date(some: list[str]) -> list[GroupView]:
            fabric.catch_up()
            return list(group_views(fabric, groups, filter(groups.has, some)))

        parts = (addresses[start : start + _GROUPS_PER_CALL] for start in range(0, len(addresses), _GROUPS_PER_CALL))
        return [view for part in parts for view in call(partial(up_to_date, part))]

    def put(requests: list[GroupRequest]) -> list[GroupView]:
        for address, count in Counter(request.group for request in requests).items():
            if count > 1:
                raise InputError(f"group {address} is given twice")
        endpoints = _find_endpoints(fabric, call, {name for r in requests for name in r.members + r.sources})
        call(lambda: groups.put_static([_static_group(fabric, request, endpoints) for request in requests])).result()
        return views([request.group for request in requests])

    @router.get("/groups")
    def list_groups() -> list[GroupView]:
        """Each group that has a member or a source, or is static."""
        return views(sorted(call(groups.addresses), key=address_order))

    @router.post("/groups", responses={409: {"description": "Refused, with the reason."}})
    def add_group(request: GroupRequest) -> GroupView:
        """Sets a static group, in place of any with its address. Answers when it is stored and installed."""
        return put([request])[0]

    @router.post("/groups/batch", responses={409: {"description": "Refused, with the reason."}})
    def add_groups(requests: list[GroupRequest]) -> list[GroupView]:
        """Sets many static groups, all or none."""
        return put(requests)

    @router.get("/groups/usage")
    def list_usage() -> list[UsageView]:
        """How near each host port is to its limits."""
        return call(lambda: usage_views(fabric, groups))

    @router.get("/groups/{address}")
    def show_group(address: str) -> GroupView:
        for view in views([group_address(address)]):
            return view
        raise NotFoundError(f"group {address} has no member and no source")

    @router.delete("/groups/{address}", status_code=204)
    def remove_group(address: str) -> None:
        """Removes what is static of a group. Hosts that have joined it stay."""
        call(lambda: groups.remove_static(group_address(address))).result()

    return router


def _find_endpoints(fabric: Fabric, call: Call, names: Collection[str]) -> dict[str, Endpoint]:
    ports = call(lambda: {name: port for name in names if (port := _named_port(fabric, name))})
    others = sorted(set(names) - ports.keys())
    hosts = zip(others, locate(fabric, call, *others), strict=True)
    return {name: Endpoint(name, port) for name, port in ports.items()} | {
        name: Endpoint(name, host.port, host.mac) for name, host in hosts
    }


def _named_port(fabric: Fabric, name: str) -> PortId | None:
    with suppress(NotFoundError):
        fabric.hosts.identify(name)
        return None
    switch, _, number = name.rpartition(":")
    if not (switch and number.isdecimal() and len(number) <= 10):
        return None
    port_id = PortId(fabric.network.find_switch(switch).dpid, int(number))
    port = fabric.network.port(port_id)
    if port is None or port.role in (Role.LINK, Role.UPF):
        raise NotFoundError(f"switch {switch} has no host port {number}")
    return port_id


def _static_group(fabric: Fabric, request: GroupRequest, endpoints: dict[str, Endpoint]) -> StaticGroup:
    members = tuple(endpoints[name] for name in dict.fromkeys(request.members))
    version = ip_version(request.group)
    sources = tuple(_as_source(fabric, endpoints[name], version) for name in dict.fromkeys(request.sources))
    return StaticGroup(request.group, members, sources, request.max_delay)


def _as_source(fabric: Fabric, endpoint: Endpoint, version: int) -> Endpoint:
    """It sends from the address that names it or, failing that, from a known one of the group's family."""
    if not endpoint.mac:
        raise InputError(f"sources: {endpoint.name} is a port: name the host that sends")
    named, host = fabric.hosts.identify(endpoint.name), fabric.hosts.by_mac.get(endpoint.mac)
    known = [address for address in (host.addresses if host else ()) if not address.is_link_local]
    for address in known if isinstance(named, str) else [named, *known]:
        if address.version == version:
            return endpoint._replace(address=as_text(address.packed))
    raise InputError(f"sources: no IPv{version} address of {endpoint.name} is known: name the host by one")

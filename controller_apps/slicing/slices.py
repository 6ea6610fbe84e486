"""The life of slices: admitted, installed, re-embedded or degraded after failures, and removed."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import Role
from controller_apps.slicing.intake import Intake, Ticket
from controller_apps.slicing.register import Register
from controller_apps.slicing.request import SliceRequest
from controller_apps.slicing.resources import Resources
from controller_apps.slicing.rules import slice_entries
from controller_apps.slicing.state import Endpoint, Slice
from flowhelm.core.clock import steady_time, wall_clock_offset
from flowhelm.core.errors import InputError, RefusedError
from flowhelm.core.store import Records
from switch_models.pipeline import Kind, Owner

log = logging.getLogger("slicing")

_RETRY_SECONDS = 3.0
_LEAST_CLOCK_STEP = 0.5


class _Declared(NamedTuple):
    """What a slice's entries were computed from, and the switches that it depends on."""

    slice_: Slice
    upf_port: int | None
    switches: frozenset[int]


class Slices:
    def __init__(self, fabric: Fabric, clock: Callable[[], float] = steady_time) -> None:
        self._fabric, self._clock = fabric, clock
        self._offset = wall_clock_offset()  # Of the wall clock that the slices' `expires` are stated in.
        self._records = Records(fabric.store, "slices", Slice)
        self._register = Register(self._records.load())
        self.by_id = self._register.by_id
        self.resources = Resources(fabric)
        self.intake = Intake(self.resources, clock)
        self._declared: dict[int, _Declared] = {}
        self._installing: set[int] = set()
        self._next_retry = 0.0
        fabric.owner_names[Kind.SLICE] = self._owner_name
        fabric.on_network_change.append(self._review)
        fabric.on_tick.append(self._tick)
        # A machine may boot with its clock far behind, and no slice has more than its whole duration left.
        now = self._wall_time()
        self._reschedule(lambda slice_: min(slice_.expires, now + slice_.terms.duration))
        self._expire()
        fabric.network.touch_all()  # The review that follows declares what was stored.

    def get(self, name: str) -> Slice:
        return self._register.get(name)

    def plan(self, request: SliceRequest, macs: Sequence[str]) -> Slice:
        """The slice that the request would get now, between the hosts with these addresses. Takes nothing."""
        return self.intake.try_out(self._draft(request, macs))

    def add(self, request: SliceRequest, macs: Sequence[str]) -> Future[Slice]:
        """Done when the switches have confirmed the slice, or when a refused one has been cleared away."""
        result: Future[Slice] = Future()
        result.set_running_or_notify_cancel()  # A caller that gives up cannot take the answer away.
        self.intake.receive(Ticket(partial(self._draft, request, macs), partial(self._install, result), result))
        return result

    def remove(self, name: str) -> Future[None]:
        """Done when the switches have confirmed it."""
        slice_ = self.get(name)
        self._records.save({str(slice_.id): None}, durable=True)
        self._drop(slice_, "was removed")
        result: Future[None] = Future()
        self._fabric.reconciler.when_installed(lambda: result.set_result(None))
        return result

    def _draft(self, request: SliceRequest, macs: Sequence[str]) -> Slice:
        """The slice with no number and no embedding yet."""
        self._fabric.catch_up()
        self._follow_wall_clock()
        first, second = (self._endpoint(name, mac) for name, mac in zip(request.endpoints, macs, strict=True))
        if first.port == second.port:
            raise InputError("endpoints: both are on one port, so their traffic crosses no switch")
        terms = request.terms()
        draft = Slice(0, request.name or "", terms, (first, second), self._wall_time() + terms.duration, None, 0)
        self._register.refuse_clashes(draft)
        return draft

    def _install(self, result: Future[Slice], planned: Slice) -> Slice:
        slice_ = self._register.number(planned)
        self._records.save({str(slice_.id): slice_}, durable=True)
        self._take_effect(slice_)
        self._installing.add(slice_.id)
        self._fabric.reconciler.when_installed(lambda: self._conclude(slice_, result))
        return slice_

    def _conclude(self, admitted: Slice, result: Future[Slice]) -> None:
        self._installing.discard(admitted.id)
        slice_ = self.by_id.get(admitted.id)
        problem = slice_ and (slice_.reason or self._refusals().get(slice_.id) or self._silence(slice_))
        if slice_ and problem:
            self._records.save_soon({str(slice_.id): None})
            self._fabric.store.checkpoint()  # Or the file alone would still have it.
            self._drop(slice_, f"was refused: {problem}")
            self._fabric.reconciler.when_installed(lambda: result.set_exception(RefusedError(problem)))
        else:
            log.info("slice %s was admitted", admitted.name)
            result.set_result(slice_ or admitted)

    def _tick(self) -> None:
        self._follow_wall_clock()
        self._expire()
        for number, problem in self._refusals().items():
            if number in self.by_id and self.by_id[number].embedding and number not in self._installing:
                # Half a slice would swallow its traffic, which the fabric can still carry as best effort.
                self._change(replace(self.by_id[number], embedding=None, failure=problem, shortage=""))
                self._next_retry = self._clock() + _RETRY_SECONDS
        if self._clock() >= self._next_retry:
            self._fabric.catch_up()
            self._repair({})
        self.intake.tick()

    def _wall_time(self) -> float:
        return self._clock() + self._offset

    def _follow_wall_clock(self) -> None:
        """When the wall clock steps, each slice's end moves with it, so that the time it has left stays the same."""
        if abs(step := wall_clock_offset() - self._offset) >= _LEAST_CLOCK_STEP:
            log.info("the wall clock stepped by %+.1f s; slices keep the time that they had left", step)
            self._offset += step
            self._reschedule(lambda slice_: slice_.expires + step)

    def _reschedule(self, end_of: Callable[[Slice], float]) -> None:
        moved = [replace(old, expires=end) for old in self.by_id.values() if (end := end_of(old)) != old.expires]
        for slice_ in moved:
            self._register.put(slice_)
        if moved:
            self._records.save_soon({str(slice_.id): slice_ for slice_ in moved})
            self._fabric.store.checkpoint()

    def _expire(self) -> None:
        now = self._wall_time()
        expired = [slice_ for slice_ in self.by_id.values() if slice_.expires <= now]
        self._records.save_soon({str(slice_.id): None for slice_ in expired})
        for slice_ in expired:
            self._drop(slice_, "expired")

    def _review(self) -> None:
        """After a change of the network, slices that are unharmed keep their place, and the rest look for one."""
        touched = self.resources.follow(self._fabric.touched)
        concerned = [
            slice_
            for number, slice_ in self.by_id.items()
            if number not in self._declared or not touched.isdisjoint(self._declared[number].switches)
        ]
        for slice_ in concerned:
            self.resources.release(slice_.owner)
        failures = {}
        for slice_ in concerned:
            if not slice_.embedding:
                continue
            unplugged = (f"{e.name} left its port" for e in slice_.endpoints if not self._is_plugged_in(e))
            if failure := next(unplugged, None) or self.resources.obstacle(slice_.running, slice_.embedding):
                failures[slice_.id] = failure
            else:
                self._take_effect(slice_)
        self._repair(failures)

    def _repair(self, failures: dict[int, str]) -> None:
        """Embeds anew the slices that these failures hit, and the degraded ones: URLLC first, then the oldest."""
        self._next_retry = self._clock() + _RETRY_SECONDS
        ailing = [slice_ for slice_ in self.by_id.values() if slice_.id in failures or slice_.failure]
        for old in sorted(ailing, key=lambda slice_: slice_.terms.type != "urllc"):
            self.resources.release(old.owner)
            failure = failures.get(old.id, old.failure)
            try:
                new = self._moved(old, has_backups=True)
            except RefusedError as refusal:
                new = old
                if old.id in failures or not old.embedding:
                    new = replace(old, embedding=None)
                    if old.terms != old.terms.without_backups():
                        with suppress(RefusedError):
                            new = self._moved(old, has_backups=False)
                new = replace(new, failure=failure, shortage=str(refusal))
            self._change(new)

    def _moved(self, old: Slice, has_backups: bool) -> Slice:
        first, second = (e if self._is_plugged_in(e) else self._endpoint(e.name, e.mac) for e in old.endpoints)
        if first.port == second.port:
            raise RefusedError("both endpoints are on one port")
        new = replace(old, endpoints=(first, second), has_backups=has_backups, failure="", shortage="")
        embedding = self.resources.embed(new, self.intake.admission.policy.placement, _old_places(old))
        # A new label, so that the new path is complete before any packet is sent along it.
        return replace(new, embedding=embedding, label=self._register.new_label())

    def _change(self, slice_: Slice) -> None:
        if slice_ != self.by_id[slice_.id]:
            self._records.save_soon({str(slice_.id): slice_})
            outcome = f"is degraded: {slice_.reason}" if slice_.failure else "was re-embedded"
            log.warning("slice %s %s", slice_.name, outcome)
        self._take_effect(slice_)

    def _take_effect(self, slice_: Slice) -> None:
        self._register.put(slice_)
        self.resources.release(slice_.owner)
        if embedding := slice_.embedding:
            self.resources.hold(slice_.owner, slice_.running, embedding)
            upf_port = self.resources.upf_ports.get(embedding.nodes[slice_.terms.graph.upf])
            if self._declared.get(slice_.id, ())[:2] != (slice_, upf_port):
                self._declared[slice_.id] = _Declared(slice_, upf_port, slice_.switches)
                entries = slice_entries(slice_, embedding, upf_port, self._fabric.network)
                self._fabric.reconciler.declare(slice_.owner, entries)
        else:
            self._withdraw(slice_)

    def _withdraw(self, slice_: Slice) -> None:
        self._declared.pop(slice_.id, None)
        self._fabric.reconciler.withdraw(slice_.owner)

    def _drop(self, slice_: Slice, how: str) -> None:
        log.info("slice %s %s", slice_.name, how)
        self._register.remove(slice_.id)
        self.resources.release(slice_.owner)
        self._withdraw(slice_)
        self._next_retry = 0.0  # A degraded slice may fit now.

    def _endpoint(self, name: str, mac: str) -> Endpoint:
        if host := self._fabric.hosts.by_mac.get(mac):
            return Endpoint(name, mac, host.port, self._fabric.network[host.port].mac)
        raise RefusedError(f"{name} is on no port")

    def _is_plugged_in(self, endpoint: Endpoint) -> bool:
        """While its port is up, an endpoint stays there, so that nobody gets a slice by borrowing an address."""
        port = self._fabric.network.port(endpoint.port)
        return port is not None and port.up and port.mac == endpoint.port_mac and port.role in (Role.HOST, Role.PROBING)

    def _refusals(self) -> dict[int, str]:
        return {
            refusal.owner.number: self._fabric.refusal_cause(refusal)
            for refusal in reversed(self._fabric.reconciler.refusals())
            if refusal.owner and refusal.owner.kind == Kind.SLICE
        }

    def _silence(self, slice_: Slice) -> str | None:
        for dpid in self._fabric.reconciler.switches_of(slice_.owner):
            if not self._fabric.reconciler.is_responsive(dpid):
                return f"switch {self._fabric.network.switch_name(dpid)} did not confirm its rules"
        return None

    def _owner_name(self, owner: Owner) -> str:
        return f"slice {self.by_id[owner.number].name if owner.number in self.by_id else owner.number}"


def _old_places(slice_: Slice) -> dict[str, list[int]]:
    """Each function stays where it is if it can, and else goes to where its backup was."""
    nodes, functions = slice_.embedding.nodes if slice_.embedding else {}, slice_.terms.graph.functions
    return {name: [node, *(nodes[b] for b in nodes if functions[b].backup_of == name)] for name, node in nodes.items()}

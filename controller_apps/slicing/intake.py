"""Puts live requests before the admission policy: at once, or together at the end of a window."""

from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from controller_apps.slicing.admission import Admission
from controller_apps.slicing.demand import Demand
from controller_apps.slicing.pricing import Pricing
from controller_apps.slicing.resources import Resources
from controller_apps.slicing.settings import Settings
from controller_apps.slicing.state import MAX_SLICES, Slice
from flowhelm.core.errors import RefusedError
from flowhelm.learning.decisions import Decisions


class Ticket(NamedTuple):
    draft: Callable[[], Slice]  # Asked again before the decision, since hosts move and names get taken meanwhile.
    install: Callable[[Slice], Slice]
    result: Future[Slice]


class Intake:
    def __init__(self, resources: Resources, clock: Callable[[], float]) -> None:
        self._resources, self._clock = resources, clock
        self.decisions = Decisions()
        self.settings = Settings()
        self.admission = Admission(self.settings.policy, self.settings.new_policy, {}, self.decisions)
        self.requests: Counter[str] = Counter()  # By type, as is the next.
        self.admitted: Counter[str] = Counter()
        self.waiting: list[Ticket] = []
        self._window_ends = 0.0

    def configure(self, settings: Settings) -> None:
        """A reload that keeps the default policy keeps the prices that it has learned."""
        old, new = self.admission.policy, settings.new_policy
        self.settings = settings
        policy = old if type(old) is type(new) is Pricing else new
        self.admission = Admission(settings.policy, policy, settings.floors, self.decisions)

    def try_out(self, draft: Slice) -> Slice:
        return self._decide(draft, self._demand(draft), dry_run=True)

    def receive(self, ticket: Ticket) -> None:
        """Raises what can be said at once."""
        draft = ticket.draft()
        if not self.admission.policy.uses_windows:
            self._admit(ticket, draft, self._demand(draft))
            return
        if len(self.waiting) >= MAX_SLICES:
            raise RefusedError(f"no capacity: {MAX_SLICES} requests are waiting for this window to end")
        if not self.waiting:
            self._window_ends = self._clock() + self.settings.window
        self.waiting.append(ticket)

    def tick(self) -> None:
        if not self.waiting or self._clock() < self._window_ends:
            return
        waiting, self.waiting = self.waiting, []
        tickets, demands = [], []
        for ticket in waiting:
            with _answering(ticket):
                demands.append(self._demand(ticket.draft()))
                tickets.append(ticket)
        for position in self.admission.prioritise(demands, self._resources.substrate()):
            with _answering(ticket := tickets[position]):
                self._admit(ticket, ticket.draft(), demands[position])

    def _demand(self, draft: Slice) -> Demand:
        return self._resources.demand(draft, 1.0 if self.settings.tariff else None)

    def _decide(self, draft: Slice, demand: Demand, dry_run: bool = False) -> Slice:
        placement = self.admission.decide(demand, self._resources.substrate(), self._clock(), dry_run)
        return replace(draft, embedding=self._resources.embedding(draft.terms, demand, placement))

    def _admit(self, ticket: Ticket, draft: Slice, demand: Demand) -> None:
        self.requests[demand.type] += 1
        try:
            name = ticket.install(self._decide(draft, demand)).name
        except RefusedError as refusal:
            name = draft.name or f"{demand.type} from {draft.endpoints[0].name} to {draft.endpoints[1].name}"
            self._record(name, demand, "refused", str(refusal))
            raise
        self.admitted[demand.type] += 1
        self._record(
            name, demand, "admitted", "it fits" + ", and the policy has no objection" * bool(self.admission.inputs)
        )

    def _record(self, name: str, demand: Demand, outcome: str, reason: str) -> None:
        inputs = {"type": demand.type, "duration": demand.duration, **self.admission.inputs}
        self.decisions.record(self.admission.name, name, outcome, reason, **inputs)


@contextmanager
def _answering(ticket: Ticket) -> Iterator[None]:
    """Whatever goes wrong with one request of a window is that request's answer."""
    try:
        yield
    except Exception as error:
        ticket.result.set_exception(error)

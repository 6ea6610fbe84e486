"""The admitted slices, indexed so that a request costs the same however many there are."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import count

from controller_apps.slicing.state import LABELS, MAX_SLICES, Slice
from flowhelm.core.errors import NotFoundError, RefusedError


class Register:
    def __init__(self, stored: Iterable[Slice]) -> None:
        self.by_id: dict[int, Slice] = {}
        self._by_name: dict[str, Slice] = {}
        self._by_traffic: dict[tuple[object, ...], Slice] = {}
        self._labels: set[int] = set()
        for slice_ in sorted(stored, key=lambda slice_: slice_.id):
            self.put(slice_)
        self._ids = count(max(self.by_id, default=0) + 1)
        self._turns = count((max(self._labels, default=0) + 1) // 2)

    def get(self, name: str) -> Slice:
        if name not in self._by_name:
            raise NotFoundError(f"there is no slice {name!r}")
        return self._by_name[name]

    def put(self, slice_: Slice) -> None:
        if old := self.by_id.get(slice_.id):
            self._labels.discard(old.label)
        self.by_id[slice_.id] = self._by_name[slice_.name] = self._by_traffic[_traffic(slice_)] = slice_
        self._labels.add(slice_.label)

    def remove(self, number: int) -> None:
        slice_ = self.by_id.pop(number)
        del self._by_name[slice_.name], self._by_traffic[_traffic(slice_)]
        self._labels.discard(slice_.label)

    def refuse_clashes(self, draft: Slice) -> None:
        if len(self.by_id) >= MAX_SLICES:
            raise RefusedError(f"no capacity: the limit is {MAX_SLICES} slices")
        if draft.name in self._by_name:
            raise RefusedError(f"there is a slice named {draft.name} already")
        if other := self._by_traffic.get(_traffic(draft)):
            raise RefusedError(f"slice {other.name} carries this traffic already: give the new one another port")

    def number(self, draft: Slice) -> Slice:
        """Gives it an id, a label and, if it has none, a name."""
        number = next(n for n in self._ids if f"{draft.terms.type}-{n}" not in self._by_name)
        return replace(draft, id=number, name=draft.name or f"{draft.terms.type}-{number}", label=self.new_label())

    def new_label(self) -> int:
        """In rotation, so that a label is not reused while its old rules or packets may be about."""
        return next(label for turn in self._turns if (label := LABELS[turn % len(LABELS)]) not in self._labels)


def _traffic(slice_: Slice) -> tuple[object, ...]:
    """Without a port, it makes no difference which endpoint is the first."""
    macs = [endpoint.mac for endpoint in slice_.endpoints]
    return (slice_.terms.port, *(macs if slice_.terms.port else sorted(macs)))

"""A bounded table of keys under a replacement policy."""

from functools import cache

import numpy as np

from flowhelm.core.errors import InputError
from flowhelm.core.plugins import explain
from flowhelm.learning.decisions import Decisions
from switch_models.cache.compiling import compile_for
from switch_models.cache.plugins import supervise
from switch_models.cache.policies import POLICIES, Maker
from switch_models.cache.requests import REQUEST, Action, Records, Request, make_requests
from switch_models.cache.serving import OUTCOME, serve
from switch_models.cache.slots import Shape, new_slots

MAX_SIZE = 2**24


class Table:
    def __init__(self, shape: Shape, policy: str | Maker = "default", decisions: Decisions | None = None) -> None:
        """Compiles the policy if numba has not cached it, so that no request waits for that."""
        if not 1 <= shape.size <= MAX_SIZE or shape.ways < 1:
            raise InputError(f"a cache holds from 1 to {MAX_SIZE:,} entries, not {shape.size:,}")
        self.shape = shape
        self.decisions = decisions or Decisions()  # Of a user's policy.
        make = POLICIES.find(policy) if isinstance(policy, str) else policy
        try:
            self.policy = make(shape)
        except Exception as error:
            raise InputError(f"cannot make the cache policy: {explain(error)}") from error
        self._compiled, self._supervisor = supervise(self.policy, self.decisions)
        self._slots = new_slots(shape)
        examples = self._slots, self._compiled, np.zeros(0, REQUEST), np.zeros(0, OUTCOME), True
        self._serve = compile_for(serve, type(self._compiled), *examples)
        if self._supervisor and make is not _OneSlot:
            _compile_calls_to_python()

    def __len__(self) -> int:
        return int(self._slots.used.sum())

    @property
    def fallbacks(self) -> int:
        """How often LRU chose the victim because `default` had given way to it, or a user's policy failed."""
        return self.decisions.fallbacks.total() + int(getattr(self._compiled, "fallbacks", 0))

    def serve(self, requests: Records, hits_are_seen: bool = True) -> Records:
        """Takes the requests in order. For each it gives:

        - `held`: whether the table had the key
        - `slot`: the key's slot, or NOWHERE if it neither was held nor entered
        - `victim`: the key that it put out of that slot, or NO_KEY

        Where hits are not seen, the policy learns of them only from POLLED requests.
        """
        if requests.dtype != REQUEST or not requests.flags.carray or requests.ndim != 1:
            raise TypeError("a table takes requests as `make_requests` makes them")
        outcomes = np.empty(len(requests), OUTCOME)
        self._serve(self._slots, self._compiled, requests, outcomes, hits_are_seen)
        return outcomes


class _OneSlot:
    def __init__(self, shape: Shape) -> None:
        pass

    def evict(self, request: Request) -> int:
        return 0


@cache
def _compile_calls_to_python() -> None:
    """numba compiles each of these at its first use, and caches none. A stand-in keeps them from the user's policy."""
    actions = np.array([Action.ENTER] * 3 + [Action.REMOVE])
    Table(Shape(sets=1, ways=1), _OneSlot).serve(make_requests(np.array([1, 1, 2, 2]), action=actions))

"""A bounded table of keys under a replacement policy."""

import numpy as np

from flowhelm.core.errors import InputError
from flowhelm.learning.decisions import Decisions
from switch_models.cache.compiling import kernel_for
from switch_models.cache.plugins import supervise
from switch_models.cache.policies import POLICIES, Maker
from switch_models.cache.requests import REQUEST, Records
from switch_models.cache.serving import OUTCOME, serve
from switch_models.cache.slots import Shape, new_slots

MAX_SIZE = 2**24


class Table:
    def __init__(self, shape: Shape, policy: str | Maker = "default") -> None:
        """Compiles the policy if numba has not cached it, so that no request waits for that."""
        if not 1 <= shape.size <= MAX_SIZE or shape.ways < 1:
            raise InputError(f"a cache holds from 1 to {MAX_SIZE:,} entries, not {shape.size:,}")
        self.shape = shape
        self.decisions = Decisions()  # Counts the times that a user's policy failed, and LRU decided.
        self.policy = (POLICIES.find(policy) if isinstance(policy, str) else policy)(shape)
        self._compiled, self._supervisor = supervise(self.policy, self.decisions)
        self._slots = new_slots(shape)
        self._serve = kernel_for(serve, type(self._compiled))
        self.serve(np.zeros(0, REQUEST))

    def __len__(self) -> int:
        return int(self._slots.used.sum())

    def serve(self, requests: Records, hits_are_seen: bool = True) -> Records:
        """Takes the requests in order. For each it gives:

        - `held`: whether the table had the key
        - `slot`: the key's slot, or NOWHERE if it neither was held nor entered
        - `victim`: the key that it put out of that slot, or NO_KEY

        Where hits are not seen, the policy learns of them only from POLLED requests.
        """
        outcomes = np.empty(len(requests), OUTCOME)
        self._serve(self._slots, self._compiled, requests, outcomes, hits_are_seen)
        return outcomes

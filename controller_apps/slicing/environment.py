"""The paper's decision problem as the Gymnasium environment `flowhelm/SliceAdmission-v0`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from controller_apps.slicing.admission import Admission
from controller_apps.slicing.demand import CPU_COST, HOP_COST, HOPS_PAID
from controller_apps.slicing.setups import Setup
from controller_apps.slicing.simulate import Simulation
from controller_apps.slicing.weights import ACTIONS, FEATURES, State, Weighted, state_of
from flowhelm.learning.decisions import OfflineDecisions


class SliceAdmission(gymnasium.Env[State, int]):
    """A step decides one window that has requests. An episode is a run from an idle network, on training data.

    The reward is what the running slices earn each second after the decision, as a share of what the whole substrate
    could. Over time that adds up to the paper's equation 4, without the noise of each slice's random duration.
    """

    def __init__(self, setup: Setup | str = "paper", rate: float | None = None, quotas: bool = True) -> None:
        """`setup` may be a scenario's name."""
        self.observation_space = Box(0, 1, (len(FEATURES),), np.float32)
        self.action_space = Discrete(len(ACTIONS))  # type: ignore[assignment]
        self._setup, self._rate = Setup.of(setup) if isinstance(setup, str) else setup, rate
        self._admission = Admission("agent", Weighted(lambda _: self._action, quotas), {}, OfflineDecisions())
        self._action = self._window = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[State, dict[str, Any]]:
        super().reset(seed=seed)
        workload = self._setup.workload(self._rate, int(self.np_random.integers(2**31)), "train")
        self._simulation, self._windows, self._window = Simulation(workload, self._admission), workload.windows, 0
        graph = self._simulation.substrate.graph
        self._most_profit = float(CPU_COST[graph.tier] @ graph.cpu + HOP_COST * (HOPS_PAID - 1) * graph.capacity.sum())
        return state_of(self._simulation.substrate), {}

    def step(self, action: int) -> tuple[State, float, bool, bool, dict[str, Any]]:
        if not self.action_space.contains(action):
            raise ValueError(f"an action is a number from 0 to {len(ACTIONS) - 1}, not {action!r}")
        self._action = int(action)
        time, demands = self._windows[self._window]
        admitted = self._simulation.decide(time, demands)
        reward = self._simulation.earning / (self._most_profit or 1)
        self._window += 1
        is_over = self._window == len(self._windows)
        self._simulation.expire(time if is_over else self._windows[self._window][0])
        counts = {"requests": len(demands), "admitted": len(admitted)}
        return state_of(self._simulation.substrate), reward, False, is_over, counts


gymnasium.register("flowhelm/SliceAdmission-v0", f"{__name__}:SliceAdmission")

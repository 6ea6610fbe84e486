"""Aurora's task as the Gymnasium environment `flowhelm/Aurora-v0`, and as many of them stepped in one call."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import gymnasium
import numpy as np
from numba import typeof
from numba.extending import register_jitable

from controller_apps.rate_control import aurora
from controller_apps.rate_control.links import Link, add_senders, paper_link
from controller_apps.rate_control.packets import LINK, PACKET, SENDER, Array, advance, begin_interval, end_interval
from flowhelm.learning.kernels import compiled

STEPS = 400
LARGEST_ACTION = 40.0  # Doubles or halves the rate.
_LARGEST_STATISTIC = 1e4
_FASTEST_RATE = 1000.0  # The authors' bound, twice their fastest link.

for _shared in (aurora.statistics, aurora.changed_rate, aurora.reward):
    register_jitable(_shared)


class Episodes:
    """The state of several independent episodes, each with one learner."""

    def __init__(self, count: int, history: int = aurora.HISTORY, cubic_rivals: int = 0) -> None:
        self.observations = np.zeros((count, 3 * history), np.float32)
        self.rewards = np.zeros(count)
        self.links = np.zeros(count, LINK)
        self._senders = np.zeros((count, 1 + cubic_rivals), SENDER)
        self._rings = np.zeros((count, 1), PACKET)
        self._schedules = np.zeros((count, 1, 2))
        self._facts = np.zeros((count, 3))  # The schedule's length, the fastest rate, and the lowest mean RTT.
        self._delays = np.zeros(1, np.int64)  # Not used.
        self._actions = np.zeros(count, np.float32)
        self._run = self._bind()

    @property
    def rates(self) -> Array:
        return self._senders["rate"][:, 0]

    def reset(self, index: int, link: Link, random: np.random.Generator) -> None:
        self._make_room(link)
        schedule = link.capacity.schedule
        self._schedules[index, : len(schedule)] = schedule
        self.links[index] = link.record(-1, random)[0]
        rivals = self._senders.shape[1] - 1
        self._senders[index] = add_senders(link, [0.0] * (1 + rivals), [False] + [True] * rivals)
        self.rates[index] = random.uniform(0.3, 1.5) * link.capacity.mean
        self._senders["interval_end"][index, 0] = 3 * link.rtt  # The authors' warm-up, which fills the pipe.
        self._facts[index] = len(schedule), max(_FASTEST_RATE, 2 * link.capacity.mean), math.inf
        self.observations[index] = aurora.AT_REST * (self.observations.shape[1] // 3)
        self._run(index, index + 1)

    def step(self, actions: Array) -> None:
        self._actions[...] = actions
        self._run(0, len(self._actions))

    def _bind(self) -> Callable[[int, int], None]:
        """To the compiled code itself: numba would check these arrays' types anew at each call, a fifth of a step."""
        state = self.links, self._senders, self._rings, self._schedules, self._facts, self._delays
        arrays = self._actions, *state, self.observations, self.rewards
        return partial(cast(Any, _step).compile(tuple(map(typeof, (*arrays, 0, 0)))), *arrays)

    def _make_room(self, link: Link) -> None:
        more_packets = link.ring_size - self._rings.shape[1]
        more_rows = len(link.capacity.schedule) - self._schedules.shape[1]
        if more_packets > 0:
            # Positions wrap at the ring's length, so repeating the ring keeps the other episodes whole.
            self._rings = np.tile(self._rings, (1, 1 + more_packets // self._rings.shape[1]))
        if more_rows > 0:
            self._schedules = np.concatenate([self._schedules, np.zeros((len(self.links), more_rows, 2))], axis=1)
        if more_packets > 0 or more_rows > 0:
            self._run = self._bind()


class AuroraEnv(gymnasium.Env[Array, Array]):
    """Each episode is 400 monitor intervals on a link that `links` draws: by default, one of the paper's."""

    def __init__(
        self,
        history: int = aurora.HISTORY,
        links: Callable[[np.random.Generator], Link] = paper_link,
        cubic_rivals: int = 0,
    ) -> None:
        self.observation_space, self.action_space = spaces(history)
        self._draw_link = links
        self._episodes = Episodes(1, history, cubic_rivals)
        self._observation = self._episodes.observations[0]
        self._steps_left = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._episodes.reset(0, self._draw_link(self.np_random), self.np_random)
        self._steps_left = STEPS
        return self._observation.copy(), {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        if self._steps_left <= 0:
            raise gymnasium.error.ResetNeeded("call reset() to begin an episode")
        self._episodes.step(action)
        self._steps_left -= 1
        return self._observation.copy(), self._episodes.rewards.item(), False, not self._steps_left, {}


def spaces(history: int) -> tuple[gymnasium.spaces.Box, gymnasium.spaces.Box]:
    return (
        gymnasium.spaces.Box(-_LARGEST_STATISTIC, _LARGEST_STATISTIC, (3 * history,), np.float32),
        gymnasium.spaces.Box(-LARGEST_ACTION, LARGEST_ACTION, (1,), np.float32),
    )


@compiled(error_model="numpy")
def _step(
    actions: Array,
    links: Array,
    senders: Array,
    rings: Array,
    schedules: Array,
    facts: Array,
    delays: Array,
    observations: Array,
    rewards: Array,
    first: int,
    end: int,
) -> None:
    for episode in range(first, end):
        link, learner, history = links[episode], senders[episode, 0], observations[episode]
        rows, fastest, least_rtt = facts[episode, 0], facts[episode, 1], facts[episode, 2]
        if not rows:
            continue  # It has not been reset yet.
        if link.now:
            action = 0.0 if math.isnan(actions[episode]) else actions[episode]
            rate = aurora.changed_rate(learner.rate, min(max(action, -LARGEST_ACTION), LARGEST_ACTION))
            begin_interval(learner, min(rate, fastest), learner.rtt / 2)
        while True:
            due = advance(link, senders[episode], rings[episode], schedules[episode, : int(rows)], delays)
            interval = end_interval(senders[episode, due], 0.0)
            if not due:
                break
            begin_interval(senders[episode, due], 0.0, interval.rtt)
        least_rtt = facts[episode, 2] = min(least_rtt, interval.rtt)
        for position in range(len(history) - 3):
            history[position] = history[position + 3]
        for position, value in enumerate(aurora.statistics(interval, least_rtt)):
            history[position - 3] = min(max(value, -_LARGEST_STATISTIC), _LARGEST_STATISTIC)
        rewards[episode] = aurora.reward(interval)


gymnasium.register("flowhelm/Aurora-v0", f"{__name__}:AuroraEnv")

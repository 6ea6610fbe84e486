"""The paper's problem as a Gymnasium environment, `flowhelm/Multicast-v0`."""

from typing import Any

import gymnasium
import numpy as np

from controller_apps.multicast.pearl.episodes import Episode, Singles, Task
from controller_apps.multicast.pearl.forms import PAPER, PAPER_NODES
from controller_apps.multicast.pearl.tasks import DENSITIES, paper_problem
from controller_apps.multicast.steiner.problem import Flags
from flowhelm.core.errors import InputError


class MulticastEnv(gymnasium.Env[Singles, np.int64]):
    """Each reset draws a new network and group. An action that the mask forbids costs 1 and changes nothing."""

    def __init__(self, setting: str = "random") -> None:
        if setting not in DENSITIES:
            raise InputError(f"there is no setting {setting!r}: choose from {', '.join(DENSITIES)}")
        self._setting = setting
        self.observation_space = gymnasium.spaces.Box(-1, 1, (PAPER_NODES, PAPER_NODES))
        self.action_space = gymnasium.spaces.Discrete(PAPER_NODES)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Singles, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode = Episode(Task(paper_problem(self.np_random, self._setting), PAPER))
        return self._episode.state.copy(), {}

    def step(self, action: np.int64) -> tuple[Singles, float, bool, bool, dict[str, Any]]:
        episode = self._episode
        reward = episode.step(int(action)) if episode.allowed[action] else -1.0
        return episode.state.copy(), reward, episode.is_done, False, {"links": len(episode.edges)}

    def action_masks(self) -> Flags:
        return self._episode.allowed.copy()


gymnasium.register("flowhelm/Multicast-v0", f"{__name__}:MulticastEnv", max_episode_steps=10 * PAPER_NODES)

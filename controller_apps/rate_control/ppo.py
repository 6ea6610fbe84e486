"""Trains Aurora with PPO, on many episodes at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

from controller_apps.rate_control import aurora
from controller_apps.rate_control.environment import STEPS, Episodes, spaces
from controller_apps.rate_control.links import paper_link
from controller_apps.rate_control.packets import Array
from flowhelm.learning.export import seed_torch
from flowhelm.learning.seeding import stream

SCALING = "sign(x) log(1 + 5|x|) of each statistic's distance x from its value at rest, inside the graph"
_EPISODES_AT_ONCE = 256
_STEPS_PER_ROLLOUT = 64
_REWARD_SCALE = 0.05
_WORST_REWARD = -10.0


def optimise(
    steps: int, history: int, discount: float, seed: int, on_steps: Callable[[int], object]
) -> torch.nn.Module:
    seed_torch(seed)
    learner = PPO(
        "MlpPolicy",
        _Batch(history, stream(seed, "train", "aurora"), on_steps),
        learning_rate=lambda left: 2e-3 * max(left, 0.02),
        n_steps=_STEPS_PER_ROLLOUT,
        batch_size=2048,
        n_epochs=3,
        gamma=discount,
        policy_kwargs={"net_arch": [32, 16], "features_extractor_class": _Scaling, "log_std_init": 0.5},
        seed=seed,
        device="cpu",
    )
    policy = learner.learn(steps).policy
    return torch.nn.Sequential(policy.features_extractor, policy.mlp_extractor.policy_net, policy.action_net)


def act(network: torch.nn.Module, observations: Array) -> Array:
    with torch.no_grad():
        return np.asarray(network(torch.from_numpy(observations)))


class _Scaling(BaseFeaturesExtractor):
    """The two ratios reach the hundreds, which would saturate tanh."""

    def __init__(self, space: Any) -> None:
        super().__init__(space, space.shape[0])
        self._at_rest = torch.tensor(aurora.AT_REST * (space.shape[0] // 3))

    def forward(self, statistics: torch.Tensor) -> torch.Tensor:
        distance = statistics - self._at_rest
        return distance.sign() * torch.log(1 + 5 * distance.abs())


class _Batch(VecEnv):
    def __init__(self, history: int, random: np.random.Generator, on_steps: Callable[[int], object]) -> None:
        super().__init__(_EPISODES_AT_ONCE, *spaces(history))
        self._episodes, self._random, self._on_steps = Episodes(self.num_envs, history), random, on_steps
        self._best_rewards = np.zeros(self.num_envs)
        self._steps_left = random.integers(1, STEPS, self.num_envs)  # So that a rollout sees all ages.

    def reset(self) -> Array:
        for index in range(self.num_envs):
            self._begin(index)
        return self._episodes.observations.copy()

    def step_async(self, actions: Array) -> None:
        self._episodes.step(actions.ravel())
        self._on_steps(self.num_envs)

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        # The critic cannot see the link, so it gets the reward less the link's best, which no action changes.
        rewards = _REWARD_SCALE * np.maximum(self._episodes.rewards - self._best_rewards, _WORST_REWARD)
        self._steps_left -= 1
        ended = self._steps_left == 0
        notes: list[dict[str, Any]] = [{}] * self.num_envs
        for index in np.flatnonzero(ended).tolist():
            notes[index] = {
                "TimeLimit.truncated": True,
                "terminal_observation": self._episodes.observations[index].copy(),
            }
            self._steps_left[index] = STEPS
            self._begin(index)
        return self._episodes.observations.copy(), rewards, ended, notes

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [None] * self.num_envs

    def _unused(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError

    close = set_attr = env_method = env_is_wrapped = _unused

    def _begin(self, index: int) -> None:
        link = paper_link(self._random)
        self._episodes.reset(index, link, self._random)
        self._best_rewards[index] = 0.01 * link.capacity.mean - link.rtt - 2 * link.loss

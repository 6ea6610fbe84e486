"""Trains SARA and DSARA, the paper's algorithms 1 and 2, and keeps the checkpoint that does best on tuning requests."""

import copy
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation, TransformReward
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger

from controller_apps.slicing.admission import Admission
from controller_apps.slicing.environment import SliceAdmission
from controller_apps.slicing.evaluate import measure
from controller_apps.slicing.policies import make_policy
from controller_apps.slicing.policy import NodeRanking, Policy
from controller_apps.slicing.scenarios import Workload
from controller_apps.slicing.setups import Setup
from controller_apps.slicing.weights import ACTIONS, FEATURES, KIND, State, Weighted
from flowhelm.core.errors import InputError
from flowhelm.core.progress import progress
from flowhelm.learning.decisions import OfflineDecisions
from flowhelm.learning.export import save_network, seed_torch
from flowhelm.learning.seeding import stream
from flowhelm.learning.training import Attempt

Env = gymnasium.Env[State, int]
CountStep = Callable[[Callable[[], torch.nn.Module]], None]  # Is given a way to get the network as it is now.

_STEPS_A_CHECKPOINT = 5000
_TUNING_RUNS = 2
_JUDGES_SEED = 2**32  # Past those of users, so that no seed has chosen its checkpoint by these requests.
_PILOT_STEPS = 1000
_LEAST_EXPLORATION = 0.05
_EXPLORING_SHARE = 0.7  # Of the steps, over which exploration falls from 1.
_SARA_FEATURES, _SARA_LEVELS, _SARA_DISCOUNT = 3, 10, 0.9
_DEVIATIONS = 4.0


class Course(NamedTuple):
    agent: str
    setup: Setup
    rate: float | None
    quotas: bool
    steps: int

    def fit(self, attempt: Attempt) -> str:
        if self.agent not in _AGENTS:
            raise InputError(f"there is no agent {self.agent!r} to train: choose from {', '.join(_AGENTS)}")
        learn, count, scaling = _AGENTS[self.agent]
        seed_torch(attempt.seed)
        tuning, steps_left = self._tuning(attempt.seed), reversed(range(self.steps))
        checkpoints: list[tuple[float, torch.nn.Module]] = []

        def keep(network: torch.nn.Module) -> None:
            policy = Weighted(lambda state: int(network(torch.tensor(state[np.newaxis, :count])).argmax()), self.quotas)
            checkpoints.append((_profit(policy, tuning), copy.deepcopy(network)))

        def count_step(network: Callable[[], torch.nn.Module]) -> None:
            bar.update()
            if next(steps_left) % _STEPS_A_CHECKPOINT == 0:
                keep(network())

        env, states = _pilot(SliceAdmission(self.setup, self.rate, self.quotas), self.steps, attempt.seed)
        with progress("Training", self.steps, "windows") as bar:
            learn(env, states, self.steps, attempt.seed, count_step)
        best, network = max(checkpoints, key=lambda checkpoint: checkpoint[0])
        save_network(
            network,
            ("state", "values"),
            attempt,
            kind=KIND,
            features=FEATURES[:count],
            scaling=scaling,
            data="A file of requests" if self.setup.fixed else f"Simulated requests of scenario {self.setup.scenario}",
            details={"actions": [list(action) for action in ACTIONS]},
        )
        gain = best / baseline - 1 if (baseline := _profit(NodeRanking(), tuning)) else 0.0
        return f"It earns {gain:+.1%} over nr on the requests that its checkpoint was chosen by."

    def judge(self, model: Path) -> float:
        return _profit(make_policy(str(model), self.quotas), self._tuning(_JUDGES_SEED)) / _TUNING_RUNS

    def _tuning(self, seed: int) -> list[Workload]:
        return [self.setup.workload(self.rate, seed + run, "tune") for run in range(_TUNING_RUNS)]


class QTable(torch.nn.Module):
    def __init__(self, values: np.ndarray[Any, Any]) -> None:
        super().__init__()
        self.values = torch.nn.Buffer(torch.tensor(values.reshape(-1, len(ACTIONS)), dtype=torch.float32))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        levels = (state * _SARA_LEVELS).clamp(0, _SARA_LEVELS - 1).long()
        row = (levels[:, 0] * _SARA_LEVELS + levels[:, 1]) * _SARA_LEVELS + levels[:, 2]
        return self.values[row]


class Standardise(torch.nn.Module):
    """A busy network keeps each share in a narrow band, in which a network could not tell raw ones apart."""

    def __init__(self, states: State) -> None:
        super().__init__()
        self.mean = torch.nn.Buffer(torch.tensor(states.mean(axis=0)))
        self.deviation = torch.nn.Buffer(torch.tensor(states.std(axis=0).clip(0.01)))

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        return ((state - self.mean) / self.deviation).clamp(-_DEVIATIONS, _DEVIATIONS)


def _profit(policy: Policy, workloads: list[Workload]) -> float:
    return sum(
        measure(workload, Admission("Tuning", policy, {}, OfflineDecisions()))["profit"] for workload in workloads
    )


def _pilot(env: Env, steps: int, seed: int) -> tuple[Env, State]:
    """Acts at random to see usual states and rewards. A reward's constant part would drown what actions change."""
    random, states, rewards = stream(seed, "train", "pilot"), [], []
    env.reset(seed=seed)
    for _ in range(min(_PILOT_STEPS, steps)):
        state, reward, _, is_over, _ = env.step(int(random.integers(len(ACTIONS))))
        states.append(state)
        rewards.append(float(reward))
        if is_over:
            env.reset()
    usual, spread = np.median(rewards), np.std(rewards) or 1.0
    return TransformReward(env, lambda reward: (float(reward) - usual) / spread), np.array(states)


def _learn_sara(env: Env, _states: State, steps: int, seed: int, count_step: CountStep) -> None:
    random = stream(seed, "train", "exploration")
    values = np.zeros((*[_SARA_LEVELS] * _SARA_FEATURES, len(ACTIONS)))
    visits = np.zeros_like(values)

    def cell(state: State) -> tuple[int, ...]:
        return tuple((state[:_SARA_FEATURES] * _SARA_LEVELS).clip(0, _SARA_LEVELS - 1).astype(int))

    here = cell(env.reset(seed=seed)[0])
    for step in range(steps):
        exploration = max(1 - step / (_EXPLORING_SHARE * steps), _LEAST_EXPLORATION)
        action = int(random.integers(len(ACTIONS)) if random.random() < exploration else values[here].argmax())
        state, reward, _, is_over, _ = env.step(action)
        visits[here][action] += 1
        target = float(reward) + _SARA_DISCOUNT * values[cell(state)].max()
        values[here][action] += (target - values[here][action]) / math.sqrt(visits[here][action])
        here = cell(env.reset()[0] if is_over else state)
        count_step(lambda: QTable(np.where(visits > 0, values, values.min())))


def _learn_dsara(env: Env, states: State, steps: int, seed: int, count_step: CountStep) -> None:
    standardise = Standardise(states)
    space = Box(-_DEVIATIONS, _DEVIATIONS, (len(FEATURES),), np.float32)
    agent = DQN(
        "MlpPolicy",
        TransformObservation(env, lambda state: standardise(torch.tensor(state)).numpy(), space),
        learning_rate=5e-4,
        buffer_size=100_000,
        batch_size=32,
        gamma=0.99,
        train_freq=1,
        target_update_interval=100,
        exploration_fraction=_EXPLORING_SHARE,
        exploration_final_eps=_LEAST_EXPLORATION,
        policy_kwargs={"net_arch": [150]},
        seed=seed,
        device="cpu",
    )
    agent.set_logger(Logger(None, []))  # Its own would leave a folder behind.

    def go_on(*_: object) -> bool:
        count_step(lambda: torch.nn.Sequential(standardise, agent.q_net.q_net))
        return True

    agent.learn(steps, go_on)


_AGENTS = {
    "dsara": (_learn_dsara, len(FEATURES), "Shares from 0 to 1, which the graph standardises."),
    "sara": (_learn_sara, _SARA_FEATURES, f"Shares from 0 to 1, which the graph cuts into {_SARA_LEVELS} levels."),
}

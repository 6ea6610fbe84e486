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
from controller_apps.slicing.policy import NodeRanking, Policy
from controller_apps.slicing.setups import Setup
from controller_apps.slicing.weights import ACTIONS, FEATURES, KIND, State, Weighted
from flowhelm.core.errors import InputError
from flowhelm.core.progress import progress
from flowhelm.learning.decisions import Decisions
from flowhelm.learning.export import save_model, seed_torch, to_onnx
from flowhelm.learning.models import Card
from flowhelm.learning.seeding import stream

Env = gymnasium.Env[State, int]
CountStep = Callable[[Callable[[], torch.nn.Module]], None]  # Is given a way to get the network as it is now.

_STEPS_A_CHECKPOINT = 5000
_TUNING_RUNS = 2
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
    seed: int

    @property
    def command(self) -> str:
        options = self.setup.options + (f" --rate {self.rate:g}" if self.rate else "")
        options += "" if self.quotas else " --no-quotas"
        return f"flowhelm slices train --agent {self.agent} {options} --steps {self.steps} --seed {self.seed}"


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


def train_agent(course: Course, out: Path) -> float:
    """Gives the model's gain in profit over node ranking, on the tuning requests."""
    if course.agent not in _AGENTS:
        raise InputError(f"there is no agent {course.agent!r} to train: choose from {', '.join(_AGENTS)}")
    learn, count, scaling = _AGENTS[course.agent]
    seed_torch(course.seed)
    tuning = [course.setup.workload(course.rate, course.seed + run, "tune") for run in range(_TUNING_RUNS)]

    def profit(policy: Policy) -> float:
        return sum(measure(workload, Admission("Tuning", policy, {}, Decisions()))["profit"] for workload in tuning)

    def keep(network: torch.nn.Module) -> None:
        policy = Weighted(lambda state: int(network(torch.tensor(state[np.newaxis, :count])).argmax()), course.quotas)
        checkpoints.append((profit(policy), copy.deepcopy(network)))

    checkpoints: list[tuple[float, torch.nn.Module]] = []
    steps_left = reversed(range(course.steps))
    env, states = _pilot(SliceAdmission(course.setup, course.rate, course.quotas), course)
    with progress("Training", course.steps, "windows") as bar:

        def count_step(network: Callable[[], torch.nn.Module]) -> None:
            bar.update()
            if next(steps_left) % _STEPS_A_CHECKPOINT == 0:
                keep(network())

        learn(env, states, course, count_step)
    best, network = max(checkpoints, key=lambda checkpoint: checkpoint[0])
    card = Card(
        kind=KIND,
        features=FEATURES[:count],
        scaling=scaling,
        command=f"{course.command} --out {out.name}",
        seed=course.seed,
        data="A file of requests" if course.setup.fixed else f"Simulated requests of scenario {course.setup.scenario}",
        details={"actions": [list(action) for action in ACTIONS]},
    )
    save_model(to_onnx(network, {"state": torch.zeros(1, count)}, ["values"]), card, out)
    return best / baseline - 1 if (baseline := profit(NodeRanking())) else 0.0


def _pilot(env: Env, course: Course) -> tuple[Env, State]:
    """Acts at random to see usual states and rewards. A reward's constant part would drown what actions change."""
    random, states, rewards = stream(course.seed, "train", "pilot"), [], []
    env.reset(seed=course.seed)
    for _ in range(min(_PILOT_STEPS, course.steps)):
        state, reward, _, is_over, _ = env.step(int(random.integers(len(ACTIONS))))
        states.append(state)
        rewards.append(float(reward))
        if is_over:
            env.reset()
    usual, spread = np.median(rewards), np.std(rewards) or 1.0
    return TransformReward(env, lambda reward: (float(reward) - usual) / spread), np.array(states)


def _learn_sara(env: Env, _states: State, course: Course, count_step: CountStep) -> None:
    random = stream(course.seed, "train", "exploration")
    values = np.zeros((*[_SARA_LEVELS] * _SARA_FEATURES, len(ACTIONS)))
    visits = np.zeros_like(values)

    def cell(state: State) -> tuple[int, ...]:
        return tuple((state[:_SARA_FEATURES] * _SARA_LEVELS).clip(0, _SARA_LEVELS - 1).astype(int))

    here = cell(env.reset(seed=course.seed)[0])
    for step in range(course.steps):
        exploration = max(1 - step / (_EXPLORING_SHARE * course.steps), _LEAST_EXPLORATION)
        action = int(random.integers(len(ACTIONS)) if random.random() < exploration else values[here].argmax())
        state, reward, _, is_over, _ = env.step(action)
        visits[here][action] += 1
        target = float(reward) + _SARA_DISCOUNT * values[cell(state)].max()
        values[here][action] += (target - values[here][action]) / math.sqrt(visits[here][action])
        here = cell(env.reset()[0] if is_over else state)
        count_step(lambda: QTable(np.where(visits > 0, values, values.min())))


def _learn_dsara(env: Env, states: State, course: Course, count_step: CountStep) -> None:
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
        seed=course.seed,
        device="cpu",
    )
    agent.set_logger(Logger(None, []))  # Its own would leave a folder behind.

    def go_on(*_: object) -> bool:
        count_step(lambda: torch.nn.Sequential(standardise, agent.q_net.q_net))
        return True

    agent.learn(course.steps, go_on)


_AGENTS = {
    "dsara": (_learn_dsara, len(FEATURES), "Shares from 0 to 1, which the graph standardises."),
    "sara": (_learn_sara, _SARA_FEATURES, f"Shares from 0 to 1, which the graph cuts into {_SARA_LEVELS} levels."),
}

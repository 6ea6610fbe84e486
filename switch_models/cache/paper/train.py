"""Trains the paper's agent: it explores one time in ten, Belady rewards it, and it learns from replayed decisions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from switch_models.cache.classical.belady import next_uses
from switch_models.cache.paper.agent import HIDDEN, Agent, Floats, Perceptron, new_agent, new_perceptron
from switch_models.cache.paper.state import ACCESS_WIDTH, INPUTS, LINE_WIDTH, WAYS
from switch_models.cache.simulate import Run
from switch_models.cache.table import Table

EXPLORATION = 0.1
_ROUNDS = 40
_DECISIONS_PER_STEP = 24
_MEMORY = 60_000
_BATCH = 128
_LEARNING_RATE = 3e-3


class Network(torch.nn.Module):
    def __init__(self, inputs: int = len(INPUTS)) -> None:
        super().__init__()
        self.hidden, self.output = torch.nn.Linear(inputs, HIDDEN), torch.nn.Linear(HIDDEN, WAYS)

    def forward(self, state: torch.Tensor) -> torch.Tensor:
        return self.output(self.hidden(state).tanh())  # type: ignore[no-any-return]


class Experience(NamedTuple):
    states: Floats
    ways: NDArray[np.int32]
    rewards: Floats


def reward(victims: NDArray[np.int32], lines: NDArray[np.int32], inserted: NDArray[np.int32]) -> Floats:
    """From next uses: +1 for Belady's victim, and -1 for another that comes back before the line that replaced it."""
    return np.where(victims == lines.max(axis=1), 1, np.where(victims < inserted, -1, 0)).astype(np.float32)


class Actor:
    """Plays one trace, a few decisions at a time, and from its start again when it ends."""

    def __init__(self, run: Run, network: Perceptron) -> None:
        self._run, self._next_use = run, next_uses(run.requests)
        self._make = partial(new_agent, network, exploration=EXPLORATION, memory=_MEMORY // 8)
        self._position = len(run.requests)

    def play(self, decisions: int) -> Experience:
        if self._position >= len(self._run.requests):
            self._table, self._position = Table(self._run.shape, self._make), 0
        assert isinstance(self._table.policy, Agent)
        replay = self._table.policy.replay
        replay.made[0], decisions = 0, min(decisions, len(replay.decisions) // 2)
        while replay.made[0] < decisions and self._position < len(self._run.requests):
            self._table.serve(self._run.requests[self._position : self._position + decisions])
            self._position += decisions
        made = replay.decisions[: replay.made[0]]
        lines = self._next_use[made["last_requests"][:, : self._run.shape.ways]]
        rewards = reward(lines[np.arange(len(made)), made["way"]], lines, self._next_use[made["request"]])
        return Experience(replay.states[: len(made)].copy(), made["way"].copy(), rewards)


class Learner:
    """Sees only the inputs of some features, if `features` names them."""

    def __init__(self, steps: int, rng: np.random.Generator, features: Sequence[str] = INPUTS) -> None:
        self._rng, self._inputs = rng, np.flatnonzero(np.isin(INPUTS, features))
        self.network = Network(len(self._inputs))
        self._optimiser = torch.optim.AdamW(self.network.parameters(), _LEARNING_RATE, weight_decay=0.1, fused=True)
        self._schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self._optimiser, steps)

    def step(self, memory: Experience, ways: int) -> None:
        """The reward already tells the whole future, so the value of an action is its reward alone."""
        chosen = self._rng.integers(len(memory.rewards), size=_BATCH)
        # Which way a line is in means nothing, so each batch has them in a new order.
        order = np.concatenate([self._rng.permutation(min(ways, WAYS)), np.arange(ways, WAYS)])
        lines = ACCESS_WIDTH + LINE_WIDTH * order[:, None] + np.arange(LINE_WIDTH)
        columns = np.concatenate([np.arange(ACCESS_WIDTH), lines.ravel()])[self._inputs]
        values = self.network(torch.from_numpy(memory.states[chosen][:, columns]))
        taken = values[np.arange(_BATCH), order.argsort()[memory.ways[chosen]]]
        self._optimiser.zero_grad()
        torch.nn.functional.mse_loss(taken, torch.from_numpy(memory.rewards[chosen])).backward()  # type: ignore[no-untyped-call]
        self._optimiser.step()
        self._schedule.step()

    def weights(self) -> dict[str, Floats]:
        weights = {name: value.numpy() for name, value in self.network.state_dict().items()}
        hidden = np.zeros((HIDDEN, len(INPUTS)), np.float32)
        hidden[:, self._inputs] = weights["hidden.weight"]
        return weights | {"hidden.weight": hidden}


def train_agent(
    runs: Sequence[Run], steps: int, rng: np.random.Generator, advance: Callable[[int], object]
) -> tuple[Learner, Experience]:
    """Gives the replay memory too. Each run must evict at least once."""
    learner = Learner(steps, rng)
    shared = new_perceptron(learner.weights())
    actors, played = [Actor(run, shared) for run in runs], list[Experience]()
    ways = min(run.shape.ways for run in runs)
    for batch in np.array_split(range(steps), min(_ROUNDS, steps)):
        played += [actor.play(len(batch) * _DECISIONS_PER_STEP // len(actors) + 1) for actor in actors]
        while sum(len(part.rewards) for part in played) > _MEMORY and len(played) > len(actors):
            del played[0]
        memory = Experience(*map(np.concatenate, zip(*played, strict=True)))
        for _ in batch:
            learner.step(memory, ways)
        shared.hidden[:], shared.output[:] = new_perceptron(learner.weights())[:2]
        advance(len(batch))
    return learner, memory

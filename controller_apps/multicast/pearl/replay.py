"""PEARL's replay buffers, one for each recent task, padded to one size so that a batch is an index into them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from controller_apps.multicast.pearl.episodes import Episode, Singles, Task
from controller_apps.multicast.pearl.forms import PAPER, PAPER_NODES, Form
from controller_apps.multicast.pearl.tasks import MAX_TRAINING_LINKS, MAX_TRAINING_NODES

_STEPS_PER_TASK = 48

Indices = NDArray[np.int64]


class Batch(NamedTuple):
    state: Singles
    allowed: NDArray[np.bool_]
    action: Indices
    reward: Singles
    goes_on: NDArray[np.bool_]
    next_state: Singles
    next_allowed: NDArray[np.bool_]


class Replay:
    def __init__(self, form: Form, tasks: int) -> None:
        nodes, shape = PAPER_NODES if form == PAPER else MAX_TRAINING_NODES, (tasks, _STEPS_PER_TASK + 1)
        self._state = np.zeros((*shape, nodes, len(form.features)), np.float32)
        self._allowed = np.zeros((*shape, nodes), np.bool_)
        self._context = np.zeros((*shape, form.context_size), np.float32)
        self._action, self._reward = np.zeros(shape, np.int64), np.zeros(shape, np.float32)
        self._goes_on, self._steps = np.zeros(shape, np.bool_), np.zeros(tasks, np.int64)
        kinds = () if form == PAPER else (np.int64, np.int64, np.float32)
        self._links = [np.zeros((tasks, 2 * MAX_TRAINING_LINKS), kind) for kind in kinds]
        self._added = 0

    def add(self, task: Task) -> int:
        """The task's place, which it takes from the oldest."""
        place, self._added = self._added % len(self._steps), self._added + 1
        self._steps[place] = self._state[place] = self._allowed[place] = 0
        for stored, given in zip(self._links, task.links, strict=True):
            stored[place] = np.pad(given, (0, stored.shape[1] - len(given)))
        return place

    def show(self, places: Indices, episodes: Sequence[Episode]) -> tuple[Singles, NDArray[np.bool_]]:
        """Stores the episodes' states, and gives them as a batch."""
        for place, episode in zip(places, episodes, strict=True):
            where = place, self._steps[place], slice(len(episode.state))
            self._state[where], self._allowed[where] = episode.state, episode.allowed
        return self._state[places, self._steps[places]], self._allowed[places, self._steps[places]]

    def step(self, place: int, episode: Episode, action: int) -> None:
        """Takes and stores a step from the state last shown."""
        where = place, self._steps[place]
        self._action[where], self._reward[where] = action, episode.step(action)
        self._goes_on[where], self._context[where] = not episode.is_done, episode.context[-1]
        self._steps[place] += 1

    def has_room(self, place: int) -> bool:
        return bool(self._steps[place] < _STEPS_PER_TASK)

    def links(self, places: Indices) -> list[NDArray[Any]]:
        return [stored[places] for stored in self._links]

    def sample_tasks(self, count: int, random: np.random.Generator) -> Indices:
        return random.integers(min(self._added, len(self._steps)), size=count)

    def sample_context(self, places: Indices, size: int, random: np.random.Generator) -> tuple[Singles, Singles]:
        """Drawn apart from the batch that the critic learns from. A task with no steps yet has an empty one."""
        steps = self._steps[places, None]
        drawn = (random.random((len(places), size)) * steps).astype(np.int64)
        return self._context[places[:, None], drawn], (np.arange(size) < steps).astype(np.float32)

    def sample_steps(self, places: Indices, random: np.random.Generator) -> Batch:
        now = places, random.integers(self._steps[places])
        then = places, now[1] + 1
        return Batch(
            self._state[now],
            self._allowed[now],
            self._action[now],
            self._reward[now],
            self._goes_on[now],
            self._state[then],
            self._allowed[then],
        )

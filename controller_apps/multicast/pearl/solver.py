"""A trained model as a solver. It needs no torch."""

import math
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from controller_apps.multicast.pearl.episodes import Episode, Singles, Task
from controller_apps.multicast.pearl.forms import LATENT_SIZE, open_model
from controller_apps.multicast.steiner.construction import grow, span
from controller_apps.multicast.steiner.graph import with_costs
from controller_apps.multicast.steiner.problem import Ints, Problem

EPISODES = 8
_CONTEXT = 16  # Steps, as in training.


class Pearl:
    def __init__(self, path: Path) -> None:
        self._model, self.form = open_model(path)
        self._no_context = np.zeros((1, 1, self.form.context_size), np.float32), np.zeros((1, 1), np.float32)

    def __call__(self, problem: Problem, seconds: float) -> Ints:
        deadline = time.perf_counter() + seconds
        episodes = self.play(Task(problem, self.form), deadline)
        return min(map(tree_of, episodes), key=lambda tree: problem.costs[tree].sum())

    def play(self, task: Task, deadline: float = math.inf, adapt: bool = True) -> Iterator[Episode]:
        """PEARL's test: each episode draws its latent variable from the posterior, given the episodes before it.

        The first and the last take the likeliest variable and actions. Without `adapt`, all stay with the prior.
        """
        random, links = np.random.default_rng(0), [part[None] for part in task.links]
        context: list[Singles] = []
        for number in range(EPISODES):
            episode, explores = Episode(task), 0 < number < EPISODES - 1
            mean, variance = self._posterior(episode, context, random)
            latent = mean + explores * np.sqrt(variance) * random.standard_normal(LATENT_SIZE, np.float32)
            temperature = 1.5 * number * explores  # Rising, or a confident policy would repeat its first tree.
            while not episode.is_done and time.perf_counter() < deadline:
                scores = self._model(*self._no_context, episode.state[None], latent, *links)[0][0]
                (options,) = episode.allowed.nonzero()
                episode.step(options[np.argmax(scores[options] + temperature * random.gumbel(size=len(options)))])
            if episode.is_done or not number:
                yield episode
            if time.perf_counter() >= deadline or not episode.edges:
                return
            context += episode.context if adapt else []

    def _posterior(self, episode: Episode, context: list[Singles], random: np.random.Generator) -> list[Singles]:
        latent = np.zeros((1, LATENT_SIZE), np.float32)
        if not context:
            return [latent, latent + 1]
        steps = np.array([[context[index] for index in random.permutation(len(context))[:_CONTEXT]]])
        links = (part[None] for part in episode.task.links)
        return self._model(steps, np.ones(steps.shape[:2], np.float32), episode.state[None], latent, *links)[1:]


def tree_of(episode: Episode) -> Ints:
    """The cheapest tree on the episode's nodes. One that ran out of time is finished as `fast` would."""
    graph, source, chosen = episode.task.graph, episode.task.problem.source, episode.in_tree
    if not episode.is_done:
        costs = graph.costs.copy()
        costs[episode.edges] = 0
        chosen = grow(with_costs(graph, costs), source)
    return span(graph, chosen, source)

"""PEARL's meta-training (Rakelly et al.), with a soft actor-critic for discrete actions under a mask."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from controller_apps.multicast.pearl.episodes import Episode, Task
from controller_apps.multicast.pearl.forms import Form
from controller_apps.multicast.pearl.networks import Agent, body
from controller_apps.multicast.pearl.replay import Indices, Replay
from controller_apps.multicast.steiner.problem import Problem

_MASKED = -1e9


@dataclass(frozen=True)
class Recipe:
    iterations: int
    new_tasks: int = 32  # In each iteration, as are the updates.
    updates: int = 12
    episodes: int = 3  # Of each task: one under the prior, and the rest under the posterior.
    kept_tasks: int = 2048
    batch_tasks: int = 64
    batch_steps: int = 4  # Of each task.
    context: int = 16
    learning_rate: float = 2e-3  # It falls to nothing along a cosine.
    discount: float = 0.99
    tau: float = 0.02
    kl_weight: float = 0.1
    reward_scale: float = 5.0
    first_temperature: float = 0.5
    last_temperature: float = 0.04


class Learner:
    def __init__(
        self, form: Form, recipe: Recipe, draw: Callable[[np.random.Generator], Problem], random: np.random.Generator
    ) -> None:
        self.agent, self._critic = Agent(form), body(form, is_critic=True)
        self._form, self._recipe, self._draw, self._random = form, recipe, draw, random
        self._target, self._replay = copy.deepcopy(self._critic), Replay(form, recipe.kept_tasks)
        parameters = [*self.agent.parameters(), *self._critic.parameters()]
        self._optimiser = torch.optim.Adam(parameters, recipe.learning_rate, fused=True)
        self._schedule = torch.optim.lr_scheduler.CosineAnnealingLR(self._optimiser, recipe.iterations)

    def iterate(self, iteration: int) -> None:
        recipe = self._recipe
        tasks = [Task(self._draw(self._random), self._form) for _ in range(recipe.new_tasks)]
        places = {self._replay.add(task): task for task in tasks}
        for _ in range(recipe.episodes):
            self._collect({place: Episode(task) for place, task in places.items() if self._replay.has_room(place)})
        cooling = (recipe.last_temperature / recipe.first_temperature) ** (iteration / recipe.iterations)
        for _ in range(recipe.updates):
            self._update(recipe.first_temperature * cooling)
        self._schedule.step()

    def _infer(self, places: Indices) -> tuple[Tensor, Tensor]:
        """A sample of each task's latent variable, and the posterior's divergence from the prior."""
        context = self._replay.sample_context(places, self._recipe.context, self._random)
        mean, variance = self.agent.encoder(*map(torch.from_numpy, context))
        divergence = 0.5 * (variance + mean**2 - 1 - variance.log()).sum(dim=1)
        return mean + variance.sqrt() * torch.randn_like(mean), divergence.mean()

    def _log_policy(self, state: Tensor, allowed: Tensor, latent: Tensor, links: list[Tensor]) -> Tensor:
        scores: Tensor = self.agent.actor(state, latent, *links)[..., 0]
        return scores.masked_fill(~allowed, _MASKED).log_softmax(dim=1)

    def _links(self, places: Indices) -> list[Tensor]:
        return [torch.from_numpy(part) for part in self._replay.links(places)]

    @torch.no_grad()
    def _collect(self, episodes: dict[int, Episode]) -> None:
        """Posterior sampling: each episode acts throughout on one guess at its task."""
        latents = dict(zip(episodes, self._infer(np.array(list(episodes), np.int64))[0], strict=True))
        while episodes:
            places = np.array(list(episodes))
            state, allowed = map(torch.from_numpy, self._replay.show(places, list(episodes.values())))
            latent = torch.stack([latents[place] for place in episodes])
            actions = self._log_policy(state, allowed, latent, self._links(places)).exp().multinomial(1)
            for place, action in zip(list(episodes), actions.flatten().tolist(), strict=True):
                has_room = self._replay.has_room(place)
                if has_room:
                    self._replay.step(place, episodes[place], action)
                if not has_room or episodes[place].is_done:
                    del episodes[place]

    def _update(self, temperature: float) -> None:
        recipe = self._recipe
        tasks = self._replay.sample_tasks(recipe.batch_tasks, self._random)
        latent, divergence = self._infer(tasks)
        places, latent = tasks.repeat(recipe.batch_steps), latent.repeat_interleave(recipe.batch_steps, dim=0)
        batch, links = self._replay.sample_steps(places, self._random), self._links(places)
        state, allowed, action, reward, goes_on, next_state, next_allowed = map(torch.from_numpy, batch)

        with torch.no_grad():
            log_next = self._log_policy(next_state, next_allowed, latent, links)
            next_values = self._target(next_state, latent, *links).amin(dim=-1)
            next_value = (log_next.exp() * (next_values - temperature * log_next)).sum(dim=1)
            wanted = recipe.reward_scale * reward + recipe.discount * goes_on * next_value
        # The encoder learns through the critic alone.
        values = self._critic(state, latent, *links)
        critic_loss = ((values[torch.arange(len(action)), action] - wanted.unsqueeze(1)) ** 2).mean(dim=0).sum()
        log_policy = self._log_policy(state, allowed, latent.detach(), links)
        # SAC's divergence, taken the other way round. The best policy is the same, but SAC's own gradient vanishes
        # for an action that the actor has given up on, and it soon gives up on all but one row of the matrix.
        soft_best = (values.detach().amin(dim=-1) / temperature).masked_fill(~allowed, _MASKED).softmax(dim=1)
        actor_loss = -(soft_best * log_policy).sum(dim=1).mean()

        self._optimiser.zero_grad()
        (critic_loss + actor_loss + recipe.kl_weight * divergence).backward()
        self._optimiser.step()
        with torch.no_grad():
            for slow, current in zip(self._target.parameters(), self._critic.parameters(), strict=True):
                slow.lerp_(current, recipe.tau)

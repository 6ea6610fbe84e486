"""`flowhelm multicast train`: meta-trains PEARL, and writes it as a model file."""

import math
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from controller_apps.multicast.pearl.actor_critic import Learner, Recipe
from controller_apps.multicast.pearl.episodes import Episode, Task
from controller_apps.multicast.pearl.forms import LATENT_SIZE, MODEL_KIND, PAPER, Form
from controller_apps.multicast.pearl.networks import Agent
from controller_apps.multicast.pearl.solver import Pearl
from controller_apps.multicast.pearl.tasks import backbone_problem, paper_problem
from controller_apps.multicast.policies import solve
from controller_apps.multicast.steiner.construction import fast
from controller_apps.multicast.steiner.problem import Problem
from flowhelm.core.progress import progress
from flowhelm.learning.export import save_model, seed_torch, to_onnx
from flowhelm.learning.models import Card
from flowhelm.learning.seeding import stream
from flowhelm.learning.training import Attempt

_PAPER_SHARE = 0.2  # Of the graph form's tasks.
_TUNING_PROBLEMS = 200


class Course(NamedTuple):
    form: Form
    iterations: int

    def fit(self, attempt: Attempt) -> None:
        seed_torch(attempt.seed)
        recipe = Recipe(self.iterations)
        learner = Learner(self.form, recipe, self._draw, stream(attempt.seed, "train", "pearl"))
        with progress("Training", self.iterations, "iterations") as bar:
            for iteration in range(self.iterations):
                learner.iterate(iteration)
                bar.update()
        card = Card(
            kind=MODEL_KIND,
            features=self.form.features,
            scaling=self.form.scaling,
            command=attempt.command,
            seed=attempt.seed,
            data="Random networks and groups that the command generates.",
            details=asdict(recipe),
        )
        _export(learner.agent, self.form, card, attempt.out)

    def judge(self, model: Path) -> float:
        """The mean share by which its trees are cheaper than those of `fast`."""
        random, pearl = stream(0, "tune", "pearl"), Pearl(model)
        problems = (self._draw(random) for _ in range(_TUNING_PROBLEMS))
        return 1 - fmean(solve(one, pearl, math.inf).cost / solve(one, fast, math.inf).cost for one in problems)

    def _draw(self, random: np.random.Generator) -> Problem:
        is_papers = self.form == PAPER or random.random() < _PAPER_SHARE
        return paper_problem(random) if is_papers else backbone_problem(random)


def _export(agent: Agent, form: Form, card: Card, out: Path) -> None:
    task = Task(paper_problem(stream(0, "train", "example")), form)
    examples = {
        "context": torch.zeros(1, 2, form.context_size),
        "counts": torch.ones(1, 2),
        "state": torch.from_numpy(Episode(task).state[None]),
        "latent": torch.zeros(1, LATENT_SIZE),
    }
    links = zip(("tails", "heads", "weights"), task.links, strict=False)
    examples |= {name: torch.from_numpy(part[None]) for name, part in links}
    free_axes = {name: (1,) for name in (*examples, "scores") if name != "latent"}
    save_model(to_onnx(agent, examples, ("scores", "mean", "variance"), free_axes), card, out)

"""`flowhelm multicast train`: meta-trains PEARL, and writes it as a model file."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch

from controller_apps.multicast.pearl.actor_critic import Learner, Recipe
from controller_apps.multicast.pearl.episodes import Episode, Task
from controller_apps.multicast.pearl.forms import LATENT_SIZE, MODEL_KIND, PAPER, Form
from controller_apps.multicast.pearl.networks import Agent
from controller_apps.multicast.pearl.tasks import backbone_problem, paper_problem
from controller_apps.multicast.steiner.problem import Problem
from flowhelm.core.progress import progress
from flowhelm.learning.export import save_model, seed_torch, to_onnx
from flowhelm.learning.models import Card
from flowhelm.learning.seeding import stream

_PAPER_SHARE = 0.2  # Of the graph form's tasks.


def train(form: Form, iterations: int, seed: int, out: Path) -> None:
    seed_torch(seed)
    recipe = Recipe(iterations)
    learner = Learner(form, recipe, paper_problem if form == PAPER else _any_problem, stream(seed, "train", "pearl"))
    with progress("training", iterations, "iterations") as bar:
        for iteration in range(iterations):
            learner.iterate(iteration)
            bar.update()
    card = Card(
        kind=MODEL_KIND,
        features=form.features,
        scaling=form.scaling,
        command=f"flowhelm multicast train --form {form.name} --iterations {iterations} --seed {seed}",
        seed=seed,
        data="Random networks and groups that the command generates.",
        details=asdict(recipe),
    )
    _export(learner.agent, form, card, out)


def _any_problem(random: np.random.Generator) -> Problem:
    return paper_problem(random) if random.random() < _PAPER_SHARE else backbone_problem(random)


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

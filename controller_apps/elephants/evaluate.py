"""Tests classifiers on flows that they have not learned from."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from controller_apps.elephants.datasets import DataSet, Mask, Split, load, split
from controller_apps.elephants.fingerprints import has_learned, may_have_learned
from controller_apps.elephants.metrics import Metrics, measure
from controller_apps.elephants.policies import Cascade
from controller_apps.elephants.recipes import Recipe
from flowhelm.core.errors import InputError
from flowhelm.core.output import note
from flowhelm.learning.intervals import Interval, interval
from flowhelm.learning.sweeps import sweep
from switch_models.flows.classifiers import ModelClassifier, Scores, details_of, pass_all
from switch_models.flows.records import CUT, Records


class Trial(NamedTuple):
    policy: str
    packets: int
    stage: str  # "pre", "fine", or "both", which is also what a policy of one stage gives.
    scores: Scores
    is_elephant: Mask


class Result(NamedTuple):
    """The trials of one policy and stage, over all seeds."""

    policy: str
    packets: int
    stage: str
    trials: list[Trial]

    @property
    def metrics(self) -> dict[str, Interval]:
        measured = [measure(trial.scores, trial.is_elephant, CUT) for trial in self.trials]
        return {name: interval([float(getattr(one, name)) for one in measured]) for name in Metrics._fields}


class _Case(NamedTuple):
    data: DataSet
    how: Split
    recipe: Recipe


def evaluate_ready(
    paths: Sequence[Path],
    names: Sequence[str],
    elephant_bytes: int | None,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> list[Result]:
    """All on the same flows: those that none of the models has learned from."""
    cascades = [Cascade.find(name) for name in names]
    models = [cascade.fine for cascade in cascades if isinstance(cascade.fine, ModelClassifier)]
    elephant_bytes = elephant_bytes or (models[0].details if models else Recipe()).elephant_bytes
    cases = []
    for packets in sorted({details_of(cascade.fine).packets for cascade in cascades}):
        heads, sizes, unseen = map(np.concatenate, zip(*(_read(path, packets, models) for path in paths), strict=True))
        if not unseen.all():
            note(f"Left out {(~unseen).sum():,} of {len(heads):,} flows, which a model has learned from.")
        flows = heads[unseen], sizes[unseen] > elephant_bytes
        cases += [(cascade.name, *flows) for cascade in cascades if details_of(cascade.fine).packets == packets]
    return gather(chain.from_iterable(sweep(_find_and_try, cases, "Evaluating", jobs, scheduler)))


def evaluate_methods(
    paths: Sequence[Path], recipes: Sequence[Recipe], how: Split, jobs: int | None, scheduler: str | None
) -> list[Result]:
    """Trains by each recipe on one part of the flows, and tests on the other."""
    data = {packets: load(paths, packets) for packets in {recipe.packets for recipe in recipes}}
    cases = [_Case(data[recipe.packets], how, recipe) for recipe in recipes]
    return gather(chain.from_iterable(sweep(_train_and_try, cases, "Training", jobs, scheduler)))


def try_stages(cascade: Cascade, heads: Records, is_elephant: Mask) -> Iterator[Trial]:
    packets = details_of(cascade.fine).packets
    if not len(heads):
        raise InputError(f"there is no flow of {packets} packets or more to test on")
    if cascade.pre is not pass_all:
        for stage, classifier in (("pre", cascade.pre), ("fine", cascade.fine)):
            yield Trial(cascade.name, packets, stage, cascade.score(classifier, heads), is_elephant)
    yield Trial(cascade.name, packets, "both", cascade(heads), is_elephant)


def gather(trials: Iterable[Trial]) -> list[Result]:
    groups = defaultdict(list)
    for trial in trials:
        groups[trial.policy, trial.packets, trial.stage].append(trial)
    return [Result(*key, group) for key, group in groups.items()]


def _read(path: Path, packets: int, models: Sequence[ModelClassifier]) -> tuple[Records, NDArray[np.int64], Mask]:
    """A file's heads and sizes, and which of its flows no model has learned from."""
    heads, sizes, _ = load([path], packets).flows
    unseen = np.ones(len(heads), bool)
    for model in models:
        unseen &= ~has_learned(model, heads)
        if may_have_learned(model, heads):
            note(
                f"{path} is of the same time as the training data of {model.path}, and is taken as unseen. "
                "The model's card does not list its flows: to be sure, train it again."
            )
    return heads, sizes, unseen


def _find_and_try(case: tuple[str, Records, Mask]) -> list[Trial]:
    name, heads, is_elephant = case
    return list(try_stages(Cascade.find(name), heads, is_elephant))


def _train_and_try(case: _Case) -> list[Trial]:
    """By way of the model files, so that what is measured is what would run."""
    from controller_apps.elephants.train import train

    (heads, sizes, _), recipe = case.data.flows, case.recipe
    learned, tested = split(heads, case.how, recipe.seed)
    with tempfile.TemporaryDirectory() as folder:
        train(case.data, learned, recipe, out := Path(folder, "model.onnx"))
        cascade = Cascade.find(str(out))._replace(name=recipe.method)
    return list(try_stages(cascade, heads[tested], sizes[tested] > recipe.elephant_bytes))

"""What `flowhelm cache train` and `explain` do: split the traces, train on the first part, and judge on the rest."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from flowhelm.core.errors import InputError
from flowhelm.core.progress import progress
from flowhelm.learning.export import save_model, seed_torch, to_onnx
from flowhelm.learning.models import Card
from flowhelm.learning.seeding import stream
from switch_models.cache.learned.model import SCALING, features, shipped_model
from switch_models.cache.learned.spans import EDGES
from switch_models.cache.learned.train import train_forecast
from switch_models.cache.paper import state
from switch_models.cache.paper.agent import new_agent, new_perceptron
from switch_models.cache.paper.explain import Explanation, climb, mean_weights
from switch_models.cache.paper.train import Learner, train_agent
from switch_models.cache.policies import MODEL_KIND
from switch_models.cache.requests import make_requests
from switch_models.cache.simulate import Run, parse_sizes, plan, simulate
from switch_models.cache.traces import Kind, Trace
from switch_models.cache.workloads import make_up

_MADE_UP_SIZES = 16, 1500
_MADE_UP_LENGTH = 30_000
_CLIMB_SHARE = 4  # A trial of hill climbing takes this fraction of the steps.


class Provenance(NamedTuple):
    command: str
    data: str


class Course(NamedTuple):
    traces: Sequence[Trace]
    sizes: Sequence[str]
    ways: int | None
    polled: Sequence[bool]  # The views.
    holdout: float  # The share at the end of each trace that is not trained on.
    steps: int
    seed: int

    def lessons(self) -> list[Run]:
        runs = [run._replace(requests=run.requests[: run.counted_from], counted_from=0) for run in self.exams()]
        if not (full := [run for run in runs if simulate(run, "lru").evictions]):
            raise InputError(
                "the cache never fills, so there is nothing to learn: give a longer trace or a smaller --size"
            )
        return full

    def exams(self) -> list[Run]:
        """Each trace whole, counted from where training stopped."""
        return [
            run
            for trace in self.traces
            for is_polled in self.polled
            for run in plan(
                trace,
                parse_sizes(self.sizes, trace, self.ways),
                self.ways,
                is_polled,
                int(len(trace.requests) * (1 - self.holdout)),
                self.seed,
            )
        ]


def fit_default(course: Course, made_up: int, from_scratch: bool, out: Path, provenance: Provenance) -> None:
    kinds = {trace.kind == Kind.PACKETS for trace in course.traces} | ({False} if made_up else set())
    if len(kinds) > 1:
        raise InputError("packets have features of their own: train on them apart from other and made-up traces")
    of_packets, rng = kinds.pop(), stream(course.seed, "train", "cache")
    groups = [course.lessons() if course.traces else [], list(_made_up_runs(made_up, rng))]
    start = None if from_scratch else shipped_model(of_packets).weights
    seed_torch(course.seed)
    with progress("Training", course.steps) as bar:
        network = train_forecast([runs for runs in groups if runs], start, course.steps, rng, bar.update)
    names, details = features(of_packets), {"span_edges": EDGES.tolist()}
    card = Card(
        kind=MODEL_KIND, features=names, scaling=SCALING, seed=course.seed, details=details, **provenance._asdict()
    )
    save_model(to_onnx(network, {"features": torch.zeros(1, len(names))}, ["logits"]), card, out)


def _made_up_runs(count: int, rng: np.random.Generator) -> Iterator[Run]:
    for size in np.geomspace(*_MADE_UP_SIZES, count, dtype=int).tolist():
        keys = make_up(rng, min(300 * size, _MADE_UP_LENGTH), size)
        yield from plan(Trace("made up", Kind.KEYS, make_requests(keys)), [size])


def fit_agent(course: Course, out: Path, provenance: Provenance) -> None:
    seed_torch(course.seed)
    with progress("Training", course.steps) as bar:
        learner, _ = train_agent(course.lessons(), course.steps, stream(course.seed, "train", "agent"), bar.update)
    card = Card(kind=MODEL_KIND, features=state.INPUTS, scaling=state.SCALING, seed=course.seed, **provenance._asdict())
    save_model(to_onnx(learner.network, {"state": torch.zeros(1, len(state.INPUTS))}, ["values"]), card, out)


def explain_agent(course: Course, most_features: int) -> Explanation:
    """Trains an agent for its weights. Hill climbing trains more on its replay memory, and tries them on the rest."""
    rng, exams, lessons = stream(course.seed, "train", "explain"), course.exams(), course.lessons()
    seed_torch(course.seed)
    with progress("Training", course.steps) as bar:
        learner, memory = train_agent(lessons, course.steps, rng, bar.update)

    def misses_with(chosen: list[str]) -> int:
        steps = course.steps // _CLIMB_SHARE + 1
        trial = Learner(steps, rng, chosen)
        for _ in range(steps):
            trial.step(memory, min(run.shape.ways for run in lessons))
        bar.update()
        return sum(simulate(run, partial(new_agent, new_perceptron(trial.weights()))).misses for run in exams)

    with progress("Hill climbing", unit="agents") as bar:
        climbed = climb(misses_with, most_features)
    return Explanation(Path(course.traces[0].name).name, mean_weights(learner.weights()), climbed)

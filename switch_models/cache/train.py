"""What `flowhelm cache train` and `explain` do: split the traces, train on the first part, and judge on the rest."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from flowhelm.core.errors import InputError
from flowhelm.core.progress import progress
from flowhelm.learning.export import save_network, seed_torch
from flowhelm.learning.seeding import stream
from flowhelm.learning.training import Attempt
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


class Course(NamedTuple):
    traces: Sequence[Trace]
    sizes: Sequence[str]
    ways: int | None
    polled: Sequence[bool]  # The views.
    holdout: float  # The share at the end of each trace that is not trained on.
    steps: int
    made_up: int = 0
    from_scratch: bool = False
    credit: str = ""

    def runs(self, counted: float, seed: int) -> list[Run]:
        """Each trace whole, with only that share at its end counted."""
        return [
            run
            for trace in self.traces
            for is_polled in self.polled
            for run in plan(
                trace,
                parse_sizes(self.sizes, trace, self.ways),
                self.ways,
                is_polled,
                int(len(trace.requests) * (1 - counted)),
                seed,
            )
        ]

    def lessons(self, seed: int) -> list[Run]:
        runs = [_before(run, 0) for run in self.runs(self.holdout, seed)]
        if not (full := [run for run in runs if simulate(run, "lru").evictions]):
            raise InputError(
                "the cache never fills, so there is nothing to learn: give a longer trace or a smaller --size"
            )
        return full

    def fit_default(self, attempt: Attempt) -> None:
        kinds = {trace.kind == Kind.PACKETS for trace in self.traces} | ({False} if self.made_up else set())
        if len(kinds) > 1:
            raise InputError("packets have features of their own: train on them apart from other and made-up traces")
        of_packets, rng = kinds.pop(), stream(attempt.seed, "train", "cache")
        groups = [self.lessons(attempt.seed) if self.traces else [], list(_made_up_runs(self.made_up, rng))]
        start = None if self.from_scratch else shipped_model(of_packets).weights
        seed_torch(attempt.seed)
        with progress("Training", self.steps) as bar:
            network = train_forecast([runs for runs in groups if runs], start, self.steps, rng, bar.update)
        card = {"features": features(of_packets), "scaling": SCALING, "details": {"span_edges": EDGES.tolist()}}
        save_network(network, ("features", "logits"), attempt, kind=MODEL_KIND, data=self.credit, **card)

    def fit_agent(self, attempt: Attempt) -> None:
        seed_torch(attempt.seed)
        rng = stream(attempt.seed, "train", "agent")
        with progress("Training", self.steps) as bar:
            learner, _ = train_agent(self.lessons(attempt.seed), self.steps, rng, bar.update)
        card = {"features": state.INPUTS, "scaling": state.SCALING}
        save_network(learner.network, ("state", "values"), attempt, kind=MODEL_KIND, data=self.credit, **card)

    def judge(self, model: Path) -> float:
        """The mean hit ratio on the first half of what is held out, and on new made-up traces."""
        halves = zip(self.runs(self.holdout, 0), self.runs(self.holdout / 2, 0), strict=True)
        runs = [_before(second, first.counted_from) for first, second in halves if self.holdout]
        runs += _made_up_runs(self.made_up, stream(0, "tune", "cache"))
        results = (simulate(run, str(model)) for run in runs)
        return 1 - fmean(result.misses / max(result.requests, 1) for result in results)


def _before(run: Run, counted_from: int) -> Run:
    """The part of a run that it does not count."""
    return run._replace(requests=run.requests[: run.counted_from], counted_from=counted_from)


def _made_up_runs(count: int, rng: np.random.Generator) -> Iterator[Run]:
    for size in np.geomspace(*_MADE_UP_SIZES, count, dtype=int).tolist():
        keys = make_up(rng, min(300 * size, _MADE_UP_LENGTH), size)
        yield from plan(Trace("made up", Kind.KEYS, make_requests(keys)), [size])


def explain_agent(most_features: int, seed: int, course: Course) -> Explanation:
    """Trains an agent for its weights. Hill climbing trains more on its replay memory, and tries them on the rest."""
    rng, exams, lessons = stream(seed, "train", "explain"), course.runs(course.holdout, seed), course.lessons(seed)
    seed_torch(seed)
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

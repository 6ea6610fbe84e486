"""Rate policies by name, and the check on what they answer."""

import math
import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from controller_apps.rate_control import aurora, default
from controller_apps.rate_control.monitor import (
    FASTEST_RATE,
    LONGEST_DECISION,
    LONGEST_INTERVAL,
    SHORTEST_INTERVAL,
    SLOWEST_RATE,
    Interval,
    Pace,
    Policy,
    clip,
)
from controller_apps.rate_control.vivace import Vivace
from flowhelm.core.errors import InputError
from flowhelm.learning.models import Model
from flowhelm.learning.policies import Catalogue

KIND = "rate control"
NO_ANSWER = f"it gave no answer within {LONGEST_DECISION:g} s"
MODELS = Path(__file__).parent / "models"


@dataclass(frozen=True)
class Kernel:
    """No policy, but the kernel's own congestion control of that name. The simulator has its own Cubic."""

    name: str


MakePolicy = Callable[[], Policy | Kernel]


def load_model(path: Path) -> Model:
    model = Model(path, KIND, None)
    features = list(model.card.features)
    is_default = features == list(default.FEATURES)
    if not (is_default or features == aurora.feature_names(max(len(features) // 3, 1))):
        raise InputError(f"{path}: its features are neither those of aurora nor those of default")
    try:
        fits = model(np.zeros((1, len(features)), np.float32))[0].shape == (1, 2 if is_default else 1)
    except Exception:  # onnxruntime's errors share no other base.
        fits = False
    if not fits:
        raise InputError(f"{path}: its graph does not turn a row of {len(features)} features into a row of actions")
    return model


def from_model(path: Path) -> MakePolicy:
    """The model's features say whether it takes the place of `aurora`'s network or of `default`'s."""
    model = load_model(path)
    return partial(default.Default if model.card.features == default.FEATURES else aurora.Aurora, model)


@cache
def _shipped(name: str) -> MakePolicy:
    return from_model(MODELS / f"{name}.onnx")


POLICIES = Catalogue[MakePolicy](
    "rate policy",
    {
        "default": lambda: _shipped("default")(),
        "aurora": lambda: _shipped("aurora")(),
        "vivace": Vivace,
        "cubic": partial(Kernel, "cubic"),
        "bbr": partial(Kernel, "bbr"),
    },
    from_model,
)


make_policy = POLICIES.make


def follows_hints(policy: Policy | Kernel) -> bool:
    return not isinstance(policy, Kernel) and bool(getattr(policy, "follows_hints", True))


def ask(policy: Policy, interval: Interval) -> Pace:
    """The policy's answer, within bounds. Raises if there is no making sense of it."""
    answer = policy.decide(interval)
    if not (isinstance(answer, Pace) and 0 <= answer.rate < math.inf and 0 <= answer.seconds < math.inf):
        raise InputError(f"it answered {answer!r:.60}, where a Pace with a finite rate of 0 or more is expected")
    return Pace(
        clip(float(answer.rate), SLOWEST_RATE, FASTEST_RATE),
        clip(float(answer.seconds) or interval.rtt / 2, SHORTEST_INTERVAL, LONGEST_INTERVAL),
    )


class Interruptible:
    """A policy that raises where it would hang. Only the main thread can use it."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self.follows_hints = policy, follows_hints(policy)
        signal.signal(signal.SIGALRM, self._give_up)

    def decide(self, interval: Interval) -> Pace:
        signal.setitimer(signal.ITIMER_REAL, LONGEST_DECISION)
        try:
            return self._policy.decide(interval)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    def _give_up(self, *_: object) -> None:
        raise InputError(NO_ANSWER)


def warm_up() -> None:
    """Compiles the simulator. Real traffic needs nothing compiled."""
    from controller_apps.rate_control.links import Capacity, Link
    from controller_apps.rate_control.simulate import Case, Sender, simulate

    simulate(Case(Link(Capacity.in_steps([1000]), rtt=0.01, queue=10), 0.1, [Sender("cubic")]))

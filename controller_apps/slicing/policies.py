"""The admission policies, by name."""

from collections.abc import Callable
from pathlib import Path

from controller_apps.slicing import weights
from controller_apps.slicing.embedding import METHODS
from controller_apps.slicing.policy import AlwaysAdmit, NodeRanking, Policy
from controller_apps.slicing.pricing import Pricing
from flowhelm.core.errors import InputError
from flowhelm.learning.policies import Catalogue

_MODELS = Path(__file__).with_name("models")

POLICIES = Catalogue[Callable[[], Policy]](
    "admission policy",
    {
        "aar": AlwaysAdmit,
        "nr": NodeRanking,
        "sara": _MODELS / "sara.onnx",
        "dsara": _MODELS / "dsara.onnx",
        "compact": Policy,
        "default": Pricing,
    },
    weights.from_model,
)


def make_policy(name: str, quotas: bool = True) -> Policy:
    policy = POLICIES.make(name)
    if not isinstance(policy, Policy):
        raise InputError(f"{name} is no subclass of controller_apps.slicing.policy.Policy")
    if policy.placement not in METHODS:
        raise InputError(f"{name}: its placement must be one of {', '.join(METHODS)}")
    if isinstance(policy, weights.Weighted):
        policy.quotas &= quotas
    return policy


def warm_up() -> None:
    """Compiles the embedder."""
    from controller_apps.slicing.compiling import run_kernel

    run_kernel.compile()

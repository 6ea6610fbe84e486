"""The replacement policies, by name."""

from collections.abc import Callable
from pathlib import Path

from flowhelm.core.errors import InputError
from flowhelm.learning.policies import Catalogue
from switch_models.cache.serving import Policy
from switch_models.cache.slots import Shape

Maker = Callable[[Shape], Policy]

BELADY = "belady"
MODEL_KIND = "cache replacement"
MODELS = Path(__file__).parent / "models"
SHIPPED_AGENT = MODELS / "agent.onnx"


def _from_model(path: Path) -> Maker:
    # These take a while to import, and the classical policies need none of it.
    from flowhelm.learning.models import Model
    from switch_models.cache.learned.model import load_forecast
    from switch_models.cache.paper.agent import load_agent
    from switch_models.cache.paper.state import INPUTS

    model = Model(path, MODEL_KIND, features=None)
    return load_agent(model) if model.card.features == INPUTS else load_forecast(model)


def _without_future(shape: Shape) -> Policy:
    raise InputError("belady needs to know the future, so only the simulator can run it")


POLICIES = Catalogue[Maker](
    "cache policy",
    {
        "lru": "switch_models.cache.classical.simple:new_lru",
        "fifo": "switch_models.cache.classical.simple:new_fifo",
        "random": "switch_models.cache.classical.simple:new_random",
        "arc": "switch_models.cache.classical.arc:new_arc",
        "s3fifo": "switch_models.cache.classical.s3fifo:new_s3fifo",
        "srrip": "switch_models.cache.classical.rrip:new_srrip",
        "ship": "switch_models.cache.classical.rrip:new_ship",
        "rlr": "switch_models.cache.classical.rlr:new_rlr",
        "agent": SHIPPED_AGENT,
        BELADY: _without_future,
        "default": "switch_models.cache.learned.model:new_default",
    },
    _from_model,
)


def warm_up() -> None:
    """Compiles what the agent and a plain `flowhelm cache simulate` run."""
    import numpy as np

    from switch_models.cache.cells import Layout, read_cells
    from switch_models.cache.commands import USUAL_POLICIES
    from switch_models.cache.requests import make_requests
    from switch_models.cache.simulate import plan, simulate
    from switch_models.cache.traces import Kind, Trace

    read_cells(b"", Layout(",", 0, {"key": 0}))
    (run,) = plan(Trace("", Kind.PACKETS, make_requests(np.zeros(1, int)), has_times=True), [1], is_polled=True)
    for policy in USUAL_POLICIES:
        simulate(run, policy)

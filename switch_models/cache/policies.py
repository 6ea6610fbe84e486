"""The replacement policies, by name."""

from collections.abc import Callable
from pathlib import Path

from flowhelm.core.errors import InputError
from flowhelm.learning.policies import Catalogue
from switch_models.cache.serving import Policy
from switch_models.cache.slots import Shape

Maker = Callable[[Shape], Policy]


def _from_model(path: Path) -> Maker:
    raise InputError(f"{path}: no cache policy runs a model yet")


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
        "default": "switch_models.cache.classical.arc:new_arc",
    },
    _from_model,
)

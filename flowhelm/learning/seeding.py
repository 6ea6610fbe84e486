"""Random numbers that a seed repeats, in streams that never meet."""

import zlib
from typing import Literal

import numpy as np

# Every seed that a user gives to `simulate` or `evaluate` is a test seed, so no model has trained on its data.
Split = Literal["train", "tune", "test"]


def stream(seed: int, split: Split, purpose: str = "") -> np.random.Generator:
    """Streams that differ in any argument are independent."""
    return np.random.default_rng([seed, zlib.crc32(split.encode()), zlib.crc32(purpose.encode())])

"""The forecaster's clock, and the spans of age for which the network gives the chance of a key's next use.

The clock runs on LRU's misses, and LRU takes `TURNOVER` of it to replace a whole set.
"""

import numpy as np

from switch_models.cache.compiling import as_int, inlined
from switch_models.cache.learned.lanes import LANES

TURNOVER = 16.0
SPANS = LANES

# Each doubling of `age + _OFFSET` has four spans, so that a float's exponent and next two bits count them.
_OFFSET = np.float32(8)
_FINER_BITS = 21
_FIRST = int(_OFFSET.view(np.int32)) >> _FINER_BITS
EDGES = (_FIRST + np.arange(SPANS + 1, dtype=np.int32) << _FINER_BITS).view(np.float32) - _OFFSET
WIDTHS = np.diff(EDGES)
NUMBERS = np.arange(SPANS, dtype=np.float32)


@inlined
def span_of(age: float) -> int:
    """SPANS for an age beyond them all."""
    return min((as_int(np.float32(age + _OFFSET).view(np.int32)) >> _FINER_BITS) - _FIRST, SPANS)

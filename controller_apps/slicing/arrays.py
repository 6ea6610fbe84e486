"""The substrate and a slice as the embedding kernel sees them. Nodes, links and functions go by their number."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

TIERS = ("core", "edge")


class Graph(NamedTuple):
    # For each node.
    tier: Ints
    cpu: Floats
    free_cpu: Floats
    usable: Flags
    runs_upf: Flags
    # An arc is a link seen from one end. A node's arcs run from its `first_arc` to that of the next.
    first_arc: Ints
    arc_node: Ints
    arc_link: Ints
    # For each link, in bit/s and seconds.
    capacity: Floats
    free: Floats
    delay: Floats


class Shape(NamedTuple):
    # For each function, in the order in which Algorithm 3 places them. A UPF that carries traffic is the first.
    cpu: Floats
    tier_rank: Ints  # For each tier: 0 if it is preferred, 1 if it will do, and -1 if not.
    group: Ints  # Functions of one group are twins, which never share a node.
    is_upf: Flags
    # For each virtual link.
    ends: Ints
    rate: Floats


class Traffic(NamedTuple):
    """What flows between the endpoints' nodes, through the UPF. A source of -1 means a slice without endpoints."""

    source: int = -1
    destination: int = -1
    rate: float = 0.0
    max_delay: float = np.inf


class Draft(NamedTuple):
    """An embedding in the making."""

    free_cpu: Floats
    free: Floats
    nodes: Ints  # For each function, or -1.
    # A stack of hops: the link, the virtual link on it, and its rate. `length` holds one number, the stack's height.
    length: Ints
    crossed: Ints
    carried: Ints
    taken: Floats
    # For each node, from the last exploration.
    distance: Floats
    trail: Ints  # Three rows: the next node on the way, the link to it, and the queue of nodes to visit.
    width: Floats

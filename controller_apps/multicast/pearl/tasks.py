"""Random networks and groups, to train on and to test on."""

import numpy as np

from controller_apps.multicast.pearl.forms import PAPER_NODES
from controller_apps.multicast.steiner.graph import joined_to
from controller_apps.multicast.steiner.problem import Problem

# The chance of each link, in the paper's four settings.
DENSITIES = {"30%": (0.3, 0.3), "50%": (0.5, 0.5), "70%": (0.7, 0.7), "random": (0.2, 0.8)}
MAX_TRAINING_NODES = 28
MAX_TRAINING_LINKS = 2 * MAX_TRAINING_NODES


def paper_problem(random: np.random.Generator, setting: str = "random") -> Problem:
    """A connected graph of 10 nodes whose links all cost 1, with 1 to 9 receivers."""
    density, pairs = random.uniform(*DENSITIES[setting]), np.transpose(np.triu_indices(PAPER_NODES, 1))
    while True:
        ends = np.ascontiguousarray(pairs[random.random(len(pairs)) < density], np.int32)
        if joined_to(PAPER_NODES, ends, 0).all():
            receivers = int(random.integers(1, PAPER_NODES))
            return with_group(Problem.of(PAPER_NODES, ends, np.ones(len(ends)), 0, []), receivers, random)


def backbone_problem(random: np.random.Generator) -> Problem:
    """Sites in a square, with links that are mostly short. They cost 1, their length, or a random amount."""
    nodes = int(random.integers(14, MAX_TRAINING_NODES + 1))
    sites = random.random((nodes, 2))
    lengths = np.linalg.norm(sites[:, None] - sites, axis=2)
    dislike = lengths * random.lognormal(0, random.uniform(0.1, 1.5), lengths.shape)
    dislike[np.triu_indices(nodes)] = np.inf
    dislike[np.arange(1, nodes), dislike[1:].argmin(axis=1)] = 0  # Each site joins an earlier one.
    liked = np.argsort(dislike, axis=None, kind="stable")[: int(random.uniform(1.2, 2) * nodes)]
    ends = np.transpose(np.unravel_index(liked, dislike.shape))
    choices = np.ones(len(ends)), lengths.take(liked), random.uniform(1, random.uniform(1, 10), len(ends))
    network = Problem.of(nodes, ends, choices[random.integers(3)], 0, [])
    return with_group(network, int(random.integers(2, nodes // 2 + 1)), random)


def with_group(network: Problem, receivers: int, random: np.random.Generator) -> Problem:
    source, *members = random.permutation(network.nodes)[: receivers + 1].tolist()
    return network._replace(source=source, terminals=np.array(sorted(members), np.int32))

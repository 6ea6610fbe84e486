"""The paper's agent: a 334-175-16 network values the eviction of each line of a set.

A set of more than 16 ways offers it 16 lines in a row, from a random one.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowhelm.core.errors import InputError
from flowhelm.learning.models import Model
from switch_models.cache.compiling import as_int, inlined, new_records
from switch_models.cache.directory import draw, new_dice, scramble
from switch_models.cache.paper.state import ACCESS_WIDTH, INPUTS, LINE_WIDTH, WAYS, describe_access, describe_line
from switch_models.cache.requests import Access, Request
from switch_models.cache.slots import Shape

HIDDEN = 175
Floats = NDArray[np.float32]
_PARAMETERS = {
    "hidden.weight": ((HIDDEN, len(INPUTS)), np.dtype("f4")),
    "hidden.bias": ((HIDDEN,), np.dtype("f4")),
    "output.weight": ((WAYS, HIDDEN), np.dtype("f4")),
    "output.bias": ((WAYS,), np.dtype("f4")),
}
_LONGEST_PREUSE = 2**12  # For a key that is not remembered, in accesses to a set of 16.


class Perceptron(NamedTuple):
    hidden: Floats  # A row for each input, and then the biases.
    output: Floats
    activations: Floats
    values: Floats


class Replay(NamedTuple):
    """The latest decisions. One that is not training keeps only the last."""

    states: Floats
    decisions: Any
    made: NDArray[np.int64]


class Agent(NamedTuple):
    network: Perceptron
    replay: Replay
    lines: Any
    sets: Any
    seen: Any  # When keys were last used, held or not. A key may push out another.
    dice: NDArray[np.int64]
    ways: int
    exploration: float

    def hit(self, slot: int, request: Request) -> None:
        self.lines[slot].hits += request.packets
        _access(self, request)
        _touch(self, slot, request)

    def miss(self, request: Request) -> None:
        _access(self, request)

    def evict(self, request: Request) -> int:
        turn = self.replay.made[0] % len(self.replay.decisions)
        state, decision, count = self.replay.states[turn], self.replay.decisions[turn], min(self.ways, WAYS)
        self.replay.made[0] += 1
        first = draw(self.dice, self.ways) if self.ways > WAYS else 0
        for way in range(count):
            decision.slots[way] = request.set * self.ways + (first + way) % self.ways
            decision.last_requests[way] = self.lines[decision.slots[way]].request
        _describe(self, state, decision.slots, count, request)
        evaluate(self.network, state)
        decision.request, decision.way = request.number, 0
        for way in range(count):
            if self.network.values[way] > self.network.values[decision.way]:
                decision.way = way
        if draw(self.dice, 1000) < 1000 * self.exploration:
            decision.way = draw(self.dice, count)
        return as_int(decision.slots[decision.way])

    def admit(self, slot: int, request: Request) -> None:
        line, set_ = self.lines[slot], self.sets[request.set]
        line.hits, line.inserted_at, set_.missed_at = 0, set_.accesses, set_.accesses
        for access in range(len(line.counts)):
            line.counts[access] = 0
        _touch(self, slot, request)


def new_perceptron(weights: Mapping[str, Floats]) -> Perceptron:
    """From torch's parameters."""
    hidden, output = (
        np.vstack([weights[f"{name}.weight"].T, weights[f"{name}.bias"]]) for name in ("hidden", "output")
    )
    return Perceptron(hidden.copy(), output.copy(), np.zeros(HIDDEN, np.float32), np.zeros(WAYS, np.float32))


def load_agent(model: Model) -> Callable[[Shape], Agent]:
    if {name: (weights.shape, weights.dtype) for name, weights in model.weights.items()} != _PARAMETERS:
        raise InputError(f"{model.path}: not the paper's network, as `flowhelm cache train --policy agent` writes it")
    return lambda shape: new_agent(new_perceptron(model.weights), shape)


def new_agent(network: Perceptron, shape: Shape, exploration: float = 0.0, memory: int = 1) -> Agent:
    decisions = new_records(memory, request="i4", way="i4", slots=("i4", WAYS), last_requests=("i4", WAYS))
    replay = Replay(np.zeros((memory, len(INPUTS)), np.float32), decisions, np.zeros(1, np.int64))
    times = dict.fromkeys(("inserted_at", "used_at", "preuse", "hits"), "i8")
    lines = new_records(shape.size, **times, counts=("i8", len(Access)), request="i4", offset="u1", access="u1")
    sets = new_records(shape.sets, accesses="i8", missed_at="i8", preuse="i8")
    seen = new_records(min(max(32 * shape.size, 2**12), 2**22), key="i8", used_at="i8")
    return Agent(network, replay, lines, sets, seen, new_dice(shape.seed), shape.ways, exploration)


@inlined
def _layer(weights: Floats, inputs: Floats, outputs: Floats) -> None:
    for output in range(len(outputs)):
        outputs[output] = weights[len(inputs), output]
    for row in range(len(inputs)):
        if inputs[row]:
            value = inputs[row]
            for output in range(len(outputs)):
                outputs[output] += value * weights[row, output]


@inlined
def evaluate(network: Perceptron, state: Floats) -> None:
    _layer(network.hidden, state, network.activations)
    for unit in range(len(network.activations)):
        network.activations[unit] = 1 - 2 / (1 + math.exp(np.float32(2) * network.activations[unit]))  # tanh
    _layer(network.output, network.activations, network.values)


@inlined
def _access(agent: Agent, request: Request) -> None:
    set_, seen = agent.sets[request.set], agent.seen[scramble(request.key) % len(agent.seen)]
    set_.accesses += 1
    is_remembered = seen.used_at > 0 and seen.key == request.key
    set_.preuse = set_.accesses - seen.used_at if is_remembered else _LONGEST_PREUSE * agent.ways // WAYS
    seen.key, seen.used_at = request.key, set_.accesses


@inlined
def _touch(agent: Agent, slot: int, request: Request) -> None:
    line, set_ = agent.lines[slot], agent.sets[request.set]
    line.preuse = set_.accesses - line.used_at if line.hits else set_.preuse
    line.used_at, line.request = set_.accesses, request.number
    line.offset, line.access = request.offset, request.access
    line.counts[request.access & 3] += request.packets


@inlined
def _describe(agent: Agent, state: Floats, slots: NDArray[np.int32], count: int, request: Request) -> None:
    set_, per_access = agent.sets[request.set], WAYS / agent.ways
    describe_access(state, request, set_.preuse, set_, len(agent.sets), per_access)
    for way in range(count):
        line, older = agent.lines[slots[way]], 0
        for other in range(count):
            older += agent.lines[slots[other]].used_at < line.used_at
        describe_line(state[ACCESS_WIDTH + way * LINE_WIDTH :], line, set_.accesses, older, per_access)

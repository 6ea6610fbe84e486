"""The forecasting network in a kernel: it runs a model's weights, and goes on training them."""

from typing import NamedTuple

from switch_models.cache.compiling import inlined
from switch_models.cache.learned.lanes import (
    LANES,
    Floats,
    Lanes,
    above,
    load,
    maximum,
    minimum,
    new_rows,
    store,
    total,
)

_BIAS = LANES  # The row after a layer's weights.
_LARGEST_LOGIT = 12


class Network(NamedTuple):
    layers: Floats  # [layer, input or bias, output], with ReLU between them.
    scaling: Floats  # What is taken from the inputs, and what they are then multiplied by.
    activations: Floats  # What went into each layer last, and a spare row.


def new_network(layers: Floats, scaling: Floats) -> Network:
    network = Network(new_rows(len(layers), LANES + 1), scaling, new_rows(len(layers) + 1))
    network.layers[:] = layers
    return network


@inlined
def forward(network: Network, inputs: Lanes) -> Lanes:
    values = (inputs - load(network.scaling[0])) * load(network.scaling[1])
    for layer in range(len(network.layers)):
        weights, given = network.layers[layer], network.activations[layer]
        store(given, maximum(values, 0) if layer else values)
        # Two sums, so that neither waits for its last addition.
        even, odd = load(weights[_BIAS]), values * 0
        for row in range(0, LANES, 2):
            even = even + given[row] * load(weights[row])
            odd = odd + given[row + 1] * load(weights[row + 1])
        values = even + odd
    return values


@inlined
def descend(network: Network, step: Lanes) -> None:
    """Backpropagates a change that is wanted in the last `forward`'s outputs."""
    blame = network.activations[-1]
    for layer in range(len(network.layers) - 1, -1, -1):
        weights, given = network.layers[layer], network.activations[layer]
        store(weights[_BIAS], load(weights[_BIAS]) + step)
        for row in range(LANES):
            before = load(weights[row])
            store(weights[row], before + given[row] * step)
            if layer:
                blame[row] = total(before * step)
        step = load(blame) * above(load(given), 0)


@inlined
def sigmoid(logits: Lanes) -> Lanes:
    odds_against = 1 - minimum(maximum(logits, -_LARGEST_LOGIT), _LARGEST_LOGIT) * 2.0**-9
    for _ in range(9):  # (1 - x/n)^n is nearly e^-x.
        odds_against = odds_against * odds_against
    return 1 / (1 + odds_against)

"""PEARL's networks: the context encoder, and a body for each form that scores every node."""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from controller_apps.multicast.pearl.forms import LATENT_SIZE, PAPER, PAPER_NODES, Form

_MATRIX_WIDTH = 192
_NODE_WIDTH = 32
_ROUNDS = 2


def _layers(*sizes: int) -> nn.Sequential:
    steps = [step for pair in pairwise(sizes) for step in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*steps[:-1])


class Encoder(nn.Module):
    """Each step of the context gives a Gaussian factor. Their product, with the unit prior, is the posterior."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.factors = _layers(form.context_size, 48, 48, 2 * LATENT_SIZE)

    def forward(self, context: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance. `counts` is 0 for the steps that only pad the context, and else 1."""
        factors = self.factors(context)
        precisions = counts.unsqueeze(-1) * nn.functional.softplus(factors[..., LATENT_SIZE:] - 2)
        variance = 1 / (1 + precisions.sum(dim=1))
        return variance * (precisions * factors[..., :LATENT_SIZE]).sum(dim=1), variance


class MatrixBody(nn.Module):
    """The paper's form: dense layers on the whole matrix."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.layers = _layers(PAPER_NODES**2 + LATENT_SIZE, _MATRIX_WIDTH, _MATRIX_WIDTH, PAPER_NODES * heads)

    def forward(self, state: Tensor, latent: Tensor) -> Tensor:
        scores: Tensor = self.layers(torch.cat([state.flatten(1), latent], dim=1))
        return scores.reshape(state.shape[0], PAPER_NODES, -1)


def _by_link(_nodes: int, tails: Tensor, heads: Tensor, weights: Tensor) -> Callable[[Tensor], Tensor]:
    """Gives each node the weighted sum of its neighbours, in a time that grows only with the links."""
    tails, heads = (ends.unsqueeze(-1).expand(-1, -1, _NODE_WIDTH) for ends in (tails, heads))
    return lambda hidden: torch.zeros_like(hidden).scatter_add(1, tails, hidden.gather(1, heads) * weights[..., None])


def _by_matrix(nodes: int, tails: Tensor, heads: Tensor, weights: Tensor) -> Callable[[Tensor], Tensor]:
    """The same sum, several times quicker on the small graphs of training."""
    matrix = torch.zeros(len(weights), nodes * nodes).scatter_add(1, tails * nodes + heads, weights)
    return matrix.view(-1, nodes, nodes).bmm


class GraphBody(nn.Module):
    """Nodes pass messages to their neighbours, with the same weights on a graph of any size."""

    def __init__(self, form: Form, heads: int, sees_whole: bool) -> None:
        super().__init__()
        self.read, self.read_latent = nn.Linear(len(form.features), _NODE_WIDTH), nn.Linear(LATENT_SIZE, _NODE_WIDTH)
        self.own = nn.ModuleList(nn.Linear(_NODE_WIDTH, _NODE_WIDTH) for _ in range(_ROUNDS))
        self.heard = nn.ModuleList(nn.Linear(_NODE_WIDTH, _NODE_WIDTH, bias=False) for _ in range(_ROUNDS))
        self.score = _layers(_NODE_WIDTH, _NODE_WIDTH, heads)
        # A value is a sum over the graph. A choice is local, which lets the actor serve graphs of other sizes.
        self.whole = _layers(_NODE_WIDTH, _NODE_WIDTH, heads) if sees_whole else None

    def forward(self, state: Tensor, latent: Tensor, tails: Tensor, heads: Tensor, weights: Tensor) -> Tensor:
        hidden = torch.relu(self.read(state) + self.read_latent(latent).unsqueeze(1))
        gather = (_by_matrix if self.training else _by_link)(state.shape[1], tails, heads, weights)
        for own, heard in zip(self.own, self.heard, strict=True):
            hidden = hidden + torch.relu(own(hidden) + heard(gather(hidden)))
        scores: Tensor = self.score(hidden)
        if self.whole is not None:
            is_node = state.abs().sum(dim=-1, keepdim=True) > 0
            scores = scores + self.whole((hidden * is_node).mean(dim=1, keepdim=True))
        return scores


def body(form: Form, is_critic: bool) -> nn.Module:
    """A critic has SAC's twin heads."""
    heads = 2 if is_critic else 1
    return MatrixBody(heads) if form == PAPER else GraphBody(form, heads, is_critic)


class Agent(nn.Module):
    """What a model file holds."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self.encoder, self.actor = Encoder(form), body(form, is_critic=False)

    def forward(
        self, context: Tensor, counts: Tensor, state: Tensor, latent: Tensor, *links: Tensor
    ) -> tuple[Tensor, ...]:
        return self.actor(state, latent, *links)[..., 0], *self.encoder(context, counts)

"""Res-AM, of Zeng, Liu and Lu: a random forest ranks the features, and two residual networks judge them."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from sklearn.ensemble import RandomForestClassifier
from torch import Tensor, nn
from torch.nn import functional

from controller_apps.elephants.boosting import columns
from controller_apps.elephants.datasets import TEST_SHARE, Mask, lots
from controller_apps.elephants.recipes import Recipe, Stage, Stages
from flowhelm.core.progress import progress
from flowhelm.learning.export import seed_torch, to_onnx
from flowhelm.learning.seeding import stream
from switch_models.flows.features import name_at
from switch_models.flows.records import Records

PRE_FEATURES = "total", "duration", "rate", "gap", "size"
# The paper's table of the fine stage's other five is lost. They are the best of these.
HEADER_FEATURES = "payload", "header", "flags", "window", "ttl", "sent", "acked", "sport", "dport", "proto"

BLOCKS, CHANNELS = 4, 16
MISSED_ELEPHANT_COST = 5.5
MARGIN, SCALE = 0.25, 30
_FOREST_TREES, _FOREST_DEPTH, _FOREST_SAMPLES = 800, 15, 1000
_EMBEDDING, _BATCH, _LEARNING_RATE = 64, 128, 5e-3
_TUNE_SHARE = TEST_SHARE / (1 - TEST_SHARE)  # Makes the paper's 70, 15 and 15% of all flows.

Loss = Callable[[Tensor, Tensor], Tensor]


class Examples(NamedTuple):
    rows: Tensor
    labels: Tensor  # 1 for an elephant.


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.convolution = nn.Conv2d(inputs, CHANNELS, kernel_size=2)
        self.normalisation = nn.BatchNorm2d(CHANNELS)

    def forward(self, image: Tensor) -> Tensor:
        # The first block's one channel is added to each of its outputs.
        change: Tensor = self.normalisation(functional.gelu(self.convolution(functional.pad(image, (0, 1, 0, 1)))))
        return image + change


class CosineLayer(nn.Linear):
    """AM-Softmax's logits: the cosine between a flow's embedding and each class's, scaled."""

    def forward(self, embedding: Tensor) -> Tensor:
        return SCALE * functional.linear(functional.normalize(embedding), functional.normalize(self.weight))


class Network(nn.Module):
    """From a row of raw features, packet by packet, to the chance that the flow is an elephant."""

    low: Tensor
    span: Tensor

    def __init__(self, rows: Tensor, packets: int, last_layer: type[nn.Linear]) -> None:
        super().__init__()
        low, high = _compress(rows).aminmax(dim=0)
        self.register_buffer("low", low)
        self.register_buffer("span", (high - low).clamp(min=1e-3))
        self.layers = nn.Sequential(
            nn.BatchNorm1d(rows.shape[1], eps=1e-3),
            nn.Unflatten(1, (1, packets, rows.shape[1] // packets)),
            *(ResidualBlock(CHANNELS if block else 1) for block in range(BLOCKS)),
            nn.Flatten(),
            nn.Linear(CHANNELS * rows.shape[1], _EMBEDDING),
            nn.GELU(),
            last_layer(_EMBEDDING, 2, bias=last_layer is nn.Linear),
        )

    def logits(self, rows: Tensor) -> Tensor:
        logits: Tensor = self.layers(((_compress(rows) - self.low) / self.span).clamp(0, 1))
        return logits

    def forward(self, rows: Tensor) -> Tensor:
        return self.logits(rows).softmax(dim=1)[:, 1]


def cost_sensitive_loss(logits: Tensor, labels: Tensor) -> Tensor:
    missed = (labels == 1) & (logits.argmax(dim=1) == 0)
    costs = torch.where(missed, MISSED_ELEPHANT_COST, 1)
    return (costs * functional.cross_entropy(logits, labels, reduction="none")).mean()


def additive_margin_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return functional.cross_entropy(logits - SCALE * MARGIN * functional.one_hot(labels, 2), labels)


def fit(heads: Records, is_elephant: Mask, recipe: Recipe) -> Stages:
    seed_torch(recipe.seed)
    lot = lots(heads, recipe.seed, "folds")
    held = lot <= np.quantile(lot, _TUNE_SHARE)
    ranking = rank_features(heads[~held], is_elephant[~held], recipe)
    more = [name for name, _ in ranking if name in HEADER_FEATURES][: len(PRE_FEATURES)]

    def stage(quantities: Sequence[str], last_layer: type[nn.Linear], loss: Loss) -> Stage:
        names = _names(quantities, recipe.packets)
        training, tuning = (
            Examples(torch.tensor(columns(heads[part], names)), torch.tensor(is_elephant[part], dtype=torch.long))
            for part in (~held, held)
        )
        network = Network(training.rows, recipe.packets, last_layer)
        _train(network, loss, training, tuning, recipe)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Constant folding")  # Of the padding, which onnxruntime folds itself.
            graph = to_onnx(network, {"features": training.rows[:2]}, ["score"])
        return Stage(graph, names, "log(1 + x), then min-max, in the graph")

    pre = stage(PRE_FEATURES, nn.Linear, cost_sensitive_loss)
    return Stages(pre, stage([*PRE_FEATURES, *more], CosineLayer, additive_margin_loss), ranking)


def rank_features(heads: Records, is_elephant: Mask, recipe: Recipe) -> tuple[tuple[str, float], ...]:
    """By a random forest's importances, summed over the packets."""
    quantities = (*PRE_FEATURES, *HEADER_FEATURES)
    forest = RandomForestClassifier(
        _FOREST_TREES, max_depth=_FOREST_DEPTH, max_samples=min(len(heads), _FOREST_SAMPLES), random_state=recipe.seed
    ).fit(columns(heads, _names(quantities, recipe.packets)), is_elephant)
    importances = forest.feature_importances_.reshape(recipe.packets, -1).sum(axis=0)
    return tuple((quantities[place], float(importances[place])) for place in (-importances).argsort())


def _train(network: Network, loss: Loss, training: Examples, tuning: Examples, recipe: Recipe) -> None:
    """Each epoch draws as many mice as elephants. The one that does best on the tuning flows is kept."""
    rows, labels = training
    classes = [np.flatnonzero(labels == label) for label in (0, 1)]
    each = min(map(len, classes))
    batches = -(-2 * each // _BATCH)
    chance = stream(recipe.seed, "train", "undersampling")
    optimiser = torch.optim.AdamW(network.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _LEARNING_RATE, total_steps=recipe.epochs * batches + 1)
    least, best = np.inf, network.state_dict()
    with progress("Training a network", recipe.epochs, "epochs") as bar:
        for _ in range(recipe.epochs):
            network.train()
            drawn = np.concatenate([chance.choice(members, each, replace=False) for members in classes])
            chance.shuffle(drawn)
            for batch in np.array_split(drawn, batches):
                optimiser.zero_grad()
                loss(network.logits(rows[batch]), labels[batch]).backward()  # type: ignore[no-untyped-call]
                optimiser.step()
                schedule.step()
            # Running means would lag far behind where an epoch has few batches.
            torch.optim.swa_utils.update_bn([rows[drawn[: 4 * _BATCH]]], network)
            if (error := _balanced_loss(network.eval(), loss, *tuning)) < least:
                least, best = error, copy.deepcopy(network.state_dict())
            bar.update()
    network.load_state_dict(best)


@torch.no_grad()
def _balanced_loss(network: Network, loss: Loss, rows: Tensor, labels: Tensor) -> float:
    logits = torch.cat([network.logits(batch) for batch in torch.split(rows, 4 * _BATCH)])
    return sum(float(loss(logits[labels == label], labels[labels == label])) for label in set(labels.tolist()))


def _names(quantities: Sequence[str], packets: int) -> tuple[str, ...]:
    return tuple(name_at(quantity, packet + 1) for packet in range(packets) for quantity in quantities)


def _compress(rows: Tensor) -> Tensor:
    """Gaps and rates span seven orders of magnitude, which min-max alone would press against 0."""
    return rows.clamp(min=0).log1p()

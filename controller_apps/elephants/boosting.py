"""The methods made of trees: the default ensemble with its distilled pre-classifier, and the two baselines."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from controller_apps.elephants.datasets import Mask, lots
from controller_apps.elephants.metrics import Values, best_cut
from controller_apps.elephants.recipes import Recipe, Stage, Stages
from flowhelm.core.progress import progress
from flowhelm.learning.seeding import stream
from switch_models.flows import features
from switch_models.flows.features import Matrix
from switch_models.flows.records import HEAD_PACKETS, KIN, MEMORIES, Records, head_bytes

_MEMBERS = 5
_PRE_PASSES = 0.997  # Of the flows that the ensemble calls elephants.
_NEAR_CUT = 4  # Beyond so many log-odds from its cut, the ensemble's score is no concern of the pre-classifier.
_ML_OPSET, _OPSET, _IR_VERSION = 5, 21, 10


def _at_each(*quantities: str, first: int = 1) -> tuple[str, ...]:
    return tuple(features.name_at(name, packet) for name in quantities for packet in range(first, HEAD_PACKETS + 1))


PLAIN = (*_at_each("size", "flags", "window", "total"), *_at_each("gap", first=2), "ttl_1", "sport", "dport", "proto")
OWN_PACKETS = (
    *_at_each("size", "payload", "flags", "window"),
    *_at_each("duration", "gap", "growth", first=2),
    *_at_each("total", "rate", "sent", "acked", "fill", first=3),
    *("header_1", "header_3", "ttl_1", *features.OF_FLOW, *features.SUMMARIES),
)
RICH = (*OWN_PACKETS, *features.HISTORY)


def columns(heads: Records, names: Sequence[str]) -> Matrix:
    return features.compute(heads)[:, [features.COLUMNS[name] for name in names]]


def fit_default(heads: Records, is_elephant: Mask, recipe: Recipe) -> Stages:
    matrix = columns(heads, RICH)
    members, cut = fit_ensemble(matrix, RICH, is_elephant, lots(heads, recipe.seed, "folds"), recipe)
    margins = log_odds(members, matrix) - cut
    student = HistGradientBoostingRegressor(
        max_iter=40, learning_rate=0.2, max_features=0.3, early_stopping=False, random_state=recipe.seed
    ).fit(matrix, margins.clip(-_NEAR_CUT, _NEAR_CUT))
    to_pass = student.predict(matrix[margins >= min(0, margins.max())])
    pre_cut = min(float(np.quantile(to_pass, 1 - _PRE_PASSES)), -1)
    return Stages(_export([student], pre_cut, RICH), _export(members, cut, RICH))


def fit_ensemble(
    matrix: Matrix, names: Sequence[str], is_elephant: Mask, lot: Values, recipe: Recipe
) -> tuple[list[Any], float]:
    """Each member is kept from a fifth of the connections, and the cut is tuned on its scores for those."""
    members, unseen_scores = [], np.zeros(len(matrix))
    chance = stream(recipe.seed, "train", "lost history")
    with progress("Growing trees", _MEMBERS, "members") as bar:
        for fold in range(_MEMBERS):
            held = (lot * _MEMBERS).astype(int) == fold
            rows, labels = _with_lost_history(matrix[~held], names, is_elephant[~held], chance)
            member = HistGradientBoostingClassifier(
                max_iter=130,
                learning_rate=0.07,
                max_leaf_nodes=48,
                min_samples_leaf=12,
                l2_regularization=7,
                max_features=0.12,
                early_stopping=False,
                random_state=(recipe.seed + fold) % 2**31,
            ).fit(rows, labels)
            if held.any():
                unseen_scores[held] = member.decision_function(matrix[held])
            members.append(member)
            bar.update()
    return members, best_cut(unseen_scores, is_elephant, recipe.recall / _PRE_PASSES)


def _with_lost_history(
    matrix: Matrix, names: Sequence[str], is_elephant: Mask, chance: np.random.Generator
) -> tuple[Matrix, Mask]:
    """Adds half the flows again, each with some or all of its history gone, as after an agent's restart."""
    again = chance.random(len(matrix)) < 0.5
    copies = matrix[again]
    is_kept = chance.random((len(copies), len(KIN))) < chance.uniform(-0.3, 1, (len(copies), 1))
    for name, kept in zip(features.HISTORY, is_kept.repeat(len(MEMORIES), axis=1).T, strict=True):
        if name in names:
            copies[:, names.index(name)] *= kept
    return np.concatenate([matrix, copies]), np.concatenate([is_elephant, is_elephant[again]])


def log_odds(members: Sequence[Any], matrix: Matrix) -> Values:
    mean: Values = np.mean([member.decision_function(matrix) for member in members], axis=0)
    return mean


def fit_trees(heads: Records, is_elephant: Mask, recipe: Recipe) -> Stages:
    """The usual baseline: scikit-learn's boosted trees as they come, on sizes, gaps and headers."""
    trees = HistGradientBoostingClassifier(early_stopping=False, random_state=recipe.seed)
    return Stages(None, _export([trees.fit(columns(heads, PLAIN), is_elephant)], 0, PLAIN))


def fit_threshold(heads: Records, is_elephant: Mask, recipe: Recipe) -> Stages:
    cut = best_cut(head_bytes(heads).astype(float), is_elephant)
    nodes = [helper.make_node("Div", ["features", "unit"], ["sum"])]
    return Stages(None, _stage(nodes, {"unit": 1000, "offset": -cut / 1000}, (f"total_{HEAD_PACKETS}",)))


def _export(members: Sequence[Any], cut: float, names: tuple[str, ...]) -> Stage:
    """The members' mean, less the cut, as one ONNX tree ensemble. scikit-learn has no public view of its trees."""
    offset = np.mean([member._baseline_prediction.item() for member in members]) - cut
    parts: dict[str, list[NDArray[Any]]] = defaultdict(list)
    branch_count = leaf_count = 0
    for nodes in (tree.nodes for member in members for (tree,) in member._predictors):
        if len(nodes) == 1:  # ONNX has no tree without a branch, so give it one with two equal leaves.
            nodes = nodes.repeat(3)
            nodes["is_leaf"][0], nodes["left"][0], nodes["right"][0] = False, 1, 2
        is_leaf = nodes["is_leaf"].astype(bool)
        branches = nodes[~is_leaf]
        # Branches and leaves are numbered apart, each through all the trees.
        numbers = np.where(is_leaf, leaf_count + is_leaf.cumsum(), branch_count + (~is_leaf).cumsum()) - 1
        parts["tree_roots"].append(numbers[:1])
        parts["nodes_featureids"].append(branches["feature_idx"])
        parts["splits"].append(branches["num_threshold"])
        parts["weights"].append(nodes["value"][is_leaf] / len(members))
        for outcome, side in (("true", "left"), ("false", "right")):
            parts[f"nodes_{outcome}nodeids"].append(numbers[branches[side]])
            parts[f"nodes_{outcome}leafs"].append(is_leaf[branches[side]].astype(int))
        branch_count, leaf_count = branch_count + len(branches), leaf_count + is_leaf.sum()
    joined = {name: np.concatenate(pieces) for name, pieces in parts.items()}
    ensemble = helper.make_node(
        "TreeEnsemble",
        ["features"],
        ["sum"],
        domain="ai.onnx.ml",
        n_targets=1,
        nodes_splits=numpy_helper.from_array(joined.pop("splits").astype(np.float32)),
        nodes_modes=numpy_helper.from_array(np.zeros(branch_count, np.uint8)),  # "At most".
        leaf_weights=numpy_helper.from_array(joined.pop("weights").astype(np.float32)),
        leaf_targetids=[0] * leaf_count,
        **{name: values.tolist() for name, values in joined.items()},
    )
    return _stage([ensemble], {"offset": offset}, names)


def _stage(nodes: list[Any], constants: dict[str, float], names: tuple[str, ...]) -> Stage:
    """Turns the nodes' `sum`, plus the constant `offset`, into a score."""
    graph = helper.make_graph(
        [
            *nodes,
            helper.make_node("Add", ["sum", "offset"], ["odds"]),
            helper.make_node("Sigmoid", ["odds"], ["score"]),
        ],
        "classifier",
        [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["flows", len(names)])],
        [helper.make_tensor_value_info("score", TensorProto.FLOAT, ["flows", 1])],
        [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
    return Stage(helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION), names, "none")

"""Writes a trained network as a model file. Only training code may import this."""

import io
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx
import torch

from flowhelm.core.files import writing
from flowhelm.learning.models import CARD_KEY, Card
from flowhelm.learning.training import Attempt

OPSET = 17


def to_onnx(
    network: torch.nn.Module,
    examples: Mapping[str, torch.Tensor],
    outputs: Sequence[str],
    free_axes: Mapping[str, Sequence[int]] | None = None,
) -> onnx.ModelProto:
    """`examples` are the inputs, by name. Unless `free_axes` says otherwise, the first axis of each may vary."""
    axes = free_axes or dict.fromkeys([*examples, *outputs], (0,))
    content = io.BytesIO()
    with warnings.catch_warnings():
        # The newer exporter needs onnxscript, and writes this machine's paths into the file.
        warnings.simplefilter("ignore", DeprecationWarning)
        torch.onnx.export(
            network.eval(),
            tuple(examples.values()),
            content,  # type: ignore[arg-type]
            input_names=list(examples),
            output_names=list(outputs),
            dynamic_axes={name: {axis: f"{name}_{axis}" for axis in free} for name, free in axes.items()},
            opset_version=OPSET,
            dynamo=False,
        )
    return onnx.load_model_from_string(content.getvalue())


def save_model(graph: onnx.ModelProto, card: Card, path: Path) -> None:
    onnx.helper.set_model_props(graph, {CARD_KEY: card.model_dump_json()})
    onnx.checker.check_model(graph)
    with writing(path) as draft:
        draft.write_bytes(graph.SerializeToString())


def save_network(network: torch.nn.Module, names: tuple[str, str], attempt: Attempt, **described: Any) -> None:
    """One that turns a row of features into a row of answers, which go by these names. The rest is for its `Card`."""
    card = Card(command=attempt.command, seed=attempt.seed, **described)
    save_model(to_onnx(network, {names[0]: torch.zeros(1, len(card.features))}, names[1:]), card, attempt.out)


def seed_torch(seed: int) -> None:
    """On one thread, because the order of a sum, and so the trained weights, would depend on their number."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)

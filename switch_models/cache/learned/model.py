"""Loads a forecasting model, and makes the `default` policy of it."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from flowhelm.core.errors import InputError
from flowhelm.learning.models import Model
from switch_models.cache.learned.forecaster import new_forecaster
from switch_models.cache.learned.guard import Guarded, new_guarded
from switch_models.cache.learned.history import KEY_FEATURES, PACKET_FEATURES
from switch_models.cache.learned.lanes import LANES, Floats
from switch_models.cache.learned.network import new_network
from switch_models.cache.learned.samples import Samples, new_samples
from switch_models.cache.policies import MODEL_KIND, MODELS
from switch_models.cache.slots import Shape

SCALING = "log2(1 + x), exact at powers of two and straight between them, before the graph, which then standardises"
_SAMPLES = 2**14


@dataclass(frozen=True)
class Forecast:
    layers: Floats
    scaling: Floats
    of_packets: bool

    def __call__(self, shape: Shape, samples: Samples | None = None) -> Guarded:
        network, samples = new_network(self.layers, self.scaling), samples or new_samples(_SAMPLES, shape.seed)
        return new_guarded(new_forecaster(shape, network, samples, self.of_packets), shape)


def features(of_packets: bool) -> tuple[str, ...]:
    return PACKET_FEATURES if of_packets else KEY_FEATURES


def from_weights(weights: dict[str, Floats], of_packets: bool) -> Forecast:
    """By torch's names."""
    count = sum(name.endswith(".weight") for name in weights)
    layers = [np.vstack([weights[f"layers.{n}.weight"].T, weights[f"layers.{n}.bias"]]) for n in range(count)]
    return Forecast(
        np.array(layers, np.float32, order="C"), np.array([weights["centre"], weights["scale"]]), of_packets
    )


def load_forecast(model: Model) -> Forecast:
    """The compiled loop runs the weights itself, so it must be sure that they are all there is to the graph."""
    if model.card.features not in (PACKET_FEATURES, KEY_FEATURES):
        raise InputError(f"{model.path}: its features are neither those of packets nor those of keys")
    try:
        forecast = from_weights(model.weights, model.card.features == PACKET_FEATURES)
        values = probe = np.linspace(0, 8, 3 * LANES, dtype=np.float32).reshape(LANES, 3).T.copy()
        values = (values - forecast.scaling[0]) * forecast.scaling[1]
        for number, layer in enumerate(forecast.layers):
            values = (values.clip(0) if number else values) @ layer[:LANES] + layer[LANES]
        is_sound = forecast.layers.shape[1:] == (LANES + 1, LANES) and forecast.scaling.shape == (2, LANES)
        is_sound = is_sound and forecast.scaling.dtype == np.float32 and np.allclose(values, model(probe)[0], atol=0.01)
    except Exception:  # Also onnxruntime's, which share no other base.
        is_sound = False
    if not is_sound:
        raise InputError(f"{model.path}: not a network of {LANES}-wide ReLU layers, as `flowhelm cache train` writes")
    return forecast


def shipped_model(of_packets: bool) -> Model:
    return Model(MODELS / ("packets.onnx" if of_packets else "keys.onnx"), MODEL_KIND, features(of_packets))


@cache
def _shipped(of_packets: bool) -> Forecast:
    return load_forecast(shipped_model(of_packets))


def new_default(shape: Shape) -> Guarded:
    return _shipped(shape.of_packets)(shape)

"""Tells the flows that a model has learned from, by a 32-bit hash of each that its card keeps."""

import base64
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from controller_apps.elephants.datasets import Mask, split
from flowhelm.core.errors import InputError
from switch_models.flows.classifiers import ModelClassifier
from switch_models.flows.records import Records

MAX_FINGERPRINTS = 4_000_000  # They take 21 MB of a model, and one unseen flow in 1,000 then matches by chance.


def encode_fingerprints(heads: Records) -> str | None:
    if len(heads) > MAX_FINGERPRINTS:
        return None
    return base64.b64encode(np.unique(_fingerprints(heads)).tobytes()).decode()


def has_learned(model: ModelClassifier, heads: Records) -> Mask:
    """Of one file's flows. A card with no fingerprints knows only a whole file, by its first and last flow."""
    if (text := model.details.fingerprints) is not None:
        with suppress(ValueError):
            return np.isin(_fingerprints(heads), np.frombuffer(base64.b64decode(text, validate=True), "<u4"))
        raise InputError(f"{model.path}: in its metadata, the fingerprints are damaged")
    periods = [period for period in model.details.periods if np.isin(period, heads["start"]).all()]
    return _starts_within(periods, heads) & split(heads, "random", model.card.seed)[0]


def may_have_learned(model: ModelClassifier, heads: Records) -> bool:
    """Whether a card with no fingerprints leaves it open: the file is not its own, but is of the same time."""
    if model.details.fingerprints is not None or has_learned(model, heads).any():
        return False
    return bool(_starts_within(list(model.details.periods), heads).any())


def _starts_within(periods: list[tuple[int, int]], heads: Records) -> Mask:
    within = np.zeros(len(heads), bool)
    for first, last in periods:
        within |= (first <= heads["start"]) & (heads["start"] <= last)
    return within


def _fingerprints(heads: Records) -> NDArray[np.uint32]:
    """Of the 5-tuple, the start in microseconds and the first packet's size, which outlast a cut or a conversion.

    Stored models depend on this very hash.
    """
    state = np.zeros(len(heads), np.uint64)
    for word in (*heads["key"].T, heads["start"] // 1000, heads["forward"]["size"][:, 0]):
        state = (state ^ word.astype(np.uint64)) * np.uint64(0x2545F4914F6CDD1D)
        state ^= state >> np.uint64(32)
    return state.astype("<u4")

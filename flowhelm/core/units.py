"""Rates and times as people type them: `20Mbit`, `5ms`."""

import re
from collections.abc import Mapping

from flowhelm.core.errors import InputError

_PREFIXES = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}
_RATE_UNITS = {
    f"{prefix.lower()}{suffix}": scale
    for prefix, scale in _PREFIXES.items()
    for suffix in ("bit", "bits", "bit/s", "bits/s", "bps", "b/s")
}
_TIME_UNITS = {
    "us": 1e-6,
    "\N{MICRO SIGN}s": 1e-6,
    "\N{GREEK SMALL LETTER MU}s": 1e-6,
    "ms": 1e-3,
    "s": 1,
    "sec": 1,
    "m": 60,
    "min": 60,
    "h": 3600,
    "d": 86400,
}
_QUANTITY = re.compile(r"(\d{1,15}(?:\.\d*+)?|\.\d++)(e[-+]?\d{1,2})?\s*+(\S*+)")


def parse_rate(text: str) -> int:
    """Bits per second."""
    if text.strip().endswith(("Bps", "B/s")):
        raise InputError(f"{text[:40]!r} counts bytes: give the rate in bits, such as 20Mbit")
    return round(_parse(text, _RATE_UNITS, "a rate", "20Mbit"))


def parse_time(text: str) -> float:
    """Seconds."""
    return _parse(text, _TIME_UNITS, "a time", "5ms, 30s or 2h")


def format_rate(bits_per_second: float) -> str:
    prefix = next((p for p in reversed(_PREFIXES) if abs(bits_per_second) >= _PREFIXES[p]), "")
    return f"{bits_per_second / _PREFIXES[prefix]:.4g}{prefix}bit"


def format_time(seconds: float) -> str:
    unit = next((u for u in ("d", "h", "min", "s") if seconds >= _TIME_UNITS[u]), "ms")
    return f"{seconds / _TIME_UNITS[unit]:.3g}{unit}"


def _parse(text: str, units: Mapping[str, float], what: str, example: str) -> float:
    found = _QUANTITY.fullmatch(text.strip().lower())
    if not found or found[3] not in units:
        raise InputError(f"{text[:40]!r} is not {what}: give a number and a unit, such as {example}")
    return float(found[1] + (found[2] or "")) * units[found[3]]

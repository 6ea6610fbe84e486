"""What users type for rates, times and shares, checked against the limits."""

import re

from flowhelm.core.errors import InputError
from flowhelm.core.units import format_rate, format_time, parse_rate, parse_time

POLICY_HELP = "default, aurora, vivace, cubic, MODEL.onnx or FILE.py:CLASS."
LONGEST_SECONDS = 86_400
_FASTEST_LINK = 10**11


def time_between(option: str, text: str, least: float, most: float = LONGEST_SECONDS) -> float:
    try:
        seconds = 0.0 if text.strip() == "0" else parse_time(text)
    except InputError as error:
        raise InputError(f"{option}: {error}") from None
    if not least <= seconds <= most:
        raise InputError(f"{option} must be from {format_time(least)} to {format_time(most)}")
    return seconds


def link_rates(text: str) -> list[int]:
    """Separated by commas. 0 is an outage."""
    try:
        rates = [0 if part.strip() == "0" else parse_rate(part) for part in text.split(",")]
    except InputError as error:
        raise InputError(f"--capacity: {error}") from None
    if not any(rates) or any(rate and not 10**4 <= rate <= _FASTEST_LINK for rate in rates):
        raise InputError(
            f"--capacity must be from 10kbit to {format_rate(_FASTEST_LINK)}, or 0 for one of several steps"
        )
    return rates


def loss_share(text: str) -> float:
    found = re.fullmatch(r"(\d{1,3}(?:\.\d*)?|\.\d+)\s*(%?)", text.strip())
    if not found or (share := float(found[1]) / (100 if found[2] else 1)) >= 1:
        raise InputError(f"--loss: {text[:40]!r} is not a share below 100%, such as 1% or 0.01")
    return share

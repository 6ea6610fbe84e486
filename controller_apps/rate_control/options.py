"""What users type for rates and times, checked against the limits."""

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

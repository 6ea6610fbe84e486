"""Cubic's window (RFC 9438), for the simulator's Cubic and for `default` while it competes with one."""

BACK_OFF = 0.7
_GROWTH = 0.4
_RENO_GROWTH = 3 * (1 - BACK_OFF) / (1 + BACK_OFF)


def cubic_window(after_loss: float, peak: float, seconds: float, rtt: float) -> float:
    """In packets, that long after a loss. It returns to the last peak, lingers, and then probes ever faster."""
    plateau_at: float = (max(peak - after_loss, 0.0) / _GROWTH) ** (1 / 3)
    return max(
        max(peak, after_loss) + _GROWTH * (seconds + rtt - plateau_at) ** 3, after_loss + _RENO_GROWTH * seconds / rtt
    )

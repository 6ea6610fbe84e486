"""One live flow's policy and hints, whatever carries the flow."""

import logging

from controller_apps.rate_control.messages import Ports, Status
from controller_apps.rate_control.monitor import Interval, Pace, Policy
from controller_apps.rate_control.policies import ask, follows_hints
from controller_apps.rate_control.transport.hints import Reporter
from flowhelm.core.plugins import explain

log = logging.getLogger("rate")


class Control:
    def __init__(self, policy: Policy, reporter: Reporter | None, ports: Ports) -> None:
        self._policy, self._ports = policy, ports
        # To the controller, a flow that will not follow its hint is just more traffic.
        self._reporter = reporter if follows_hints(policy) else None
        self._bits = 0.0
        self.failure: str | None = None
        self._report(Status.BUSY)

    def with_hint(self, interval: Interval, packet_bits: int, now: float) -> Interval:
        """Also tells the controller how the flow is doing."""
        self._bits += interval.sent * packet_bits
        self._report(Status.IDLE if interval.is_idle else Status.BUSY)
        if not self._reporter:
            return interval
        self._reporter.exchange(now)
        hint = self._reporter.hint(self._ports, now)
        return interval._replace(share=hint.share / packet_bits, is_contested=hint.is_contested)

    def decide(self, interval: Interval, fallback: str) -> Pace | None:
        """None if the policy fails, after which it is not to be asked again."""
        try:
            return ask(self._policy, interval)
        except Exception as error:
            self.failure = explain(error)
        log.warning("the rate policy failed, so %s takes over: %s", fallback, self.failure)
        self.end(Status.FELL_BACK)
        return None

    def end(self, status: Status = Status.ENDED) -> None:
        self._report(status)
        self._reporter = None

    def _report(self, status: Status) -> None:
        if self._reporter:
            self._reporter.update(self._ports, status, self._bits)

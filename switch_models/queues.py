"""How a switch says that its ports have Flowhelm's queues, and at what rates.

OpenFlow can neither make nor see them. Whoever makes them notes them in the bridge's datapath description,
such as `flowhelm queues kbit 50000:1,2,3 20000:4`, so the fact lives and dies with the bridge.
"""

import re
from collections import defaultdict
from collections.abc import Mapping

UPF_PORT_SUFFIX = "-upf"

_PREFIX = "flowhelm queues kbit "
_MAX_LENGTH = 255


def describe_queues(rates: Mapping[int, int]) -> str:
    """Ports that do not fit in the description are left out, and so count as having no queues."""
    ports_by_rate = defaultdict(list)
    for port, rate in sorted(rates.items()):
        ports_by_rate[rate // 1000].append(str(port))
    text = _PREFIX + " ".join(f"{rate}:{','.join(ports)}" for rate, ports in ports_by_rate.items())
    return text if len(text) <= _MAX_LENGTH else describe_queues(dict(sorted(rates.items())[:-1]))


def parse_queues(description: str) -> dict[int, int]:
    """Bits per second, for each port with queues."""
    if not description.startswith(_PREFIX):
        return {}
    groups = re.findall(r"([1-9]\d*):(\d+(?:,\d+)*)", description)
    return {int(port): int(rate) * 1000 for rate, ports in groups for port in ports.split(",")}

"""The controller's state as Prometheus metrics, read at the moment of a scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from controller_apps.api.views import decisions_view
from controller_apps.fabric.calls import Call
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.views import network_view
from flowhelm.learning.decisions import Decisions
from switch_models.pipeline import Kind


class NetworkCollector(Collector):
    def __init__(self, fabric: Fabric, call: Call, decisions: Mapping[str, Decisions]) -> None:
        self._fabric, self._call, self._decisions = fabric, call, decisions

    def collect(self) -> Iterable[Metric]:
        return self._call(lambda: list(self._read()))

    def _read(self) -> Iterator[Metric]:
        state, reconciler = network_view(self._fabric), self._fabric.reconciler
        yield _family("settled", "1 if the switches have confirmed every change.", "", [(state.settled,)])
        yield _family("hosts", "Known hosts.", "", [(len(state.hosts),)])
        yield _family("refused_entries", "Entries that a switch will not install.", "", [(len(state.problems),)])
        yield _family("switch_connected", "1 if connected.", "switch", ((s.name, s.connected) for s in state.switches))
        installed = ((switch.name, len(reconciler.installed(int(switch.dpid, 16)))) for switch in state.switches)
        yield _family("switch_entries", "Flowhelm's rules, groups and meters.", "switch", installed)
        owners = Counter(Kind(owner.kind).name.lower() for owner in reconciler.owners())
        yield _family("owners", "Slices, trees, hosts and the like that have entries.", "kind", owners.items())

        ways = [
            (*ends, link, load)
            for link in state.links
            for ends, load in zip((link.ends, link.ends[::-1]), link.load, strict=True)
        ]
        yield _family("link_up", "1 if it carries packets.", "port peer", ((a, b, link.up) for a, b, link, _ in ways))
        for name, meaning, rows in (
            ("capacity", "What the link can carry.", ((a, b, link.capacity) for a, b, link, _ in ways)),
            ("reserved", "What is promised to slices.", ((a, b, link.reserved) for a, b, link, _ in ways)),
            ("load", "What the port sent between the last two polls.", ((a, b, load) for a, b, _, load in ways)),
        ):
            yield _family(f"link_{name}_bits_per_second", meaning, "port peer", rows)

        policies = [(app, p) for app, made in self._decisions.items() for p in decisions_view(app, made).policies]
        decided = ((app, p.policy, p.decisions) for app, p in policies)
        yield _family("decisions_total", "Learned decisions.", "app policy", decided)
        fell_back = ((app, p.policy, p.fallbacks) for app, p in policies)
        yield _family("fallbacks_total", "Times that the classical method had to decide.", "app policy", fell_back)


def _family(name: str, meaning: str, labels: str, rows: Iterable[tuple[str | float, ...]]) -> Metric:
    """Each row is its labels, and then its value."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"flowhelm_{name}", meaning, labels=labels.split())
    for *names, value in rows:
        family.add_metric([str(name) for name in names], float(value))
    return family

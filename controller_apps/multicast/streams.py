"""The life of streams: noticed, given a tree, grafted and pruned, moved to another tree, and forgotten.

A stream that cannot have a tree just now is flooded to all switches, which still hand it only to members.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Set
from itertools import chain

from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.network import PortId
from controller_apps.multicast.grafting import Graph
from controller_apps.multicast.rules import TREE_NUMBERS, ingress_key, ingress_rule, tree_entries
from controller_apps.multicast.settings import Settings
from controller_apps.multicast.state import Feeds, Stream, Tree, tree_label
from switch_models.entries import Counted
from switch_models.pipeline import Kind, Owner

MAX_STREAMS = 10_000
MAX_STREAMS_PER_GROUP = 500
LINGER_SECONDS = 1.0  # Longer than a packet takes to cross the network.
_MOST_RETIRED = 3
_RETRY_SECONDS = 10.0


class Streams:
    def __init__(self, fabric: Fabric, settings: Settings, clock: Callable[[], float]) -> None:
        self._fabric, self._reconciler, self.settings, self._clock = fabric, fabric.reconciler, settings, clock
        self.graph = Graph({})
        self.by_group: dict[str, list[Stream]] = {}
        self.by_port: dict[PortId, dict[tuple[str, str], Stream]] = defaultdict(dict)  # By group and source.
        self.changed: set[str] = set()  # Groups whose streams are to be shaped and stored.
        self._by_number: dict[int, Stream] = {}
        self._last_number = 0
        self._unconfirmed: dict[int, set[Stream]] = defaultdict(set)  # By root.
        self._lingering: dict[int, float] = {}  # For retired trees that get no more packets, when they go.
        self._refused: set[Stream] = set()  # A switch would not take their trees.
        self._next_retry = clock() + _RETRY_SECONDS
        fabric.owner_names[Kind.TREE] = self._owner_name
        fabric.reconciler.on_audit.append(self._count_packets)

    def __iter__(self) -> Iterator[Stream]:
        return chain.from_iterable(self.by_group.values())

    def __contains__(self, stream: Stream) -> bool:
        return self.by_port.get(stream.port, {}).get((stream.group, stream.source)) is stream

    def restore(self, stream: Stream) -> None:
        self._add(stream)
        self._unconfirmed[stream.root].add(stream)
        stream.all_feeds = dict(stream.tree.feeds) if stream.tree else {}
        for tree in stream.trees:
            self._by_number[tree.number] = stream
            self._last_number = max(self._last_number, tree.number)
            self._declare(stream, tree)

    def notice(self, port: PortId, source: str, group: str) -> Stream | None:
        """None past a limit."""
        if stream := self.by_port[port].get((group, source)):
            stream.last_active = self._clock()
        elif (
            len(self.by_port[port]) < self.settings.max_streams_per_port
            and len(self.by_group.get(group, ())) < MAX_STREAMS_PER_GROUP
            and sum(map(len, self.by_port.values())) < MAX_STREAMS
        ):
            self._add(stream := Stream(group, source, port))
        return stream

    def keep_only(self, ports: Set[PortId]) -> None:
        for port in self.by_port.keys() - ports:
            for stream in list(self.by_port[port].values()):
                self.forget(stream)
            del self.by_port[port]

    def forget(self, stream: Stream) -> None:
        for tree in stream.trees:
            self._remove_tree(tree)
        del self.by_port[stream.port][stream.group, stream.source]
        self.by_group[stream.group].remove(stream)
        if not self.by_group[stream.group]:
            del self.by_group[stream.group]
        self._unconfirmed[stream.root].discard(stream)
        self._refused.discard(stream)
        self.changed.add(stream.group)

    def use(self, graph: Graph) -> None:
        """Has those streams shaped again that have a delay bound, a member out of reach, or a link that is gone."""
        now = graph.edges
        gone = {port for port, edge in self.graph.edges.items() if port not in now or now[port].far != edge.far}
        self.graph = graph
        for stream in self:
            feeds, (switches, max_delay) = stream.tree.feeds if stream.tree else {}, stream.audience
            if max_delay is not None or switches - feeds.keys() - {stream.root} or not gone.isdisjoint(feeds.values()):
                self.changed.add(stream.group)

    def shape(self, stream: Stream) -> None:
        """Fits its tree to its audience and to the network."""
        feeds = self.graph.fit(stream.root, stream.tree.feeds if stream.tree else {}, stream.audience)
        if not self.plant(stream, feeds) and stream.tree:
            self._switch_to(stream, None)

    def plant(self, stream: Stream, feeds: Feeds) -> bool:
        """Changes its tree in place if that is safe, and else starts a new one. False if neither can be done now."""
        old, switches = stream.tree, self._fabric.network.switches
        is_new = any(stream.all_feeds.get(switch, port) != port for switch, port in feeds.items())
        if old and stream.is_confirmed and not is_new:
            needed = [dpid for switch in feeds.keys() - old.feeds.keys() for dpid in (switch, feeds[switch].dpid)]
        else:
            needed = [stream.root, *feeds]
        if stream in self._refused or not (self._are_responsive(needed) and self.graph.is_tree(stream.root, feeds)):
            return False
        served = {dpid: switches[dpid].label for dpid in stream.audience.switches & feeds.keys()}
        if old and not is_new:
            if (tree := Tree(old.number, feeds, served)) != old:
                stream.tree = tree
                self._declare(stream, tree)
        elif number := self._free_number(stream):
            self._switch_to(stream, Tree(number, feeds, served))
        else:
            return False
        stream.all_feeds |= feeds
        return True

    def retry_flooded(self) -> None:
        self.changed.update(stream.group for stream in self if not stream.tree)

    def confirm(self) -> None:
        """Between two rounds of installation: lets the old trees go, of streams whose root has left them."""
        for root, waiting in self._unconfirmed.items():
            if not (waiting and self._reconciler.is_responsive(root)):
                continue
            installed = self._reconciler.installed(root)
            for stream in list(waiting):
                if installed.get(ingress_key(stream)) == (stream.tree and ingress_rule(stream, stream.tree)):
                    waiting.remove(stream)
                    stream.is_confirmed |= self._are_responsive(stream.tree.feeds if stream.tree else ())
                    self.changed.add(stream.group)
                    for tree in stream.retired:
                        self._lingering.setdefault(tree.number, self._clock() + LINGER_SECONDS)

    def tick(self) -> None:
        now = self._clock()
        for number in [number for number, end in self._lingering.items() if now >= end]:
            stream = self._by_number[number]
            tree = next(tree for tree in stream.retired if tree.number == number)
            stream.retired.remove(tree)
            self._remove_tree(tree)
            self.changed.add(stream.group)
        if now >= self._next_retry:
            self._next_retry = now + _RETRY_SECONDS
            self._refused.clear()
            self.retry_flooded()
        for owner, *_ in self._reconciler.refusals():
            victim = self._by_number.get(owner.number) if owner and owner.kind == Kind.TREE else None
            if victim and victim.tree and victim.tree.owner == owner:
                self._refused.add(victim)
                self.changed.add(victim.group)

    def _add(self, stream: Stream) -> None:
        stream.last_active = self._clock()
        self.by_port[stream.port][stream.group, stream.source] = stream
        self.by_group.setdefault(stream.group, []).append(stream)
        self.changed.add(stream.group)

    def _switch_to(self, stream: Stream, tree: Tree | None) -> None:
        """The reconciler installs the new tree before the root steers to it. The old one stays for a while."""
        old, stream.tree = stream.tree, tree
        stream.all_feeds, stream.is_confirmed = {}, False
        self._unconfirmed[stream.root].add(stream)
        if old:
            stream.retired.append(old)
            self._declare(stream, old)
        if tree:
            self._by_number[tree.number] = stream
            self._declare(stream, tree)

    def _declare(self, stream: Stream, tree: Tree) -> None:
        ingress = [(stream.root, ingress_rule(stream, tree))] if tree is stream.tree else []
        self._reconciler.declare(tree.owner, chain(tree_entries(stream, tree), ingress))

    def _remove_tree(self, tree: Tree) -> None:
        del self._by_number[tree.number]
        self._lingering.pop(tree.number, None)
        self._reconciler.withdraw(tree.owner)

    def _free_number(self, stream: Stream) -> int | None:
        """In rotation, so that a label is not reused while its old rules or packets may be about."""
        if len(stream.retired) >= _MOST_RETIRED or len(self._by_number) >= len(TREE_NUMBERS):
            return None
        labels = {tree_label(tree.number) for other in self.by_group[stream.group] for tree in other.trees}
        for number in chain(TREE_NUMBERS[self._last_number :], TREE_NUMBERS[: self._last_number]):
            if number not in self._by_number and tree_label(number) not in labels:
                self._last_number = number
                return number
        return None

    def _are_responsive(self, switches: Iterable[int]) -> bool:
        return all(map(self._reconciler.is_responsive, switches))

    def _count_packets(self, dpid: int, found: list[Counted]) -> None:
        """Forgets silent streams. One that wakes up is flooded until it has a tree again, and loses nothing."""
        streams = [stream for port, here in self.by_port.items() if port.dpid == dpid for stream in here.values()]
        counts = {counted.entry.key: counted.packets for counted in found} if streams else {}
        for stream in streams:
            packets = counts.get(ingress_key(stream), stream.packets)
            if packets != stream.packets or stream.is_static:
                stream.packets, stream.last_active = packets, self._clock()
            elif self._clock() - stream.last_active > self.settings.stream_timeout:
                self.forget(stream)

    def _owner_name(self, owner: Owner) -> str:
        stream = self._by_number.get(owner.number)
        return f"tree {stream.name if stream else owner.number}"

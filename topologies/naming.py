"""Names switches after labels, which may be missing or repeated."""

import re
from collections import Counter
from collections.abc import Mapping

from topologies.model import MAX_NAME_LENGTH, Topology

# Commands would take these for a dpid or a host.
_AMBIGUOUS = re.compile(r"\d*|[0-9a-fA-F]{16}|h\d+")


def with_labels(topology: Topology, labels: Mapping[str, str]) -> Topology:
    """Renames switches to their labels. The old names become aliases, so dpids, hosts and addresses stay the same."""
    # A comma would split the name in a list of ports.
    tidy = {old: re.sub(r"[\s,\x00-\x1f\x7f]+", " ", labels.get(old, "")).strip() for old in topology.switches}
    uses = Counter(tidy.values())
    taken = {*topology.switches, *topology.aliases, *topology.attached_hosts}
    names = {}
    for old, label in tidy.items():
        name = label if uses[label] == 1 else f"{label}-{old}"
        is_usable = not _AMBIGUOUS.fullmatch(label) and name not in taken and len(name) <= MAX_NAME_LENGTH
        names[old] = name if is_usable and not topology.switches[old].alias else old
        taken.add(names[old])
    return Topology(
        switches={
            names[old]: spec if names[old] == old else spec.model_copy(update={"alias": old})
            for old, spec in topology.switches.items()
        },
        links=[link.model_copy(update={"ends": tuple(map(names.get, link.ends))}) for link in topology.links],
        hosts={name: host.model_copy(update={"switch": names[host.switch]}) for name, host in topology.hosts.items()},
    )

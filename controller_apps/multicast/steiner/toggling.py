"""Adds nodes to a tree and takes them out, one at a time, while it stays the cheapest tree on its nodes.

With no allowance for a dearer tree this is a local search, and with allowances drawn at random it is annealing.
"""

from typing import NamedTuple

from controller_apps.multicast.steiner.compiling import helper, kernel
from controller_apps.multicast.steiner.graph import Graph, across, arcs
from controller_apps.multicast.steiner.problem import Flags, Floats, Ints
from controller_apps.multicast.steiner.structures import NONE, flags, floats, nones, zeros

# These keep a move local, so that its time does not grow with the tree.
_LONGEST_CLIMB = 40
_REMOVAL_EFFORT = 1500
_JOURNAL_ROOM = 4096


class _Tree(NamedTuple):
    """The root is its own parent, and a node outside the tree has NONE."""

    parent: Ints
    climb: Floats  # The cost of the edge to the parent.
    children: Ints
    seen_in: Ints
    queue: Ints
    # The journal of a move: each changed node, and what it had before.
    changed: Ints
    old_parent: Ints
    old_climb: Floats
    counts: Ints  # The journal's entries, and the walks made so far.
    rise: Floats  # One number: what the move has added to the cost.


@helper
def _set(tree: _Tree, node: int, parent: int, climb: float) -> None:
    if tree.parent[node] != NONE:
        tree.children[tree.parent[node]] -= 1
    if parent != NONE:
        tree.children[parent] += 1
    tree.rise[0] += climb - tree.climb[node]
    tree.parent[node], tree.climb[node] = parent, climb


@helper
def _hang(tree: _Tree, node: int, parent: int, climb: float, last: int) -> None:
    """Gives a node a new parent, and turns the path up to its ancestor `last` round, whose edge upwards goes."""
    while True:
        entry, above, cost = tree.counts[0], tree.parent[node], tree.climb[node]
        tree.changed[entry], tree.old_parent[entry], tree.old_climb[entry] = node, above, cost
        tree.counts[0] += 1
        _set(tree, node, parent, climb)
        if node == last:
            return
        node, parent, climb = above, node, cost


@helper
def _undo(tree: _Tree, entries: int) -> None:
    for entry in range(tree.counts[0] - 1, entries - 1, -1):
        _set(tree, tree.changed[entry], tree.old_parent[entry], tree.old_climb[entry])
    tree.counts[0] = entries


@helper
def _fork(tree: _Tree, a: int, b: int) -> int:
    """Where the ways up from two nodes meet, or NONE if that is far."""
    tree.counts[1] += 1
    walk = tree.seen_in[a] = tree.seen_in[b] = tree.counts[1]
    for _ in range(2 * _LONGEST_CLIMB):
        if tree.parent[a] != a:
            a = tree.parent[a]
            if tree.seen_in[a] == walk:
                return int(a)
            tree.seen_in[a] = walk
        a, b = b, a
    return NONE


@helper
def _insert(graph: Graph, tree: _Tree, node: int, dearest: float) -> None:
    """Each edge after the first closes a cycle, and replaces the dearest edge on it."""
    for arc in arcs(graph, node):
        head, length = graph.heads[arc], graph.lengths[arc]
        if tree.parent[head] == NONE or length > dearest or tree.counts[0] > _JOURNAL_ROOM:
            continue
        if tree.parent[node] == NONE:
            _hang(tree, node, head, length, node)
            continue
        fork, worst, worst_climb, side = _fork(tree, node, head), NONE, length, head
        for end in range(0 if fork == NONE else 2):
            walker = start = node if end else head
            while walker != fork:
                # On a tie the new node gains the child, so that the old parent may become needless.
                if tree.climb[walker] > worst_climb or (worst == NONE and not end and tree.climb[walker] == length):
                    worst, worst_climb, side = walker, tree.climb[walker], start
                walker = tree.parent[walker]
        if worst != NONE:
            _hang(tree, side, node + head - side, length, worst)


@helper
def _rehang(graph: Graph, tree: _Tree, child: int, slack: float) -> bool:
    """Moves a subtree to its cheapest edge that avoids its parent, if that costs at most `slack` more."""
    parent, limit, inner, outer = tree.parent[child], tree.climb[child] + slack, NONE, NONE
    tree.queue[0], size, done, effort = child, 1, 0, _REMOVAL_EFFORT
    while done < size and effort > 0 and (inner == NONE or limit > tree.climb[child]):
        node, done = tree.queue[done], done + 1
        effort -= len(arcs(graph, node))
        for arc in arcs(graph, node):
            head = graph.heads[arc]
            if tree.parent[head] == node:
                tree.queue[size], size = head, size + 1
            elif tree.parent[head] != NONE and head != parent and tree.climb[child] <= graph.lengths[arc] <= limit:
                walker = head
                while walker != child and walker != parent and tree.parent[walker] != walker and effort > 0:
                    walker, effort = tree.parent[walker], effort - 1
                if walker != child and effort > 0:
                    limit, inner, outer = graph.lengths[arc], node, head
    if inner != NONE:
        _hang(tree, inner, outer, limit, child)
    return inner != NONE


@helper
def _remove(graph: Graph, tree: _Tree, node: int, allowance: float) -> None:
    """Leaves the tree as it was, if it would cost more than the allowance."""
    entries, ceiling = tree.counts[0], tree.rise[0] + tree.climb[node] + allowance
    for turn in range(2):  # Leaves first, since they are the quickest to fail.
        for arc in arcs(graph, node):
            child = graph.heads[arc]
            is_due = tree.parent[child] == node and (turn == 1 or tree.children[child] == 0)
            if is_due and (tree.counts[0] > _JOURNAL_ROOM or not _rehang(graph, tree, child, ceiling - tree.rise[0])):
                _undo(tree, entries)
                return
    while tree.children[node] == 0 and not graph.is_terminal[node]:
        above = tree.parent[node]
        _hang(tree, node, NONE, 0.0, node)
        node = above


@helper
def _suspects(graph: Graph, tree: _Tree, suspects: Ints, is_listed: Flags) -> int:
    """The nodes whose edges an insertion has changed. It pays only if some of them can go."""
    count, is_listed[tree.changed[0]] = 0, True
    for entry in range(tree.counts[0] - 1, 0, -1):
        for node in (tree.old_parent[entry], tree.changed[entry]):
            if not graph.is_terminal[node] and not is_listed[node]:
                suspects[count], is_listed[node] = node, True
                count += 1
    is_listed[tree.changed[0]] = False
    for index in range(count):
        is_listed[suspects[index]] = False
    return count


@helper
def _touches_twice(graph: Graph, tree: _Tree, node: int) -> bool:
    touching = 0
    for arc in arcs(graph, node):
        touching += tree.parent[graph.heads[arc]] != NONE
    return touching > 1


@kernel
def toggle(graph: Graph, via: Ints, root: int, order: Ints, allowances: Floats) -> tuple[Flags, Flags]:
    """Tries each node of `order`, none of them a terminal, and keeps a change that costs at most its allowance.

    The graph must have no loops or parallel edges, as after a reduction, and `via` be a cheapest tree on its nodes.
    Gives the nodes of the best tree that was met, and those of the last.
    """
    nodes = len(via)
    room = _JOURNAL_ROOM + 4 * nodes
    tree = _Tree(
        nones(nodes), floats(nodes, 0.0), zeros(nodes), zeros(nodes), zeros(nodes),
        zeros(room), zeros(room), floats(room, 0.0), zeros(2), floats(1, 0.0),
    )  # fmt: skip
    tree.parent[root], dearest = root, 0.0
    for node in range(nodes):
        if via[node] != NONE:
            _set(tree, node, across(graph, via[node], node), graph.costs[via[node]])
            dearest = max(dearest, graph.costs[via[node]])

    suspects, is_listed = zeros(nodes), flags(nodes)
    # `best` is brought up to date lazily: it holds only for nodes that have changed since the best step.
    best, changed_at, best_step, above_best = flags(nodes), nones(nodes), NONE, 0.0
    for step in range(len(order)):
        node, tree.counts[0], tree.rise[0] = order[step], 0, 0.0
        is_new = tree.parent[node] == NONE
        if is_new and not _touches_twice(graph, tree, node):
            continue
        suspects[0], count = node, 1
        if is_new:
            _insert(graph, tree, node, dearest + allowances[step])
            if tree.counts[0] < 2:  # It would be a leaf, or has no link that is cheap enough.
                _undo(tree, 0)
                continue
            count = _suspects(graph, tree, suspects, is_listed)
        for index in range(count):
            if tree.parent[suspects[index]] != NONE:
                _remove(graph, tree, suspects[index], 0.0 if is_new else allowances[step])
        if tree.rise[0] > allowances[step]:
            _undo(tree, 0)
            continue
        for entry in range(tree.counts[0]):
            if changed_at[tree.changed[entry]] <= best_step:
                best[tree.changed[entry]], changed_at[tree.changed[entry]] = tree.old_parent[entry] != NONE, step
        above_best += tree.rise[0]
        if above_best <= 0:
            best_step, above_best = step, 0.0
    last = flags(nodes)
    for node in range(nodes):
        last[node] = tree.parent[node] != NONE
        if changed_at[node] <= best_step:
            best[node] = last[node]
    return best, last

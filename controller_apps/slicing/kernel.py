"""Places a slice's functions and routes its links, on arrays. Nothing here changes the substrate.

This is plain Python that numba can compile, so a controller embeds with it before, and without, loading numba.
"""

from typing import NamedTuple

import numpy as np

from controller_apps.slicing.arrays import Draft, Floats, Graph, Ints, Shape, Traffic

FIRST, RANKED, COMPACT = range(3)
PLACED, DISCONNECTED, NO_NODE, NO_CPU, NO_WAY, TOO_SLOW, NO_PATH = range(7)
TO_UPF, FROM_UPF = -2, -1  # Stand for a virtual link's number on the two legs of the endpoints' traffic.

# The compact search counts cost in hops of an average virtual link.
_PREFERENCE_COST = 1e9
_LOST_ROOM_COST = 0.6
_FULL_NODE_COST = 0.5
_SMALLEST_GAIN = 0.02
# How long it looks for a first embedding, and then for a better one. A step tries a node, and explores every arc.
_ARCS_TO_FIND, _STEPS_A_FUNCTION = 50_000, 8
_ARCS_TO_IMPROVE, _STEPS_TO_IMPROVE = 15_000, 40
_CPU_ROUNDING = 1e-10
_DELAY_ROUNDING = 1 + 1e-9


class Outcome(NamedTuple):
    verdict: int
    culprit: int  # The function or virtual link that found no place.
    quickest: float  # The least delay of the ways that were too slow.
    nodes: Ints
    crossed: Ints
    carried: Ints
    taken: Floats


def embed(graph: Graph, shape: Shape, traffic: Traffic, preferred: Ints, method: int) -> Outcome:
    """`preferred` has a row for each function: the nodes to try first, padded with -1."""
    size, functions = len(graph.cpu), len(shape.cpu)
    longest = (len(shape.rate) + 2) * size
    draft = Draft(
        graph.free_cpu.copy(),
        graph.free.copy(),
        np.full(functions, -1),
        np.zeros(1, np.int64),
        np.empty(longest, np.int64),
        np.empty(longest, np.int64),
        np.empty(longest),
        np.zeros(size),
        np.empty((3, size + 1), np.int64),
        np.empty(size),
    )
    if traffic.source >= 0:
        _explore(graph, draft, traffic.source, -1, 0.0, False)
        if draft.distance[traffic.destination] == np.inf:
            return _conclude(draft, DISCONNECTED, 0, np.inf)
    choices = _list_choices(graph, shape, draft.distance, preferred)
    around = np.zeros(size)
    for node in range(size):
        for arc in range(graph.first_arc[node], graph.first_arc[node + 1]):
            around[node] += graph.free[graph.arc_link[arc]] * graph.usable[graph.arc_node[arc]]
    hops = _measure_legs(graph, draft, traffic, False)
    delays = _measure_legs(graph, draft, traffic, True) if traffic.max_delay < np.inf else hops
    if method == COMPACT and _has_enough_nodes(graph, shape, choices):
        costs = _cost_choices(shape, traffic, choices, around, hops, delays)
        found = _search(graph, shape, traffic, draft, costs)
        if found.verdict == PLACED:
            return found
    # The paper's equation 9. This also says why a search has failed.
    for node in range(size):
        around[node] *= 0.0 if method == FIRST else graph.free_cpu[node]
    return _place_by_rank(graph, shape, traffic, draft, choices, around, delays)


def _conclude(draft: Draft, verdict: int, culprit: int, quickest: float) -> Outcome:
    end = draft.length[0]
    crossed, carried, taken = draft.crossed[:end].copy(), draft.carried[:end].copy(), draft.taken[:end].copy()
    return Outcome(verdict, culprit, quickest, draft.nodes.copy(), crossed, carried, taken)


def _list_choices(graph: Graph, shape: Shape, distance: Floats, preferred: Ints) -> Floats:
    """For each function and node: 0 for a first choice, more for later ones, and infinity if it may not run there."""
    choices = np.full((len(shape.cpu), len(graph.cpu)), np.inf)
    for function in range(len(shape.cpu)):
        for node in range(len(graph.cpu)):
            rank = shape.tier_rank[function, graph.tier[node]]
            is_equipped = graph.runs_upf[node] or not shape.is_upf[function]
            if rank >= 0 and is_equipped and graph.usable[node] and distance[node] < np.inf:
                choices[function, node] = preferred.shape[1] + rank
        for rank in range(preferred.shape[1] - 1, -1, -1):
            node = preferred[function, rank]
            if node >= 0 and choices[function, node] < np.inf:
                choices[function, node] = rank
    return choices


def _explore(graph: Graph, draft: Draft, start: int, goal: int, rate: float, by_delay: bool) -> None:
    """Finds the ways to `start` over links with `rate` free: the quickest, or the widest of those with fewest hops."""
    first_arc, arc_node, arc_link, usable = graph.first_arc, graph.arc_node, graph.arc_link, graph.usable
    distance, width, free, trail, size = draft.distance, draft.width, draft.free, draft.trail, len(usable)
    is_queued = np.zeros(size, np.bool_)
    distance.fill(np.inf)
    distance[start], width[start], trail[2, 0] = 0.0, np.inf, start
    head, tail = 0, 1
    while head != tail:
        node = trail[2, head]
        head = head + 1 if head < size else 0
        if not by_delay and goal >= 0 and distance[node] >= distance[goal]:
            return
        is_queued[node] = False
        for arc in range(first_arc[node], first_arc[node + 1]):
            far, link = arc_node[arc], arc_link[arc]
            reach = distance[node] + (graph.delay[link] if by_delay else 1.0)
            if reach > distance[far] or free[link] < rate or not usable[far]:
                continue
            narrowest = min(width[node], free[link])
            if reach < distance[far] or (not by_delay and narrowest > width[far]):
                distance[far], width[far], trail[0, far], trail[1, far] = reach, narrowest, node, link
                if not is_queued[far]:
                    is_queued[far], trail[2, tail] = True, far
                    tail = tail + 1 if tail < size else 0


def _route(graph: Graph, draft: Draft, start: int, end: int, rate: float, number: int, by_delay: bool) -> bool:
    if start != end:
        _explore(graph, draft, end, start, rate, by_delay)
        if draft.distance[start] == np.inf:
            return False
    while start != end:
        link, top = draft.trail[1, start], draft.length[0]
        draft.crossed[top], draft.carried[top], draft.taken[top] = link, number, rate
        draft.free[link] -= rate
        draft.length[0] += 1
        start = draft.trail[0, start]
    return True


def _unroute(draft: Draft, length: int) -> None:
    for top in range(length, draft.length[0]):
        draft.free[draft.crossed[top]] += draft.taken[top]
    draft.length[0] = length


def _measure_legs(graph: Graph, draft: Draft, traffic: Traffic, by_delay: bool) -> Floats:
    """For each node, the least that a way between the endpoints could take with the UPF there."""
    total = np.zeros(len(graph.cpu))
    if traffic.source >= 0:
        for end in (traffic.source, traffic.destination):
            _explore(graph, draft, end, -1, traffic.rate, by_delay)
            for node in range(len(total)):
                total[node] += draft.distance[node]
    return total


def _route_legs(graph: Graph, draft: Draft, traffic: Traffic, upf: int) -> float:
    """By the fewest hops or else the least delay. Gives the delay, and keeps the legs only if it is in bounds."""
    quickest = np.inf
    for by_delay in (False, True):
        if _route(graph, draft, traffic.source, upf, traffic.rate, TO_UPF, by_delay) and _route(
            graph, draft, upf, traffic.destination, traffic.rate, FROM_UPF, by_delay
        ):
            delay = 0.0
            for top in range(draft.length[0]):
                delay += graph.delay[draft.crossed[top]]
            quickest = min(quickest, delay)
            if _is_in_time(traffic, delay):
                break
        _unroute(draft, 0)
    return quickest


def _is_in_time(traffic: Traffic, delay: float) -> bool:
    return delay < np.inf and delay <= traffic.max_delay * _DELAY_ROUNDING


def _bar_twins(shape: Shape, draft: Draft, function: int, scores: Floats) -> None:
    for other in range(len(shape.cpu)):
        if shape.group[other] == shape.group[function] and draft.nodes[other] >= 0:
            scores[draft.nodes[other]] = np.inf


def _place_by_rank(
    graph: Graph, shape: Shape, traffic: Traffic, draft: Draft, choices: Floats, potential: Floats, delays: Floats
) -> Outcome:
    """Algorithm 3: each function takes the first node in the ranking that has room, and then the links are mapped."""
    for function in range(len(shape.cpu)):
        left = choices[function]
        _bar_twins(shape, draft, function, left)
        verdict, quickest = NO_NODE if left.min() == np.inf else NO_CPU, np.inf
        while draft.nodes[function] < 0:
            best = -1
            for node in range(len(left)):
                fits = left[node] < np.inf and draft.free_cpu[node] + _CPU_ROUNDING >= shape.cpu[function]
                if fits and (best < 0 or (left[node], -potential[node]) < (left[best], -potential[best])):
                    best = node
            if best < 0:
                return _conclude(draft, verdict, function, quickest)
            left[best] = np.inf
            if function == 0 and traffic.source >= 0:
                delay = _route_legs(graph, draft, traffic, best) if _is_in_time(traffic, delays[best]) else delays[best]
                if not _is_in_time(traffic, delay):
                    quickest = min(quickest, delay)
                    verdict = TOO_SLOW if quickest < np.inf else NO_WAY
                    continue
            draft.nodes[function] = best
            draft.free_cpu[best] -= shape.cpu[function]
    for link in range(len(shape.rate)):
        start, end = draft.nodes[shape.ends[link, 0]], draft.nodes[shape.ends[link, 1]]
        if not _route(graph, draft, start, end, shape.rate[link], link, False):
            return _conclude(draft, NO_PATH, link, np.inf)
    return _conclude(draft, PLACED, 0, np.inf)


def _has_enough_nodes(graph: Graph, shape: Shape, choices: Floats) -> bool:
    """False spares a hopeless search: a function and its twins of that size or more need a node each."""
    for function in range(len(shape.cpu)):
        spare = 0
        for node in range(len(graph.cpu)):
            spare += choices[function, node] < np.inf and graph.free_cpu[node] + _CPU_ROUNDING >= shape.cpu[function]
        for other in range(len(shape.cpu)):
            is_twin = shape.group[other] == shape.group[function] and shape.cpu[other] >= shape.cpu[function]
            spare -= is_twin and _share_tiers(shape, function, other) == _share_tiers(shape, other, other)
        if spare < 0:
            return False
    return True


def _share_tiers(shape: Shape, one: int, other: int) -> int:
    """How many tiers may run both."""
    count = 0
    for tier in range(2):
        count += shape.tier_rank[one, tier] >= 0 and shape.tier_rank[other, tier] >= 0
    return count


def least_hops(shape: Shape, link: int) -> int:
    one, other = shape.ends[link, 0], shape.ends[link, 1]
    return int(one != other and (shape.group[one] == shape.group[other] or not _share_tiers(shape, one, other)))


def _mean_rate(shape: Shape, traffic: Traffic) -> float:
    return max(shape.rate.sum() / len(shape.rate) if len(shape.rate) else traffic.rate, 1.0)


def _cost_choices(
    shape: Shape, traffic: Traffic, choices: Floats, around: Floats, hops: Floats, delays: Floats
) -> Floats:
    """What each function costs on each node, wherever the others go. That includes its share of the links around."""
    outgoing = np.zeros(len(shape.cpu))
    for link in range(len(shape.rate)):
        for side in range(2):
            outgoing[shape.ends[link, side]] += shape.rate[link] * least_hops(shape, link)
    costs, leg_cost = np.full(choices.shape, np.inf), traffic.rate / _mean_rate(shape, traffic)
    for function in range(len(shape.cpu)):
        for node in range(len(around)):
            if outgoing[function] <= around[node] and (function > 0 or _is_in_time(traffic, delays[node])):
                costs[function, node] = (
                    choices[function, node] * _PREFERENCE_COST
                    + outgoing[function] / max(around[node], 1.0)
                    + (leg_cost * hops[node] if function == 0 else 0.0)
                )
    return costs


def _order_functions(shape: Shape, traffic: Traffic) -> Ints:
    """The UPF if it carries traffic, and then always the function most tied to those before it."""
    count = len(shape.cpu)
    order, ties = np.empty(count, np.int64), shape.cpu.copy()
    for link in range(len(shape.rate)):
        for side in range(2):
            ties[shape.ends[link, side]] += shape.rate[link] / 1000
    if traffic.source >= 0:
        ties[0] = np.inf
    for depth in range(count):
        function = order[depth] = ties.argmax()
        ties[function] = -np.inf
        for link in range(len(shape.rate)):
            for side in range(2):
                if shape.ends[link, side] == function:
                    ties[shape.ends[link, 1 - side]] += shape.rate[link]
    return order


def _add_crowding(graph: Graph, shape: Shape, draft: Draft, function: int, scores: Floats) -> None:
    """A node is dearer if it is fuller, and if it would lose room for the slice's largest function of its tier."""
    cpu, largest = shape.cpu[function], _CPU_ROUNDING
    for other in range(len(shape.cpu)):
        if _share_tiers(shape, function, other):
            largest = max(largest, shape.cpu[other])
    for node in range(len(scores)):
        free = draft.free_cpu[node] + _CPU_ROUNDING
        if free < cpu:
            scores[node] = np.inf
        elif cpu > 0:
            rooms_lost = np.floor(free / largest) - np.floor((free - cpu) / largest)
            fullness = 1 - free / max(graph.cpu[node], cpu)
            scores[node] += _LOST_ROOM_COST * rooms_lost + _FULL_NODE_COST * fullness


def _score(graph: Graph, shape: Shape, draft: Draft, function: int, unit: float, own: Floats, scores: Floats) -> None:
    """Adds crowding to `own`. `scores` becomes that, with the hops to the neighbours that are placed."""
    _add_crowding(graph, shape, draft, function, own)
    _bar_twins(shape, draft, function, own)
    for node in range(len(own)):
        scores[node] = own[node]
    for link in range(len(shape.rate)):
        for side in range(2):
            neighbour = draft.nodes[shape.ends[link, 1 - side]]
            if shape.ends[link, side] == function and neighbour >= 0:
                _explore(graph, draft, neighbour, -1, shape.rate[link], False)
                for node in range(len(scores)):
                    scores[node] += draft.distance[node] * max(shape.rate[link], 1.0) / unit


def _connect(graph: Graph, shape: Shape, traffic: Traffic, draft: Draft, function: int) -> bool:
    """Routes all that the function's place has made possible."""
    if function == 0 and traffic.source >= 0:
        return _is_in_time(traffic, _route_legs(graph, draft, traffic, draft.nodes[0]))
    for link in range(len(shape.rate)):
        one, other = shape.ends[link, 0], shape.ends[link, 1]
        start, end = draft.nodes[one], draft.nodes[other]
        is_ready = function in (one, other) and min(start, end) >= 0
        if is_ready and not _route(graph, draft, start, end, shape.rate[link], link, False):
            return False
    return True


def _least_to_come(graph: Graph, shape: Shape, draft: Draft, order: Ints, costs: Floats, unit: float) -> Floats:
    """For each depth of the search, the least that the functions after it can cost."""
    least, is_later = np.zeros(len(order)), np.zeros(len(order), np.bool_)
    for depth in range(len(order) - 1, 0, -1):
        function, own = order[depth], costs[order[depth]].copy()
        _add_crowding(graph, shape, draft, function, own)
        least[depth - 1] = least[depth] + own.min()
        for link in range(len(shape.rate)):
            one, other = shape.ends[link, 0], shape.ends[link, 1]
            if function in (one, other) and not (is_later[one] or is_later[other]):
                least[depth - 1] += least_hops(shape, link) * shape.rate[link] / unit
        is_later[function] = True
    return least


def _search(graph: Graph, shape: Shape, traffic: Traffic, draft: Draft, costs: Floats) -> Outcome:
    """Limited discrepancy search: the greedy placement, then those that pass over one best node, then two, ..."""
    count, size = costs.shape
    order, unit = _order_functions(shape, traffic), _mean_rate(shape, traffic)
    to_come = _least_to_come(graph, shape, draft, order, costs, unit)
    own, scores = np.empty((count, size)), np.empty((count, size))
    spent, passed_over, lengths = np.zeros(count), np.zeros(count, np.int64), np.zeros(count, np.int64)
    best, least = _conclude(draft, NO_PATH, 0, np.inf), np.inf
    arcs = size + len(graph.arc_node)
    steps_left = max(_STEPS_A_FUNCTION * count, _ARCS_TO_FIND // arcs)
    allowance, was_cut_short = 0, True
    while was_cut_short and steps_left > 0:
        depth, is_new, was_cut_short, passed_over[0] = 0, True, False, 0
        while depth >= 0:
            function = order[depth]
            if is_new:
                for node in range(size):
                    own[depth, node] = costs[function, node]
                _score(graph, shape, draft, function, unit, own[depth], scores[depth])
                lengths[depth], is_new = draft.length[0], False
            else:
                draft.free_cpu[draft.nodes[function]] += shape.cpu[function]
                draft.nodes[function] = -1
                _unroute(draft, lengths[depth])
            node = scores[depth].argmin()
            is_promising = spent[depth] + scores[depth, node] + to_come[depth] < least - _SMALLEST_GAIN
            if not is_promising or steps_left <= 0 or passed_over[depth] > allowance:
                was_cut_short |= is_promising
                depth -= 1
                continue
            steps_left -= 1
            scores[depth, node], draft.nodes[function] = np.inf, node
            draft.free_cpu[node] -= shape.cpu[function]
            if not _connect(graph, shape, traffic, draft, function):
                continue
            cost = spent[depth] + own[depth, node]
            for top in range(lengths[depth], draft.length[0]):
                cost += draft.taken[top] / unit * (draft.carried[top] >= 0)
            if depth + 1 < count:
                spent[depth + 1], passed_over[depth + 1], is_new = cost, passed_over[depth], True
            elif cost < least:
                steps_left = steps_left if least < np.inf else min(_STEPS_TO_IMPROVE, _ARCS_TO_IMPROVE // arcs)
                best, least = _conclude(draft, PLACED, 0, np.inf), cost
            passed_over[depth] += 1
            depth += is_new
        allowance += 1 + allowance // 2
    return best

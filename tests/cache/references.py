"""The policies as their papers state them, slowly. Each gives the evicted keys of one set."""

from collections import Counter
from functools import cache

from switch_models.cache.requests import Access


def fewest_misses(keys, size):
    """By trying every choice of victims."""

    @cache
    def best(position, held):
        if position == len(keys):
            return 0
        key = keys[position]
        if key in held:
            return best(position + 1, held)
        choices = [held] if len(held) < size else [held - {victim} for victim in held]
        return 1 + min(best(position + 1, choice | {key}) for choice in choices)

    return best(0, frozenset())


def oldest_first(keys, size, hits_renew):
    held = []
    for key in keys:
        if key not in held:
            held.append(key)
            if len(held) > size:
                yield held.pop(0)
        elif hits_renew:
            held.append(held.pop(held.index(key)))


def arc(keys, size):
    t1, t2, b1, b2, target = [], [], [], [], 0

    def replace(in_b2):
        held, ghosts = (t1, b1) if t1 and (len(t1) > target or (in_b2 and len(t1) == target) or not t2) else (t2, b2)
        ghosts.append(held.pop(0))
        return ghosts[-1]

    for key in keys:
        home = next((queue for queue in (t1, t2, b1, b2) if key in queue), None)
        if home is b1:
            target = min(target + max(len(b2) / len(b1), 1), size)
        elif home is b2:
            target = max(target - max(len(b1) / len(b2), 1), 0)
        if home is not None:
            home.remove(key)
            if home is b1 or home is b2:
                yield replace(home is b2)
            t2.append(key)
            continue
        if len(t1) == size:
            yield t1.pop(0)
        elif len(t1) + len(t2) == size:
            if len(t1) + len(b1) == size:
                b1.pop(0)
            elif len(b1) + len(b2) == size:
                b2.pop(0)
            yield replace(False)
        t1.append(key)


def rrip(keys, pcs, size, uses_signatures):
    lines, confidence = [], Counter()  # Each counter is kept less its first value, 1.
    for key, pc in zip(keys, pcs, strict=True):
        if line := next((line for line in lines if line["key"] == key), None):
            line.update(rrpv=0, hit=True)
            confidence[line["pc"]] = min(confidence[line["pc"]] + 1, 6)
            continue
        if len(lines) < size:
            lines.append(line := {})
        else:
            while not (line := next((line for line in lines if line["rrpv"] == 3), None)):
                for other in lines:
                    other["rrpv"] += 1
            if not line["hit"]:
                confidence[line["pc"]] = max(confidence[line["pc"]] - 1, -1)
            yield line["key"]
        line.update(key=key, pc=pc, hit=False, rrpv=3 if uses_signatures and confidence[pc] < 0 else 2)


def rlr(keys, accesses, size):
    lines, preuses, reuse_distance = {}, [], 0
    for now, (key, access) in enumerate(zip(keys, accesses, strict=True)):
        was_hit = key in lines
        if was_hit and access in (Access.LOAD, Access.STORE):
            preuses.append(now - lines[key][0])
            if len(preuses) == 32:
                reuse_distance, preuses = 2 * sum(preuses) / 32, []
        if not was_hit and len(lines) == size:
            priorities = {
                other: (8 * (now - used <= reuse_distance) + (last != Access.PREFETCH) + hit, -used)
                for other, (used, last, hit) in lines.items()
            }
            del lines[victim := min(priorities, key=priorities.get)]
            yield victim
        lines[key] = now, access, was_hit

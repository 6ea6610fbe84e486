"""Numbered queues over numbered items. An item is in one queue at most, and leaves it in constant time."""

from typing import Any, NamedTuple

import numpy as np

from switch_models.cache.compiling import as_int, inlined, new_records


class Queues(NamedTuple):
    links: Any  # One for each item, and then a head for each queue, which closes it into a ring.
    heads: int  # Where those start.


def new_queues(items: int, queues: int) -> Queues:
    links = new_records(items + queues, older="u4", newer="u4", queue="i4", length="i4")
    links["older"][items:] = links["newer"][items:] = np.arange(items, items + queues)
    return Queues(links, items)


@inlined
def length(queues: Queues, queue: int) -> int:
    return as_int(queues.links[queues.heads + queue].length)


@inlined
def oldest(queues: Queues, queue: int) -> int:
    return as_int(queues.links[queues.heads + queue].newer)


@inlined
def queue_of(queues: Queues, item: int) -> int:
    return as_int(queues.links[item].queue)


@inlined
def push(queues: Queues, queue: int, item: int) -> None:
    link, head = queues.links[item], queues.links[queues.heads + queue]
    link.older, link.newer, link.queue = head.older, queues.heads + queue, queue
    queues.links[head.older].newer = item
    head.older, head.length = item, head.length + 1


@inlined
def unlink(queues: Queues, item: int) -> int:
    link = queues.links[item]
    queues.links[link.older].newer = link.newer
    queues.links[link.newer].older = link.older
    queues.links[queues.heads + link.queue].length -= 1
    return item


@inlined
def pop(queues: Queues, queue: int) -> int:
    """Takes the oldest item out of a queue that is not empty."""
    return unlink(queues, oldest(queues, queue))

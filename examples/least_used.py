"""A cache policy of your own: evict the entry that has had the fewest packets.

flowhelm cache simulate examples/packets.csv --size 16 --policy examples/least_used.py:LeastUsed
flowhelm agent --policy examples/least_used.py:LeastUsed
"""


class LeastUsed:
    def __init__(self, shape):
        self.ways = shape.ways
        self.packets = [0] * shape.size

    def admit(self, slot, request):
        self.packets[slot] = 0

    def hit(self, slot, request):
        self.packets[slot] += request.packets

    def evict(self, request):
        first = request.set * self.ways
        return min(range(first, first + self.ways), key=self.packets.__getitem__)

"""A user of the API, for runs that go on through faults or for a long time."""

import random
from itertools import count

from flowhelm.core.errors import FlowhelmError, SetupError
from mininet_scripts.testbed import Testbed

_MOST_REQUESTS_KEPT = 6


class Customer:
    """Adds and removes slices and static groups, and remembers what the controller acknowledged."""

    def __init__(self, testbed: Testbed, chance: random.Random, bandwidth: int) -> None:
        self._api, self._chance, self._bandwidth = testbed.api, chance, bandwidth
        self._numbers = count()
        self._hosts = [host.name for host in testbed.net.hosts]
        self.granted: set[str] = set()  # As their paths in the API.
        self.in_doubt: set[str] = set()  # The controller gave no answer, so either outcome is right.

    def act(self) -> None:
        for route in ("/slices", "/groups"):
            number, ends = 1024 + next(self._numbers) % 15_000, self._chance.sample(self._hosts, 2)
            if route == "/slices":
                name = f"slice{number}"
                body = {"name": name, "type": "embb", "endpoints": ends, "port": number, "bandwidth": self._bandwidth}
            else:
                name = f"239.4.{number // 256}.{number % 256}"
                body = {"group": name, "members": ends[:1], "sources": ends[1:]}
            self._ask("POST", route, f"{route}/{name}", body)
        self.give_up(all_but=_MOST_REQUESTS_KEPT)

    def give_up(self, all_but: int = 0) -> None:
        while len(self.granted) > all_but:
            path = self._chance.choice(sorted(self.granted))
            if not self._ask("DELETE", path, path):
                break

    def _ask(self, method: str, route: str, path: str, body: object = None) -> bool:
        try:
            self._api.request(method, route, body)
        except FlowhelmError as error:
            if isinstance(error, SetupError):
                self.granted.discard(path)
                self.in_doubt.add(path)
            return False
        self.granted ^= {path}
        return True

"""The way from any other thread to the fabric's, which owns all state."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")


@dataclass
class Errand:
    function: Callable[[], Any]
    result: Future[Any]

    def run(self) -> None:
        try:
            self.result.set_result(self.function())
        except Exception as error:
            self.result.set_exception(error)


class Call:
    """Runs a function on the fabric's thread, and waits for its result."""

    def __init__(self, post: Callable[[Errand], None]) -> None:
        self._post = post

    def __call__(self, function: Callable[[], T]) -> T:
        return self.later(function).result()

    async def awaited(self, function: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self.later(function))

    def later(self, function: Callable[[], T]) -> Future[T]:
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()  # A caller that gives up cannot take the errand back.
        self._post(Errand(function, result))
        return result

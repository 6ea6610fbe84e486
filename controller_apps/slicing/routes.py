"""Slicing's part of the REST API."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from controller_apps.fabric.access import known, locate
from controller_apps.fabric.calls import Call
from controller_apps.fabric.fabric import Fabric
from controller_apps.fabric.hosts import Host
from controller_apps.slicing.request import SliceRequest
from controller_apps.slicing.slices import Slices
from controller_apps.slicing.state import Slice
from controller_apps.slicing.views import AdmissionView, NodeView, SliceView, admission_view, node_views, slice_view

T = TypeVar("T")


def build_router(fabric: Fabric, slices: Slices, call: Call) -> APIRouter:
    router = APIRouter(tags=["slices"])

    def up_to_date(function: Callable[[], T]) -> Callable[[], T]:
        def run() -> T:
            fabric.catch_up()
            return function()

        return run

    def view(slice_: Slice) -> SliceView:
        return slice_view(fabric, slices.resources, slice_)

    @router.post(
        "/slices",
        status_code=201,
        responses={200: {"description": "A dry run that fits."}, 409: {"description": "Refused, with the reason."}},
    )
    async def add_slice(request: SliceRequest, response: Response, dry_run: bool = False) -> SliceView:
        """Answers when the slice is stored and the switches have confirmed it. A dry run takes nothing."""

        def ask(hosts: Sequence[Host | None]) -> SliceView | Future[Slice] | None:
            if len(macs := [host.mac for host in hosts if host]) < len(hosts):
                return None
            return view(slices.plan(request, macs)) if dry_run else slices.add(request, macs)

        # No thread waits for the answer, since a window may hold more requests than there are threads.
        if (answer := await call.awaited(lambda: ask(known(fabric, request.endpoints)))) is None:
            hosts = await run_in_threadpool(locate, fabric, call, *request.endpoints)
            answer = await call.awaited(partial(ask, hosts))
        if isinstance(answer, Future):
            admitted = await asyncio.wrap_future(answer)
            ended = replace(admitted, embedding=None, failure="it has ended already")
            return await call.awaited(up_to_date(lambda: view(slices.by_id.get(admitted.id, ended))))
        assert answer
        response.status_code = 200
        return answer

    @router.get("/slices")
    def list_slices() -> list[SliceView]:
        return call(up_to_date(lambda: [view(slice_) for slice_ in slices.by_id.values()]))

    @router.get("/slices/{name}")
    def show_slice(name: str) -> SliceView:
        return call(up_to_date(lambda: view(slices.get(name))))

    @router.delete("/slices/{name}", status_code=204)
    def remove_slice(name: str) -> None:
        call(lambda: slices.remove(name)).result()

    @router.get("/nodes")
    def list_nodes() -> list[NodeView]:
        """Each node's role and CPU. What slices hold of each link is under `/network`."""
        return call(up_to_date(lambda: node_views(fabric, slices.resources)))

    @router.get("/admission")
    def show_admission() -> AdmissionView:
        """The policy in force, and how each type has fared since the controller started."""
        return call(lambda: admission_view(slices.intake))

    return router

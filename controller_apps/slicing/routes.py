"""Slicing's part of the REST API."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeVar

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from controller_apps.fabric.access import Call, locate
from controller_apps.fabric.fabric import Fabric
from controller_apps.slicing.request import SliceRequest
from controller_apps.slicing.slices import Slices
from controller_apps.slicing.state import Slice
from controller_apps.slicing.views import AdmissionView, NodeView, SliceView, admission_view, node_views, slice_view

T = TypeVar("T")


def build_router(fabric: Fabric, slices: Slices, call: Call) -> APIRouter:
    router = APIRouter(tags=["slices"])

    def call_up_to_date(function: Callable[[], T]) -> T:
        def run() -> T:
            fabric.catch_up()
            return function()

        return call(run)

    def view(slice_: Slice) -> SliceView:
        return slice_view(fabric, slices.resources, slice_)

    @router.post(
        "/slices",
        status_code=201,
        responses={200: {"description": "A dry run that fits."}, 409: {"description": "Refused, with the reason."}},
    )
    async def add_slice(request: SliceRequest, response: Response, dry_run: bool = False) -> SliceView:
        """Answers when the slice is stored and the switches have confirmed it. A dry run takes nothing."""

        def ask(function: Callable[[list[str]], T]) -> T:
            macs = [host.mac for host in locate(fabric, call, *request.endpoints)]
            return call(lambda: function(macs))

        if dry_run:
            response.status_code = 200
            return await run_in_threadpool(ask, lambda macs: view(slices.plan(request, macs)))
        # No thread waits for the answer, since a window may hold more requests than there are threads.
        admitted = await asyncio.wrap_future(await run_in_threadpool(ask, partial(slices.add, request)))
        ended = replace(admitted, embedding=None, failure="it has ended already")
        return await run_in_threadpool(call_up_to_date, lambda: view(slices.by_id.get(admitted.id, ended)))

    @router.get("/slices")
    def list_slices() -> list[SliceView]:
        return call_up_to_date(lambda: [view(slice_) for slice_ in slices.by_id.values()])

    @router.get("/slices/{name}")
    def show_slice(name: str) -> SliceView:
        return call_up_to_date(lambda: view(slices.get(name)))

    @router.delete("/slices/{name}", status_code=204)
    def remove_slice(name: str) -> None:
        call(lambda: slices.remove(name)).result()

    @router.get("/nodes")
    def list_nodes() -> list[NodeView]:
        """Each node's role and CPU. What slices hold of each link is under `/network`."""
        return call_up_to_date(lambda: node_views(fabric, slices.resources))

    @router.get("/admission")
    def show_admission() -> AdmissionView:
        """The policy in force, and how each type has fared since the controller started."""
        return call(lambda: admission_view(slices.intake))

    return router

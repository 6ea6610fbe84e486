"""The HTTP application: the apps' routes behind one token, and the dashboard's files."""

import hmac
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from flowhelm.core.client import HTTP_STATUS
from flowhelm.core.documents import describe_mistakes
from flowhelm.core.errors import FlowhelmError

MAX_REQUEST_BYTES = 2**18
_STATIC = Path(__file__).with_name("static")
# Only our own scripts run, they talk only to us, and no other page can frame them. Cytoscape adds an inline style.
_PAGE_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; form-action 'none'; frame-ancestors 'none'"
)

_bearer = HTTPBearer(description="The contents of the file `token` in the controller's state directory.")


def build_api(routers: Iterable[APIRouter], token: str) -> FastAPI:
    async def check_token(credentials: Annotated[HTTPAuthorizationCredentials, Depends(_bearer)]) -> None:
        if not hmac.compare_digest(credentials.credentials.encode(), token.encode()):
            raise HTTPException(401, "wrong token", headers={"WWW-Authenticate": "Bearer"})

    api = FastAPI(title="Flowhelm", version=version("flowhelm"), dependencies=[Depends(check_token)])
    api.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_REQUEST_BYTES)
    for router in routers:
        api.include_router(router)

    # The dashboard's files hold no state, so they need no token.
    page_headers = {"Content-Security-Policy": _PAGE_POLICY, "Cache-Control": "no-cache"}
    api.add_route(
        "/", lambda _: FileResponse(_STATIC.with_name("dashboard.html"), headers=page_headers), include_in_schema=False
    )
    api.mount("/static", StaticFiles(directory=_STATIC))

    @api.exception_handler(FlowhelmError)
    async def explain(_: Request, error: FlowhelmError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, HTTP_STATUS[type(error)])

    @api.exception_handler(404)
    async def name_missing_app(request: Request, _: Exception) -> JSONResponse:
        hint = "ryu-manager runs no app that serves it, as controller_apps.slicing serves /slices"
        return JSONResponse({"detail": f"there is no {request.url.path}: {hint}"}, 404)

    @api.exception_handler(RequestValidationError)
    async def name_fields(_: Request, error: RequestValidationError) -> JSONResponse:
        # Each location starts with "body" or "query", which is no field of the user's.
        mistakes = ({**mistake, "loc": mistake["loc"][1:]} for mistake in error.errors())
        return JSONResponse({"detail": describe_mistakes(mistakes)}, 422)

    return api

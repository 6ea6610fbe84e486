"""`ryu.app.wsgi`: REST handlers in a user's Ryu app, on WebOb and Routes as they were in Ryu. No WebSockets."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import routes
import webob
import webob.exc
from webob import Request as Request

Handler = TypeVar("Handler", bound=Callable[..., Any])

HEX_PATTERN = "0x[0-9a-z]+"
DIGIT_PATTERN = "[1-9][0-9]*"


class Response(webob.Response):
    """Takes text as a body whatever the content type, which WebOb allows only with a charset."""

    def __init__(self, charset: str = "UTF-8", **options: Any) -> None:
        super().__init__(charset=charset, **options)


def route(
    name: str, path: str, methods: Sequence[str] | None = None, requirements: Mapping[str, str] | None = None
) -> Callable[[Handler], Handler]:
    def mark(handler: Handler) -> Handler:
        options = {"conditions": {"method": list(methods)} if methods else {}, "requirements": dict(requirements or {})}
        vars(handler).setdefault("routes", []).append((name, path, options))
        return handler

    return mark


class ControllerBase:
    """One is made for each request."""

    parent: "WSGIApplication | None" = None

    def __init__(self, req: Request, link: object, data: object, **config: object) -> None:
        vars(self).update(config, req=req, link=link, data=data)

    def __before__(self) -> None:
        """Runs before the handler."""

    def __call__(self, req: Request) -> Any:
        arguments = {key: value for key, value in req.urlvars.items() if key not in ("controller", "action")}
        self.__before__()
        return getattr(self, req.urlvars.get("action", "index"))(req, **arguments)


class WSGIApplication:
    def __init__(self, **config: object) -> None:
        self.config = config
        self.mapper = routes.Mapper()
        self.registory: dict[str, object] = {}  # Ryu's spelling, which apps use.

    def register(self, controller: type[ControllerBase], data: object = None) -> None:
        for action, handler in inspect.getmembers(controller, inspect.isroutine):
            for name, path, options in getattr(handler, "routes", ()):
                self.mapper.connect(name, path, controller=controller, action=action, **options)
        self.registory[controller.__name__] = data

    def answer(self, request: Request) -> Any:
        if not (found := self.mapper.match(environ=request.environ)):
            return webob.exc.HTTPNotFound()
        request.urlvars = found
        link, data = routes.URLGenerator(self.mapper, request.environ), self.registory.get(found["controller"].__name__)
        controller = found["controller"](request, link, data, **self.config)
        controller.parent = self
        return controller(request)

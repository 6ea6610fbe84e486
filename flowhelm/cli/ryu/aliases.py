"""Makes `ryu.x` the very same module as `os_ken.x`, so that events and apps of both names work together."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from os_ken import exception
from os_ken.base import app_manager

STOCK_APPS = {"ryu.app.wsgi": "flowhelm.cli.ryu.stock.wsgi", "ryu.app.ofctl_rest": "flowhelm.cli.ryu.stock.ofctl_rest"}


def install() -> None:
    app_manager.RyuApp = app_manager.OSKenApp
    exception.RyuException = exception.OSKenException
    sys.meta_path.insert(0, _Aliases())


def _real_name(module: str) -> str:
    package, dot, rest = module.partition(".")
    return STOCK_APPS.get(f"ryu.{rest}", f"os_ken{dot}{rest}") if package in ("ryu", "os_ken") else module


class _Aliases(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if _real_name(fullname) == fullname:
            return None
        if importlib.util.find_spec(_real_name(fullname)) is None:
            raise ModuleNotFoundError(f"No module named {fullname!r}", name=fullname)
        return ModuleSpec(fullname, self)

    def exec_module(self, module: ModuleType) -> None:
        # The import system hands out whatever is in `sys.modules` after this.
        sys.modules[module.__name__] = importlib.import_module(_real_name(module.__name__))

"""Loads apps from modules and files, and says in one line why one would not load."""

import importlib.util
import logging
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from os_ken.base.app_manager import AppManager, OSKenApp
from os_ken.controller.handler import get_dependent_services

from flowhelm.cli.ryu import aliases
from flowhelm.core import plugins
from flowhelm.core.errors import InputError

log = logging.getLogger("ryu-manager")

_OPENFLOW_HANDLER = "os_ken.controller.ofp_handler"
_LEARNING_SWITCHES = ("ryu.app.simple_switch_13", "ryu.app.simple_switch_stp_13")


def load_apps(manager: AppManager, names: Iterable[str]) -> None:
    """Gives the manager the named apps and all that they require, each once and after those it requires."""
    aliases.install()
    sys.path.append(str(Path.cwd()))
    loaded: dict[str, Any] = {}

    def load(name: str) -> None:
        if name in _LEARNING_SWITCHES:
            log.info("%s: starting controller_apps.fabric in its place, which also handles loops and failures", name)
            name = "controller_apps.fabric"
        module = _import(name)
        if module.__name__ in loaded:
            return
        app = loaded[module.__name__] = _app_class(module, name)
        manager.contexts_cls.update(app.context_iteritems())
        for cls in (app, *(cls for _, cls in app.context_iteritems() if issubclass(cls, OSKenApp))):
            for service in sorted(get_dependent_services(cls)):
                load(service)
        manager.applications_cls[module.__name__] = app

    for name in [*(name for listed in names for name in listed.split(",") if name), _OPENFLOW_HANDLER]:
        load(name)
    for context in manager.contexts_cls.values():
        if loaded.get(context.__module__) is context:
            manager.applications_cls.pop(context.__module__, None)  # It is made as a context.
    # Last to start, so that no switch is let in before every app is ready for it.
    manager.applications_cls[_OPENFLOW_HANDLER] = manager.applications_cls.pop(_OPENFLOW_HANDLER)


def check_apps(names: Iterable[str]) -> None:
    load_apps(AppManager(), names)


def explain(error: Exception) -> str:
    stock = {real: name for name, real in aliases.STOCK_APPS.items()}
    if isinstance(error, ImportError) and re.match(
        r"(ryu|os_ken)\b", module := stock.get(error.name or "", error.name or "")
    ):
        member = re.match(r"cannot import name '(\w+)'", error.msg)
        missing = (f"{module}.{member[1]}" if member else module).replace("os_ken", "ryu", 1)
        return plugins.explain(error, f"{missing} is a part of Ryu that Flowhelm does not have")
    return plugins.explain(error)


def _import(name: str) -> ModuleType:
    try:
        if name.endswith(".py") or Path(name).is_file():
            return plugins.import_file(Path(name))
        module = importlib.import_module(name.rstrip("/").replace("/", "."))
        if hasattr(module, "__path__") and importlib.util.find_spec(f"{module.__name__}.app"):
            return importlib.import_module(f"{module.__name__}.app")
    except Exception as error:
        raise InputError(f"cannot load {name}: {explain(error)}") from error
    return module


def _app_class(module: ModuleType, name: str) -> Any:
    """As in Ryu: the first, by name, of the apps that the module itself defines."""
    for _, value in sorted(vars(module).items()):
        if isinstance(value, type) and issubclass(value, OSKenApp) and value.__module__ == module.__name__:
            return value
    raise InputError(f"cannot load {name}: it defines no subclass of RyuApp")

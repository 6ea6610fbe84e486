"""Imports a user's own code, and says in one line why it would not load."""

import importlib.machinery
import sys
import traceback
from pathlib import Path
from types import ModuleType

from flowhelm.core.errors import FlowhelmError, InputError


def import_file(path: Path) -> ModuleType:
    path = path.resolve()
    if not path.is_file():
        raise InputError("no such file")
    for module in list(sys.modules.values()):
        if getattr(module, "__dict__", {}).get("__file__") == str(path):
            return module
    # Its neighbours are importable, as beside a script, but cannot shadow installed packages.
    sys.path.append(str(path.parent))
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        importlib.machinery.SourceFileLoader(name, str(path)).exec_module(module)
    except BaseException:
        del sys.modules[name]  # Or a reload would find the half that ran.
        raise
    return module


def explain(error: Exception, cause: str | None = None) -> str:
    """The cause, and the last line outside libraries that led to it."""
    if isinstance(error, FlowhelmError):
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.msg} ({error.filename}, line {error.lineno})"
    cause = cause or f"{type(error).__name__}: {error}"
    libraries = (sys.prefix, sys.base_prefix + "/lib", str(Path(__file__).parents[1]) + "/", "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(libraries)]
    return f"{cause} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else cause

"""Imports a user's own code, and says in one line why it would not load."""

import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import machinery
from pathlib import Path
from types import CodeType, ModuleType

from flowhelm.core.errors import FlowhelmError, InputError
from flowhelm.core.snapshots import Files, is_pinned, read_pinned

_OWN_PACKAGES = "flowhelm", "controller_apps", "switch_models", "topologies", "mininet_scripts"
_LIBRARIES = (
    *(f"{prefix}/lib" for prefix in (sys.prefix, sys.base_prefix)),
    *(f"{Path(__file__).parents[2] / package}/" for package in _OWN_PACKAGES),
    "<",
)

_sources: dict[Path, bytes] = {}  # Of the loaded policy files, and of the modules beside them that they import.
_lock = threading.RLock()


class _RecordingLoader(machinery.SourceFileLoader):
    """Runs the source itself: cached bytecode would hide an edit that keeps a file's size and second."""

    def get_code(self, fullname: str) -> CodeType | None:
        if self.is_package(fullname):
            return super().get_code(fullname)
        source = _sources[Path(self.path)] = read_pinned(Path(self.path))
        return self.source_to_code(source, self.path)


def import_file(path: Path, loader: type[machinery.SourceFileLoader] = machinery.SourceFileLoader) -> ModuleType:
    """Runs the file, unless it is loaded already."""
    path = path.resolve()
    if loaded := _modules_of({str(path)}):
        return next(iter(loaded.values()))
    if not (path.is_file() or is_pinned(path)):
        raise InputError("no such file")
    # Its neighbours are importable, as beside a script, but cannot shadow installed packages.
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    name = path.stem
    while name in sys.modules or name in sys.stdlib_module_names:
        name += "_"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    try:
        loader(name, str(path)).exec_module(module)
    except BaseException:
        del sys.modules[name]  # Or a reload would find the half that ran.
        raise
    return module


def import_policy_file(path: Path) -> ModuleType:
    """Like `import_file`, but `reloading` notices an edit of the file, or of a module beside it that it imports."""
    path = path.resolve()
    with _lock:
        sys.path_importer_cache[str(path.parent)] = machinery.FileFinder(
            str(path.parent),
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (_RecordingLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )
        module = import_file(path, _RecordingLoader)
        if path not in _sources:  # It was loaded as an app.
            _sources[path] = read_pinned(path)
        return module


def sources_beside(path: Path) -> Files:
    """What was run of the files in this policy file's folder."""
    with _lock:
        return {file: source for file, source in _sources.copy().items() if file.parent == path.parent}


@contextmanager
def reloading() -> Iterator[None]:
    """In the block, policies in a folder with an edited file load anew. If it raises, the old code is back."""
    with _lock:
        sources, modules = _sources.copy(), _modules_of(set(map(str, _sources)))
        edited = {path.parent for path, source in sources.items() if _present_source(path) != source}
        _unload([path for path in sources if path.parent in edited])
        try:
            yield
        except BaseException:
            _unload(list(_sources))
            _sources.update(sources)
            sys.modules.update(modules)
            raise


def _present_source(path: Path) -> bytes | None:
    with suppress(InputError):
        return read_pinned(path)
    return None


def _unload(paths: list[Path]) -> None:
    for name in _modules_of(set(map(str, paths))):
        del sys.modules[name]
    for path in paths:
        del _sources[path]


def _modules_of(files: set[str]) -> dict[str, ModuleType]:
    modules = sys.modules.copy().items()
    return {name: module for name, module in modules if getattr(module, "__dict__", {}).get("__file__") in files}


def explain(error: BaseException, cause: str | None = None) -> str:
    """The cause, and the last line outside libraries and Flowhelm that led to it."""
    if isinstance(error, FlowhelmError) and not cause:
        return str(error)
    if isinstance(error, SyntaxError):
        return f"{error.msg} ({error.filename}, line {error.lineno})"
    cause = cause or f"{type(error).__name__}: {error}"
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(_LIBRARIES)]
    return f"{cause} ({frames[-1].filename}, line {frames[-1].lineno})" if frames else cause

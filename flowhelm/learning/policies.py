"""Finds a policy by what a user typed: a built-in name, an ONNX file, or their own code."""

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar, cast

from flowhelm.core.errors import InputError
from flowhelm.core.plugins import explain, import_policy_file, sources_beside
from flowhelm.core.snapshots import Snapshot, read_pinned

T = TypeVar("T")
Made = TypeVar("Made")


@dataclass(frozen=True)
class Catalogue(Generic[T]):
    """The policies of one kind. `T` is something to call: a function, or a class whose instances decide."""

    kind: str  # As in "there is no admission policy 'x'".
    built_in: Mapping[str, T | str | Path]  # A model file or `module:name` is loaded only when it is asked for.
    from_model: Callable[[Path], T]

    def find(self, name: str) -> T:
        if name.lower().endswith(".onnx"):
            return self.from_model(Path(name))
        if policy := self.built_in.get(name.strip().lower()):
            if isinstance(policy, Path):
                return self.from_model(policy)
            return cast(T, pkgutil.resolve_name(policy)) if isinstance(policy, str) else policy
        if ":" in name:
            return cast(T, self._find_in_code(name))
        raise InputError(
            f"there is no {self.kind} {name!r}: choose from {', '.join(self.built_in)}, "
            "or give MODEL.onnx, FILE.py:NAME or MODULE:NAME"
        )

    def make(self: "Catalogue[Callable[[], Made]]", name: str) -> Made:
        """A new instance, where the policies are classes."""
        make = self.find(name)
        try:
            return make()
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot make the {self.kind} {name}: {explain(error)}") from error

    def checked(self, name: str) -> str:
        """For a setting, so that a config whose policy will not load is refused."""
        self.find(name)
        return name

    def _find_in_code(self, name: str) -> object:
        place, _, member = name.rpartition(":")
        try:
            is_file = place.endswith(".py")
            found = getattr(import_policy_file(Path(place)), member) if is_file else pkgutil.resolve_name(name)
        except (Exception, SystemExit) as error:
            raise InputError(f"cannot load the {self.kind} {name}: {explain(error)}") from error
        if not callable(found):
            raise InputError(f"cannot load the {self.kind} {name}: {member} is no class or function")
        return found


def take_snapshot(name: str) -> Snapshot:
    """The files of a policy that has just been found, so that another process can load the very same."""
    if name.lower().endswith(".onnx"):
        return Snapshot(name, {Path(name): read_pinned(Path(name))})
    place, _, member = name.rpartition(":")
    if place.endswith(".py"):
        path = Path(place).resolve()
        return Snapshot(f"{path}:{member}", sources_beside(path))
    return Snapshot(name, {})

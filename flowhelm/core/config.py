"""The controller's one config file: a section for each app, which that app's `Settings` checks."""

import pkgutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from flowhelm.core.documents import D, Document, read_mapping, validate
from flowhelm.core.errors import InputError


def _beside_config(name: str, info: ValidationInfo) -> str:
    folder: Path | None = info.context
    is_file = name.endswith(".onnx") or ".py:" in name
    return str(folder / Path(name).expanduser()) if folder and is_file else name


# A policy's name. One that is a file is found from the config's folder, wherever the controller was started.
PolicyName = Annotated[str, AfterValidator(_beside_config)]


class Config:
    def __init__(self, path: Path | None = None, overrides: Sequence[str] = ()) -> None:
        """Each override is `app.key=value`, and wins over the file."""
        self.path, self._overrides = path, overrides
        self.sections = self.read()
        self._followers: list[tuple[str, Callable[[Any], None]]] = []

    def follow(self, settings: type[D], apply: Callable[[D], None]) -> None:
        """Calls `apply` now, and after each reload. It must not fail: `Settings` refuses all that cannot be used."""
        app = settings.__module__.split(".")[1]
        self._followers.append((app, apply))
        current = self.sections.get(app)
        apply(current if isinstance(current, settings) else settings())

    def read(self) -> dict[str, Document]:
        """Checks the file as it is now, and changes nothing."""
        content = read_mapping(self.path) if self.path else {}
        sections = {}
        for app, values in content.items():
            sections[app] = validate(_settings_of(app, self.path), values, f"{self.path}, {app}", self._folder)
        for override in self._overrides:
            name, has_value, value = override.partition("=")
            app, _, key = name.partition(".")
            if not (has_value and key):
                raise InputError(f"--set {override}: expected APP.KEY=VALUE, as in slicing.policy=dsara")
            so_far = sections[app].model_dump(exclude_unset=True) if app in sections else {}
            sections[app] = validate(_settings_of(app, "--set"), {**so_far, key: value}, f"--set {app}")
        return sections

    def adopt(self, sections: dict[str, Document]) -> None:
        self.sections = sections
        for app, apply in self._followers:
            apply(sections.get(app) or _settings_of(app, self.path)())

    @property
    def _folder(self) -> Path | None:
        return self.path and self.path.absolute().parent


def _settings_of(app: str, source: object) -> type[Document]:
    if app.isidentifier():
        with suppress(ModuleNotFoundError):
            settings: type[Document] = pkgutil.resolve_name(f"controller_apps.{app}.settings:Settings")
            return settings
    raise InputError(f"{source}: unknown section {app!r}: no app of that name has settings")

"""The one config file: a section for the controller itself, and one for each app, which its `Settings` checks."""

import os
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationInfo

from flowhelm.core.documents import D, Document, read_mapping, validate
from flowhelm.core.errors import InputError
from flowhelm.core.plugins import reloading

CONTROLLER = "controller"
_FILE_SUFFIXES = (".onnx", ".py", ".yaml", ".yml", ".json", ".graphml", ".gml")


def _path_beside_config(path: Path, info: ValidationInfo) -> Path:
    # `Path.expanduser` would fail on a `~` that names no user.
    return Path(info.context or "") / os.path.expanduser(path)  # noqa: PTH111


def _name_beside_config(name: str, info: ValidationInfo) -> str:
    is_file = name.lower().endswith(_FILE_SUFFIXES) or ".py:" in name
    return str(_path_beside_config(Path(name), info)) if is_file else name


# Files are found from the config's folder, wherever the controller was started.
ConfigPath = Annotated[Path, AfterValidator(_path_beside_config)]
NameOrFile = Annotated[str, AfterValidator(_name_beside_config)]
Port = Annotated[int, Field(ge=0, le=65535)]


class Tls(Document):
    key: ConfigPath
    certificate: ConfigPath
    authority: ConfigPath


class ControllerSettings(Document):
    """Defaults for the flags of `ryu-manager`. They are read once, at the start."""

    apps: tuple[NameOrFile, ...] = ()
    topology: NameOrFile | None = None
    listen_host: str | None = None
    listen_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    tls: Tls | None = None
    api_port: Port | None = None
    state_dir: ConfigPath | None = None


def read_controller_settings(path: Path) -> ControllerSettings:
    """Imports no app, so that the controller can listen first."""
    return _validate_section(ControllerSettings, read_mapping(path).get(CONTROLLER, {}), path, CONTROLLER)


class Config:
    def __init__(self, path: Path | None = None, overrides: Sequence[str] = ()) -> None:
        """Each override is `app.key=value`, and wins over the file."""
        self.path, self._overrides = path and path.absolute(), overrides
        self.sections = self._read()
        self._followers: list[tuple[type[Document], Callable[[Any], None]]] = []

    def follow(self, settings: type[D], apply: Callable[[D], None]) -> None:
        """Calls `apply` now, and after each reload. It must not fail: `Settings` refuses all that cannot be used."""
        self._followers.append((settings, apply))
        apply(self.section(settings))

    def section(self, settings: type[D]) -> D:
        return next((found for found in self.sections.values() if isinstance(found, settings)), None) or settings()

    def reread(self) -> dict[str, Document]:
        """Checks the file and its policies as they are now, and applies nothing."""
        with reloading():
            sections = self._read()
            old, new = self.section(ControllerSettings), sections.get(CONTROLLER) or ControllerSettings()
            if changed := [key for key, value in new if value != getattr(old, key)]:
                raise InputError(f"{self.path}: a change of {CONTROLLER}.{changed[0]} takes a restart")
        return sections

    def adopt(self, sections: dict[str, Document]) -> None:
        self.sections = sections
        for settings, apply in self._followers:
            apply(self.section(settings))

    def _read(self) -> dict[str, Document]:
        sections = {}
        if self.path:
            for name, values in read_mapping(self.path).items():
                settings = ControllerSettings if name == CONTROLLER else _settings_of(name, self.path)
                sections[name] = _validate_section(settings, values, self.path, name)
        for override in self._overrides:
            name, has_value, value = override.partition("=")
            app, _, key = name.partition(".")
            if not (has_value and key):
                raise InputError(f"--set {override}: expected APP.KEY=VALUE, as in slicing.policy=dsara")
            so_far = sections[app].model_dump(exclude_unset=True) if app in sections else {}
            sections[app] = validate(_settings_of(app, "--set"), {**so_far, key: value}, f"--set {app}")
        return sections


def _validate_section(settings: type[D], values: object, path: Path, name: str) -> D:
    return validate(settings, values, f"{path}, under {name}", context=path.absolute().parent)


def _settings_of(app: str, source: object) -> type[Document]:
    if app.isidentifier():
        with suppress(ModuleNotFoundError):
            settings: type[Document] = pkgutil.resolve_name(f"controller_apps.{app}.settings:Settings")
            return settings
    raise InputError(f"{source}: unknown section {app!r}: no app of that name has settings")

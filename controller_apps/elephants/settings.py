"""The `elephants` section of the controller's config."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from flowhelm.core.config import ConfigPath, NameOrFile
from flowhelm.core.documents import Document


def _loadable(name: str) -> str:
    from controller_apps.elephants.policies import CLASSIFIERS  # Slow, and needless for the default.

    return CLASSIFIERS.checked(name)


def _in_a_folder(path: Path) -> Path:
    path = path.absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{path} is no file in a folder that exists")
    return path


class Settings(Document):
    classifier: Annotated[NameOrFile, AfterValidator(_loadable)] = Field(
        "default", description="The fine classifier. An ONNX file is loaded again whenever it changes."
    )
    steer: bool = Field(True, description="If false, elephants are found and listed, but keep their hashed paths.")
    heavy_share: float = Field(
        0.1, gt=0, le=1, description="The share of a link's capacity from which a flow gets a rule of its own."
    )
    max_rules: int = Field(128, ge=1, le=4096, description="The most flows that are steered from one switch.")
    collect: Annotated[ConfigPath, AfterValidator(_in_a_folder)] | None = Field(
        None, description="A CSV file to which each finished flow is added, for `flowhelm elephants train`."
    )

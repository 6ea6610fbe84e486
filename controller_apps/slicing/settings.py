"""The `slicing` section of the config."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from controller_apps.slicing.demand import TYPES
from controller_apps.slicing.policies import make_policy
from controller_apps.slicing.policy import Policy
from flowhelm.core.config import NameOrFile
from flowhelm.core.documents import Document, Seconds, from_text


def _parse_share(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a share: give one such as 0.3 or 30%") from None


Share = Annotated[float, Field(ge=0, le=1), from_text(_parse_share)]


class Settings(Document):
    policy: NameOrFile = Field(
        "default", description="Admits slices: aar, nr, sara, dsara, compact, default or a file."
    )
    window: Annotated[Seconds, Field(gt=0, le=60)] = Field(1.0, description="How long sara and dsara collect requests.")
    quotas: bool = Field(True, description="Whether the weights of sara and dsara also cap each type.")
    tariff: bool = Field(False, description="Whether a request with no price pays the paper's, and so may be outbid.")
    floor_embb: Share = Field(0.0, description="The least share of eMBB requests to admit.")
    floor_urllc: Share = Field(0.0, description="The least share of URLLC requests to admit.")
    floor_mmtc: Share = Field(0.0, description="The least share of mMTC requests to admit.")

    @model_validator(mode="after")
    def _load_policy(self) -> Self:
        _ = self.new_policy
        return self

    @cached_property
    def new_policy(self) -> Policy:
        """Made while the settings are checked, so that nothing can fail when they take effect."""
        return make_policy(self.policy, self.quotas)

    @property
    def floors(self) -> dict[str, float]:
        return {kind: getattr(self, f"floor_{kind}") for kind in TYPES}

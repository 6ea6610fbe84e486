"""The `multicast` section of the controller's config."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from flowhelm.core.config import NameOrFile
from flowhelm.core.documents import Document, Seconds, from_text
from flowhelm.core.snapshots import Snapshot
from flowhelm.learning.policies import take_snapshot

_LONGEST_RESPONSE_SECONDS = 10.0


def _check_port_name(name: str) -> str:
    switch, _, number = name.strip().rpartition(":")
    if not (switch and number.isdecimal()):
        raise ValueError(f"{name[:50]!r} is not a switch's name and a port's number, such as s1:3")
    return f"{switch}:{int(number)}"


_PortName = Annotated[str, AfterValidator(_check_port_name)]


class Settings(Document):
    solver: NameOrFile = Field("default", description="The solver that looks for cheaper trees.")
    time_limit: Annotated[Seconds, Field(gt=0, le=10)] = Field(0.05, description="The solver's time for one tree.")
    min_saving: float = Field(
        0.05,
        ge=0,
        le=1,
        description="The share of its cost that a new tree must save. With 0, the solver's tree is always taken.",
    )
    query_interval: Annotated[Seconds, Field(ge=1, le=3600)] = Field(
        125, description="How often each host port is asked for its members."
    )
    last_member_interval: Annotated[Seconds, Field(ge=0.1, le=_LONGEST_RESPONSE_SECONDS)] = Field(
        1, description="After a leave, how long other members have to answer each query."
    )
    robustness: int = Field(2, ge=1, le=7, description="How many queries a member must miss before it is dropped.")
    stream_timeout: Annotated[Seconds, Field(ge=1)] = Field(210, description="How long a silent source keeps its tree.")
    router_ports: Annotated[list[_PortName], from_text(lambda text: text.split(","))] = Field(
        default=[], description="Ports with a multicast router, such as `s1:3`. They get every stream and report."
    )
    max_joins_per_port: int = Field(
        2000, ge=1, le=100_000, description="Each host's join counts once, and once more for each source that it names."
    )
    max_streams_per_port: int = Field(2000, ge=1, le=100_000, description="Streams past it get no tree.")

    @field_validator("solver")
    @classmethod
    def _check_solver(cls, name: str) -> str:
        from controller_apps.multicast.policies import SOLVERS  # Loads numpy, which a plain launch does without.

        if isinstance(SOLVERS.find(name), type):
            SOLVERS.make(name)  # type: ignore[misc]
        return name

    @model_validator(mode="after")
    def _take_snapshot(self) -> Self:
        _ = self.solver_snapshot
        return self

    @cached_property
    def solver_snapshot(self) -> Snapshot:
        """Taken while the settings are checked, so that the worker runs what was checked and no later edit."""
        return take_snapshot(self.solver)

    @property
    def response_seconds(self) -> float:
        return min(self.query_interval / 2, _LONGEST_RESPONSE_SECONDS)

    @property
    def membership_seconds(self) -> float:
        return self.robustness * self.query_interval + self.response_seconds

    @property
    def last_member_seconds(self) -> float:
        return self.robustness * self.last_member_interval

"""The `rate_control` section of the controller's config."""

from pydantic import Field

from controller_apps.rate_control.shares import HEADROOM
from flowhelm.core.documents import Document


class Settings(Document):
    headroom: float = Field(
        HEADROOM, ge=0, le=0.5, description="The share of each link that is not handed out, so that queues drain."
    )
    max_flows_per_port: int = Field(1000, ge=1, le=10_000, description="Flows past it get no hint.")
    reports_per_second: int = Field(
        200, ge=1, le=10_000, description="From each host port. A process sends five a second for each peer."
    )

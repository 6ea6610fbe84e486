"""Learned decisions as the API shows them."""

from pydantic import BaseModel, Field

from flowhelm.learning.decisions import Decisions


class DecisionView(BaseModel):
    time: float = Field(description="Unix seconds.")
    policy: str
    subject: str
    outcome: str
    reason: str
    inputs: dict[str, float | str]


class PolicyView(BaseModel):
    policy: str
    decisions: int
    fallbacks: int = Field(description="How often it gave no usable answer, so that the classical method decided.")
    last_failure: str


class DecisionsView(BaseModel):
    app: str
    policies: list[PolicyView]
    recent: list[DecisionView]


def decisions_view(app: str, decisions: Decisions) -> DecisionsView:
    return DecisionsView(
        app=app,
        policies=[
            PolicyView(
                policy=policy,
                decisions=decisions.made[policy],
                fallbacks=decisions.fallbacks[policy],
                last_failure=decisions.last_failure.get(policy, ""),
            )
            for policy in sorted({*decisions.made, *decisions.fallbacks})
        ],
        recent=[DecisionView(**decision._asdict()) for decision in reversed(decisions.recent.copy())],
    )

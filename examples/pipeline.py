"""A typed pipeline of two agents: one plans, and the other reviews the plan.

    python examples/pipeline.py "Move the site to a new host"

It needs `bus serve`, and two bots in bus.toml:

    bots.planner.agent = "claude"
    bots.reviewer.agent = "codex"
"""

import sys

from pydantic import BaseModel, Field

from bus import Bus


class Plan(BaseModel):
    goal: str
    steps: list[str] = Field(min_length=1)


class Review(BaseModel):
    approved: bool = Field(description="Whether the plan is safe to carry out as it is")
    risks: list[str]


with Bus.open() as bus:
    plan = bus.ask("planner", f"Plan this: {sys.argv[1]}", returns=Plan, timeout="10m")
    review = bus.ask("reviewer", plan, returns=Review, timeout="10m")

for number, step in enumerate(plan.steps, 1):
    print(f"{number}. {step}")
for risk in review.risks:
    print(f"Risk: {risk}")
sys.exit(0 if review.approved else 1)

"""Say what runs used. A run whose program reported no dollars is never shown as free."""

from collections.abc import Mapping
from typing import Any

from bus.base.text import pluralize

NOT_REPORTED = "not reported"


def dollars(amount: float) -> str:
    if amount < 0.0001:
        return "<$0.0001"
    return f"${amount:,.2f}" if amount >= 0.01 else f"${amount:.4f}"


def used(tokens: int, cost_usd: float | None) -> str:
    """Describe tokens and dollars, of which either may be missing."""
    if not tokens:
        return dollars(cost_usd) if cost_usd else ""
    price = dollars(cost_usd) if cost_usd else f"dollars {NOT_REPORTED}"
    return f"{pluralize(tokens, 'token')}, {price}"


def summary(spent: Mapping[str, Any]) -> str:
    """Describe a `Spent` in a phrase, which is empty if it counts no run."""
    if not spent["runs"]:
        return ""
    figures = used(spent["tokens"], spent["cost_usd"]) or f"usage {NOT_REPORTED}"
    return f"{figures} (no price for {rest})" if (rest := _left_out(spent)) else figures


def tokens(spent: Mapping[str, Any]) -> str:
    return f"{spent['tokens']:,}" if spent["tokens"] else NOT_REPORTED if spent["runs"] else ""


def price(spent: Mapping[str, Any]) -> str:
    if spent["cost_usd"] is None:
        return NOT_REPORTED if spent["runs"] else ""
    return dollars(spent["cost_usd"])


def unpriced(spent: Mapping[str, Any]) -> str:
    """Say what a price leaves out, if anything, to follow it."""
    return f"+ {rest} with no price" if (rest := _left_out(spent)) else ""


def _left_out(spent: Mapping[str, Any]) -> str:
    if spent["cost_usd"] is None or not spent["unpriced_runs"]:
        return ""
    count = spent["unpriced_tokens"]
    return pluralize(count, "token") if count else pluralize(spent["unpriced_runs"], "run")

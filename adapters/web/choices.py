"""The button for each choice of a decision: what it says, and what it does with typed words."""

from typing import NamedTuple

from adapters.web import viewer
from bus.base.permissions import LABELS, Answer
from bus.board.questions import CANCEL
from bus.core.decisions import Decision
from bus.staged import gates

_INSTRUCTING = {gates.SEND_BACK, *(gate.button for gate in gates.BY_ROLE.values())}


class Choice(NamedTuple):
    answer: str
    label: str
    takes_words: bool = True  # as its feedback. If not, they stay in the reply box.
    warning: str | None = None  # to confirm first


def of(decision: Decision) -> list[Choice]:
    answers = decision.choices
    if decision.kind == "permission" and viewer.current().teammate:  # it writes bus.toml
        answers = [answer for answer in answers if answer != Answer.ALWAYS]
    return [_choice(decision, answer) for answer in answers]


def _choice(decision: Decision, answer: str) -> Choice:
    match decision.kind, answer:
        case "permission", _:
            return Choice(answer, LABELS[answer], takes_words=answer == Answer.DENY)
        case "review", _ if answer == CANCEL:
            warning = f"End this review? {decision.asker} is told that its plan is not approved."
            return Choice(answer, "Cancel the review", warning=warning)
        case "gate", gates.SEND_BACK:
            stage = gates.sent_back_from(decision.choices[0]).starts
            return Choice(answer, f"Send back to {stage}")
        case "gate", gates.MERGE:
            return Choice(answer, answer, takes_words=False, warning=decision.text)
        case "gate", _:
            return Choice(answer, answer, takes_words=answer in _INSTRUCTING)
    return Choice(answer, answer)

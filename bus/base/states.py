"""The enums that the whole bus shares."""

from enum import StrEnum, auto


class Status(StrEnum):
    """A message's status. Once it leaves `pending`, it never changes."""

    PENDING = auto()
    DONE = auto()
    FAILED = auto()
    CANCELLED = auto()
    ABANDONED = auto()


class State(StrEnum):
    """A task's execution state."""

    IDLE = auto()
    QUEUED = auto()
    RUNNING = auto()
    WAITING = auto()
    FAILED = auto()
    CANCELLED = auto()
    DONE = auto()


class Hold(StrEnum):
    """What a waiting task waits for."""

    TIME = auto()
    AFTER = auto()
    PERSON = auto()
    GATE = auto()
    CHAT = auto()
    ANSWERS = auto()  # to the messages that its agent sent
    MERGE = auto()  # the merge queue is using its worktree


class Kind(StrEnum):
    """Why a task exists."""

    REQUEST = auto()  # only to carry a message
    CARD = auto()  # someone added it
    THREAD = auto()  # it mirrors an external thread


class Role(StrEnum):
    """What a column means to automation. A column that a person added has no role."""

    TODO = auto()
    REFINE = auto()
    SCOPED = auto()
    APPROVED = auto()
    DOING = auto()
    REVIEW = auto()
    DONE = auto()


class Stage(StrEnum):
    """The kinds of run on a staged board."""

    REFINE = auto()
    SPLIT = auto()
    DEVELOP = auto()
    VALIDATE = auto()


class Outcome(StrEnum):
    """How a run ended."""

    ANSWERED = auto()
    FAILED = auto()
    TIMEOUT = auto()
    UNVERIFIED = auto()  # it claimed success, and `verify` disagreed
    UNUSABLE = auto()  # failed in a way that a retry would not fix
    INTERRUPTED = auto()
    SESSION_LOST = auto()
    CONTEXT_FULL = auto()  # the model could not take in the session or the prompt
    RATE_LIMITED = auto()
    LOGGED_OUT = auto()
    CANCELLED = auto()
    RELEASED = auto()  # put back in the queue, through no fault of its own
    DELEGATED = auto()  # the turn ended with answers outstanding, so another will follow


class WorkState(StrEnum):
    """What has become of the work in a task's worktree."""

    EMPTY = auto()  # it has changed nothing
    UNMERGED = auto()
    MERGED = auto()
    KEPT = auto()  # unmerged, and a person has chosen to leave it so
    DISCARDED = auto()


class MergeState(StrEnum):
    """How far the merge of a task's work has come."""

    QUEUED = auto()
    MERGING = auto()
    WAITING = auto()  # someone's uncommitted work is in the way
    SENT_BACK = auto()  # its bot is resolving a conflict, or a failure of `verify`
    NEEDS_PERSON = auto()
    MERGED = auto()
    CANCELLED = auto()
    DISCARDING = auto()  # the queue deletes its worktree instead


class EventKind(StrEnum):
    """What an event records."""

    CREATED = auto()
    SENT = auto()
    STARTED = auto()
    JOINED = auto()
    HEARTBEAT = auto()
    REQUEUED = auto()
    DELEGATED = auto()
    STOPPED = auto()
    ANSWERED = auto()
    FAILED = auto()
    CANCELLED = auto()
    ABANDONED = auto()
    IDLE = auto()
    ARCHIVED = auto()
    DELETED = auto()
    BLOCKED = auto()
    GATED = auto()
    DECIDED = auto()
    WITHDRAWN = auto()
    MOVED = auto()
    NOTED = auto()
    CHANGED = auto()
    REMOVED = auto()
    COLUMNS = auto()
    PAUSED = auto()
    RESUMED = auto()
    REFUSED = auto()
    DELIVERY = auto()  # one has begun to fail, or that has changed
    ALERT = auto()
    HEALTH = auto()  # a problem has begun or ended


class Topic(StrEnum):
    """What a listener is woken for."""

    WORK = auto()
    ANSWER = auto()
    DELIVERY = auto()
    EVENT = auto()
    MERGE = auto()


_ANSWER_TOPICS = [f"{Topic.ANSWER}{number:02x}" for number in range(256)]


def answer_topic(message_id: int) -> str:
    """Return the topic for a message's answer. There are 256, so an answer wakes few waiters."""
    return _ANSWER_TOPICS[message_id % len(_ANSWER_TOPICS)]


class Progress(StrEnum):
    """A delivery's status."""

    PENDING = auto()
    DONE = auto()
    DEAD = auto()

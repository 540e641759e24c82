"""Parses and edits one task file. Edits are made in place, so unknown content is preserved."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from adapters.markdown.front_matter import FrontMatter
from bus.base import markdown
from bus.base.states import Role
from bus.errors import Invalid, suggest
from bus.integrations.task_files import CardFields
from bus.staged import gates

STATES = {
    Role.TODO: "backlog",
    Role.REFINE: "refine",
    Role.SCOPED: "scoped",
    Role.APPROVED: "approved",
    Role.DOING: "in-progress",
    Role.REVIEW: "validation",
    Role.DONE: "done",
}
TEXTS = ("request", "refined", "scope")
SECTIONS = (*TEXTS, "log")
BOM = "\ufeff"

_ROLES = {word: role for role, state in STATES.items() for word in (state, role.value)}
_ROLES["needs-review"] = Role.REVIEW
# Kanban Pilot leaves a card where it was until a person applies its run's result.
_PENDING = {
    (Role.REFINE, "refineToScoped"): Role.SCOPED,
    (Role.DOING, "developToValidation"): Role.REVIEW,
    (Role.REVIEW, "validateFailedToInProgress"): Role.DOING,
}
_DELIMITER = re.compile(r"^---[ \t]*(?:\n|\Z)", re.MULTILINE)
_HEADING = re.compile(r"##(?!#)(.*)")
# A line that looks like a heading or merge conflict is escaped with a space. Markdown ignores it.
_SPECIAL = r"(?= *(?:##(?!#)|<{7} ))"


@dataclass(slots=True)
class Section:
    name: str | None  # None for a section that the user added
    heading: str
    body: str


class TaskFile:
    def __init__(self, text: str) -> None:
        """Parse the text. Raise `Invalid` unless it is a whole task file."""
        ending = re.search(r"\r\n?|\n", text)
        self._newline = ending[0] if ending else "\n"
        self._bom = BOM if text.startswith(BOM) else ""
        text = _unix_newlines(text.removeprefix(BOM))
        delimiters = _DELIMITER.finditer(text)
        opening, closing = next(delimiters, None), next(delimiters, None)
        if not text.strip():
            raise Invalid("it is empty")
        if "\0" in text:
            raise Invalid("it has NUL bytes, so it is half saved or not UTF-8 text")
        if "\n<<<<<<< " in f"\n{text}":
            raise Invalid("it has a merge conflict that is not resolved")
        if not opening or not closing or text[: opening.start()].strip():
            raise Invalid("it does not begin with front matter between two `---` lines")
        self._opening, self._closing = text[: opening.end()], closing[0]
        self.front_matter = FrontMatter(text[opening.end() : closing.start()])
        self._sections = _split(text[closing.end() :])
        self.sheet  # noqa: B018 (reading it validates the rest)

    @classmethod
    def blank(cls, id: str, created_at: float) -> "TaskFile":
        keys = f"id: {id}\ntitle: {id}\ntype: feature\nstate: backlog\ncreated: {utc(created_at)}"
        return cls(f"---\n{keys}\n---\n" + "".join(f"\n## {name.title()}\n" for name in SECTIONS))

    def __str__(self) -> str:
        parts = [self._bom, self._opening, str(self.front_matter), self._closing]
        parts += (section.heading + section.body for section in self._sections)
        return "".join(parts).replace("\n", self._newline)

    @property
    def sheet(self) -> CardFields:
        if not self["title"].strip():
            raise Invalid("it has no `title:`")
        return CardFields(self["title"], self._role(), *map(self.text, TEXTS))

    @property
    def created_at(self) -> float | None:
        return self.time("created")

    def time(self, key: str) -> float | None:
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(self[key].upper())
            return time.replace(tzinfo=time.tzinfo or UTC).astimezone().timestamp()
        return None

    @property
    def scope_hash(self) -> str:
        return _hash(self._body("scope"))

    @property
    def proves_approval(self) -> bool:
        """Whether it is past Scoped and its scope matches `scope_hash`, ignoring ticked boxes."""
        scope = self._body("scope")
        spaceless = "\n".join(line.rstrip() for line in scope.split("\n"))
        forms = scope, spaceless, gates.unticked(scope), gates.unticked(spaceless)
        return self.is_past_scoped and self["scope_hash"].lower() in map(_hash, forms)

    @property
    def is_past_scoped(self) -> bool:
        return self._role() in (*gates.NEEDS_APPROVAL, Role.DONE)

    def __getitem__(self, key: str) -> str:
        return self.front_matter[key]

    def __setitem__(self, key: str, value: str) -> None:
        self.front_matter[key] = value

    def has(self, name: str) -> bool:
        return any(section.name == name for section in self._sections)

    def text(self, name: str) -> str:
        """Return a section's text. With no `## Request`, the request is what precedes a heading."""
        is_implicit = name == "request" and not self.has(name)
        body = self._sections[0].body if is_implicit else self._body(name)
        return _trimmed(re.sub(f"(?m)^ {_SPECIAL}", "", body))

    def set_text(self, name: str, text: str) -> None:
        section = self._section(name)
        section.body = _body(text) + self._gap_after(section)

    def add_section(self, title: str, text: str) -> None:
        """Add a section before the log. It is the user's, and is never rewritten."""
        self._insert(Section(None, f"## {title}\n", _body(text)), before=("log",))

    def log(self, line: str, details: str = "") -> None:
        """Add a line to the log, once. `details` are quoted, so they never read as log lines."""
        section = self._section("log")
        lines = section.body.rstrip()
        if line not in lines:
            gap = self._gap_after(section)
            quoted = (f"  > {part}".rstrip() for part in details.replace("\0", "").splitlines())
            section.body = "\n".join([*filter(None, [lines]), f"- {line}", *quoted]) + f"\n{gap}"

    def _role(self) -> Role:
        state = re.sub(r"[\s_-]+", "-", self["state"].strip().lower()) or "backlog"
        if state not in _ROLES:
            hint = suggest(state, STATES.values())
            raise Invalid(f"there is no state {state[:40]!r}. {hint}"[:-1])
        for (role, gate), next_role in _PENDING.items():
            if role is _ROLES[state] and f'"{gate}' in self["pending_outcome"]:
                return next_role
        return _ROLES[state]

    def _body(self, name: str) -> str:
        return next((section.body for section in self._sections if section.name == name), "")

    def _section(self, name: str) -> Section:
        """Return a section to write in, adding it if it is missing."""
        if not self.has(name):
            later = SECTIONS[SECTIONS.index(name) + 1 :]
            self._insert(Section(name, f"## {name.title()}\n", ""), before=later)
        section = next(section for section in self._sections if section.name == name)
        section.heading = section.heading.removesuffix("\n") + "\n"
        return section

    def _insert(self, section: Section, before: tuple[str, ...]) -> None:
        names = [other.name for other in self._sections]
        at = next((at for at, name in enumerate(names) if name in before), len(names))
        previous = self._sections[at - 1]
        previous.body += "\n" * (2 - (previous.heading + previous.body)[-2:].count("\n"))
        self._closing = self._closing.removesuffix("\n") + "\n"
        self._sections.insert(at, section)
        section.body += self._gap_after(section)

    def _gap_after(self, section: Section) -> str:
        return "" if section is self._sections[-1] else "\n"


def tidy(text: str) -> str:
    """Return a card's text as it would be read back from its file."""
    text = _trimmed(_unix_newlines(text).replace("\0", ""))
    fence = markdown.open_fence(text)
    return f"{text}\n{fence}" if fence else text  # or it would swallow the sections that follow


def utc(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _split(text: str) -> list[Section]:
    """Split the body into sections. Our own headings count even inside an unclosed code block."""
    found: list[Section] = []
    parts = markdown.split(text, _HEADING, lambda title: bool(_section_name(title)))
    for title, heading, body in parts:
        name = _section_name(title)
        if name in TEXTS and any(name == other.name for other in found):
            raise Invalid(f"it has more than one `## {name.title()}`")
        found.append(Section(name, heading, body))
    return found


def _section_name(title: str) -> str | None:
    """Return the name in `SECTIONS` that a heading's title stands for, if any."""
    name = title.strip().strip(" #*:").lower()
    return name if name in SECTIONS else None


def _body(text: str) -> str:
    return text and re.sub(f"(?m)^{_SPECIAL}", " ", tidy(text)) + "\n"


def _trimmed(text: str) -> str:
    """Strip surrounding blank lines, keeping the first line's indent."""
    return text[text.rfind("\n", 0, len(text) - len(text.lstrip())) + 1 :].rstrip()


def _unix_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _hash(scope: str) -> str:
    return hashlib.sha256(scope.strip().encode()).hexdigest()[:7]

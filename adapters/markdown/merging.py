"""Three-way merge of a card and its file, field by field, against their last synced state."""

from dataclasses import dataclass
from zlib import crc32

from adapters.markdown.task_file import STATES, TEXTS, TaskFile, tidy, utc
from bus.base.states import Outcome, Role, Stage
from bus.board import move_requests
from bus.core import card_texts, events
from bus.errors import Invalid
from bus.integrations import task_files
from bus.integrations.task_files import CardFields, CardSnapshot
from bus.store.models import TASK, RunRow
from bus.store.transaction import Tx

_BASE_36 = "0123456789abcdefghijklmnopqrstuvwxyz"


@dataclass(frozen=True, slots=True)
class Link:
    """A card and its file as last synced. It is stored, so its field names are a format."""

    name: str
    text: str | None = None  # None if they have never been synced
    sheet: CardFields | None = None
    status: str = "idle"
    logged: int = 0  # the last run whose receipt was written
    gone: bool = False  # the file was deleted, and the card is off the board


def link_for_new_file(name: str, card: CardSnapshot, parent: Link | None) -> Link:
    """Return a link, with a blank file's text, for a card that has never had a file."""
    file = TaskFile.blank(name.removesuffix(".md"), card.created_at)
    file["origin_task"] = parent.name[:-3] if parent else ""
    return Link(name, str(file))


def adopt(
    tx: Tx, board_id: int, name: str, file: TaskFile, saved_at: float, first_sync: bool
) -> tuple[int, Link]:
    """Create a card for a new file. Work does not start on a first sync, or for a proposal."""
    id = task_files.add_from_file(
        tx,
        board_id,
        file.sheet,
        saved_at,
        created_at=file.created_at,
        approved=file.proves_approval,
        auto=not first_sync and not file["origin_task"],
    )
    role = move_requests.column_for(tx, board_id, file.sheet.role).role
    sheet = task_files.snapshot(tx, id).sheet._replace(role=Role(role) if role else None)
    return id, Link(name, str(file), sheet)


def require_whole(file: TaskFile, earlier: str | None) -> None:
    """Raise `Invalid` if the file looks truncated, so that a partial save is not an edit."""
    if not earlier or earlier == str(file) or not is_same_task(file, earlier):
        return
    before = TaskFile(earlier)
    for name in TEXTS:
        was, now = before.text(name), file.text(name)
        if was and before.has(name) and not file.has(name) and not file.has("log"):
            raise Invalid(
                f"it breaks off before `## {name.title()}`; to empty that, keep the heading"
            )
        if before.has("log") and not file.has("log") and was != now and was.startswith(now):
            raise Invalid(f"it breaks off in `## {name.title()}`")


def is_same_task(file: TaskFile, earlier: str | None) -> bool:
    """Whether both are one task. File names are reused, after a deletion or on another branch."""
    if not earlier or earlier == str(file):
        return True
    before = TaskFile(earlier)
    times = {file.created_at, before.created_at} - {None}
    return len(times) < 2 or file["title"] == before["title"]


def merge(tx: Tx, id: int, link: Link, file: TaskFile, saved_at: float) -> Link:
    """Apply the file's edits to the card, and the card's changes to `file`. Return the new link."""
    as_saved, card = str(file), task_files.snapshot(tx, id)
    misread = _title_was_misread(file, card)
    is_current = _hash_is_current(file, card) and file["unmerged"] == card.unmerged
    if link == _linked(link.name, as_saved, card) and is_current and not misread:
        return link
    ours, theirs = card.sheet, file.sheet
    base = TaskFile(link.text) if link.text else None
    edited = _differences(theirs, base.sheet if base else None)
    if misread:
        edited.add("title")
    changed = _differences(ours, link.sheet)
    edits = {field: getattr(theirs, field) for field in edited - changed}
    task_files.apply_edits(tx, id, edits, saved_at, _base_time(file, base))
    move_requests.withdraw_if_moot(tx, id)
    for field in sorted(edited & changed & _differences(theirs, _normalized(ours))):
        _keep_both(tx, id, link, file, field)

    card = task_files.snapshot(tx, id)
    for field in changed & _differences(theirs, _normalized(card.sheet)) - {"role"}:
        if field == "title":
            file["title"] = card.sheet.title
        else:
            file.set_text(field, getattr(card.sheet, field))
    for run in card.receipts:
        if run.id > link.logged:
            whole = task_files.findings(tx, run).strip()
            file.log(_receipt(run, _id(file, link)), "" if whole == run.receipt else whole)
    if "role" in edited | _differences(card.sheet, link.sheet):
        _write_state(tx, card, link, file)
    if card.status != link.status or not link.sheet:
        file["status"] = card.status
    if file["unmerged"] != card.unmerged:
        file["unmerged"] = card.unmerged
    if not _hash_is_current(file, card):
        file["scope_hash"] = file.scope_hash if card.approved else ""
    if str(file) != as_saved:
        file["updated"] = utc(tx.now)
    return _linked(link.name, str(file), card)


def _linked(name: str, text: str, card: CardSnapshot) -> Link:
    logged = max((run.id for run in card.receipts), default=0)
    return Link(name=name, text=text, sheet=card.sheet, status=card.status, logged=logged)


def _base_time(file: TaskFile, base: TaskFile | None) -> float | None:
    """Return `updated` if the edit began from an older version, as git or an editor may restore."""
    return None if not base or file["updated"] == base["updated"] else file.time("updated") or 0


def _title_was_misread(file: TaskFile, card: CardSnapshot) -> bool:
    """Whether the card's title is only the first line, such as `>-`, as older versions read it."""
    first = file.front_matter.first_line("title")
    return card.sheet.title == first != file["title"] and first.startswith((">", "|", '"', "'"))


def _hash_is_current(file: TaskFile, card: CardSnapshot) -> bool:
    """Whether `scope_hash` agrees with the card. Past Scoped, other readers take it as approval."""
    return card.approved in (None, file.proves_approval) or not file.is_past_scoped


def _differences(sheet: CardFields, other: CardFields | None) -> set[str]:
    names = enumerate(CardFields._fields)
    return {name for at, name in names if not other or sheet[at] != other[at]}


def _normalized(sheet: CardFields) -> CardFields:
    return CardFields(sheet.title, sheet.role, *(tidy(getattr(sheet, name)) for name in TEXTS))


def _keep_both(tx: Tx, id: int, link: Link, file: TaskFile, field: str) -> None:
    """Record a conflict. The board's version wins, as work may have begun on it."""
    if field == "role":
        move_requests.ask(tx, id, file.sheet.role, "The card was moved on the board meanwhile")
        return
    heading = f"Conflict: {field.title()}, as this file had it at {utc(tx.now)}"
    file.add_section(heading, lost := getattr(file.sheet, field))
    card_texts.save_version(tx, tx.require(TASK, id), field, lost, clashed=True)
    text = f"The {field} changed both on the board and in {link.name}, which now has both versions."
    events.alert(tx, f"conflict {id} {field} {crc32(lost.encode())}", text, id)


def _write_state(tx: Tx, card: CardSnapshot, link: Link, file: TaskFile) -> None:
    was, role = file.sheet.role, card.sheet.role
    if was and role and role != was:
        file["state"], file["pending_outcome"], file["run"] = STATES[role], "", ""
        file.log(
            f"audit:state-change at:{utc(tx.now)} task:{_id(file, link)} "
            f'from:{STATES[was]} to:{STATES[role]} action:move note:"As the board has it."'
        )


def _receipt(run: RunRow, task: str) -> str:
    result = "ok" if run.outcome == Outcome.ANSWERED and run.verdict != "fail" else "failed"
    if result == "ok" and run.stage == Stage.VALIDATE and not run.verdict:
        result = "blocked"
    name = "".join(_BASE_36[run.id // 36**place % 36] for place in reversed(range(6)))
    note = (run.receipt or run.outcome or "").replace('"', "'")
    return f'run:r{name} task:{task} stage:{run.stage} result:{result} note:"{note}"'


def _id(file: TaskFile, link: Link) -> str:
    return file["id"] or link.name[:-3]

"""Syncs a board's folder: matches files to cards, and merges the pairs in which either changed."""

import re
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from adapters.markdown import disk, merging, pictures
from adapters.markdown.disk import FileChanged, Stamp
from adapters.markdown.merging import Link
from adapters.markdown.task_file import TaskFile
from bus.base.times import countdown
from bus.core import boards, card_files
from bus.core.caller import Caller
from bus.errors import Invalid
from bus.integrations import task_files
from bus.store import kv
from bus.store.engine import Store
from bus.store.transaction import Tx

MISSING_FILE_GRACE = 0.15  # seconds for an editor to put back a file that it has moved aside
MAX_TRANSACTION_TIME = 0.05  # seconds for which other writers may be kept waiting

Step = tuple[str, Callable[[Tx], None]]  # a file's name, and what to do for it


class SavedFile(NamedTuple):
    name: str
    stamp: Stamp
    file: TaskFile


class Folder:
    """One board's task files. After an exception its cache may be wrong, so make a new one."""

    def __init__(self, store: Store, board: str) -> None:
        settings = store.settings.boards[board]
        self.project = store.home.path / str(settings.path)
        self.path = self.project / str(settings.tasks_folder)
        self.problems: dict[str, str] = {}  # by file name
        self.missing = False
        self._shared_problems: dict[int, str] | None = None  # by card, as last recorded
        self._caller = Caller(store, task_files.EDITOR, admitted=True)
        self._board_id: int = Caller(store)(boards.ensure, board).id
        self._stored = kv.Bucket(f"task files {self._board_id} {settings.tasks_folder}", Link)
        self._links = {int(id): link for id, link in self._caller(self._stored.all).items()}
        self._stamps: dict[str, Stamp] = {}  # of the files that are in sync
        self._pictures: dict[str, list[str]] = {}  # by file name, the ids to give to its card
        self._changed_cards: set[int] = set()
        self._cursor: int | None = None
        self._first_sync = True
        self._refilling = False  # the folder was gone and has been made again, empty
        self._last_number = 0

    @property
    def count(self) -> int:
        return sum(not link.gone for link in self._links.values())

    def poll_changes(self) -> bool:
        """Note the cards that changed since the last call, and return whether there are any."""
        touched, self._cursor = self._caller(task_files.changed, self._board_id, self._cursor)
        self._changed_cards |= touched
        return bool(touched)

    def sync(self) -> None:
        self.poll_changes()
        was_missing, self.missing, self.problems = self.missing, False, {}
        try:
            stamps = self._scan()
        except FileNotFoundError:
            # The folder may exist on another branch, so its absence removes no card.
            self.missing = bool(self.count) or not self.project.is_dir()
            self._first_sync, stamps = True, {}
        self._refilling = was_missing and not stamps
        steps = deque(() if self.missing else self._plan(stamps))
        if not self.missing:
            steps += self._plan_pictures(stamps, {name for name, _ in steps})
        while steps:
            self._caller(self._run_steps, steps)
        self._first_sync = not self.path.is_dir()
        self._share_problems()

    def _share_problems(self) -> None:
        problems = {
            id: f"{link.name}: {self.problems[link.name]}"
            for id, link in self._links.items()
            if link.name in self.problems and not link.gone
        }
        if problems != self._shared_problems:
            self._caller(task_files.set_problems, self._board_id, problems)
            self._shared_problems = problems

    def _scan(self) -> dict[str, Stamp]:
        stamps = disk.scan(self.path)
        if any(not link.gone and link.name not in stamps for link in self._links.values()):
            time.sleep(MISSING_FILE_GRACE)
            stamps = disk.scan(self.path)
        return stamps

    def _plan(self, stamps: dict[str, Stamp]) -> Iterator[Step]:
        links = self._links
        self._last_number = max(map(_number, [*stamps, *(one.name for one in links.values()), ""]))
        owners = {link.name: id for id, link in links.items() if not link.gone}
        fileless = {id for id, link in links.items() if link.gone or link.name not in stamps}
        fileless |= self._changed_cards - links.keys()
        unmatched = []
        for name, stamp in stamps.items():
            id = owners.get(name)
            due = stamp != self._stamps.get(name) or id in self._changed_cards
            if not due or not (saved := self._read(name, stamp, links.get(id or 0))):
                continue
            if id and merging.is_same_task(saved.file, links[id].text):
                yield name, partial(self._sync_file, id=id, saved=saved)
            else:
                unmatched.append(saved)
                fileless |= {id} if id else set()
        matches = self._caller(self._find_cards, unmatched, fileless) if unmatched else {}
        # Each new card goes on top, so the first is added last.
        for saved in sorted(unmatched, key=_order, reverse=True):
            yield saved.name, partial(self._sync_file, id=matches.get(saved.name), saved=saved)
        for id in sorted(fileless - {*matches.values()}):
            if id in self._changed_cards or not links[id].gone:
                name = links[id].name if id in links else "a new file"
                yield name, partial(self._sync_fileless_card, id=id)

    def _plan_pictures(self, stamps: dict[str, Stamp], planned: set[str]) -> list[Step]:
        """Store new pictures first, so that a new card has them before its first stage starts."""
        owners = {link.name: id for id, link in self._links.items() if not link.gone}
        cards = {name: owners.get(name) for name in stamps.keys() & (planned | owners.keys())}
        self._pictures = dict(
            pictures.changes(self._caller, self.path, self._board_id, cards, self._record_problem)
        )
        return [
            (name, partial(self._give_pictures, id=owners[name], name=name))
            for name in self._pictures.keys() - planned
        ]

    def _give_pictures(self, tx: Tx, id: int, name: str) -> None:
        if name in self._pictures:
            card_files.replace(tx, id, self._pictures.pop(name))

    def _read(self, name: str, stamp: Stamp, link: Link | None) -> SavedFile | None:
        limit = self._caller.store.settings.limits.max_message_bytes
        try:
            file = disk.read(self.path / name, stamp, limit, known=bool(link))
            if file and link:
                merging.require_whole(file, link.text)
        except (Invalid, OSError) as error:
            self._record_problem(name, error)
            return None
        return SavedFile(name, stamp, file) if file else None

    def _find_cards(self, tx: Tx, unmatched: list[SavedFile], fileless: set[int]) -> dict[str, int]:
        """Find the cards of files that were renamed, restored, or written just before a crash."""
        candidates: dict[object, list[int]] = defaultdict(list)
        for id in sorted(fileless, reverse=True):
            if link := self._links.get(id):
                candidates[TaskFile(link.text or "")["id"] or link.name].append(id)
            else:
                card = task_files.snapshot(tx, id)
                candidates[card.sheet.title, int(card.created_at)].append(id)
        matches = {}
        for name, _, file in unmatched:
            for ids in (candidates[file["id"] or name], candidates[file["title"], file.created_at]):
                fits = (id for id in ids if merging.is_same_task(file, self._link(id, name).text))
                if name not in matches and (found := next(fits, None)):
                    ids.remove(found)
                    matches[name] = found
        return matches

    def _run_steps(self, tx: Tx, steps: deque[Step]) -> None:
        left = countdown(MAX_TRANSACTION_TIME)
        while steps and left() > 0:
            name, step = steps.popleft()
            self._stamps.pop(name, None)
            try:
                step(tx)
            except FileChanged:
                continue  # that save triggers another sync
            except OSError as error:
                self._record_problem(name, error)
        task_files.report_losses(tx)

    def _sync_file(self, tx: Tx, id: int | None, saved: SavedFile) -> None:
        """Merge a file with its card. With no `id`, create the card."""
        name, stamp, file = saved
        text, saved_at = str(file), stamp.saved_at
        if not id:
            id, link = merging.adopt(tx, self._board_id, name, file, saved_at, self._first_sync)
            self._save_link(tx, id, link)
        link = self._link(id, name)
        if task_files.snapshot(tx, id).removed:
            if text == link.text and not link.gone and link.name == name:
                disk.delete(self.path / name, stamp)
                self._save_link(tx, id, replace(link, gone=True))
                return
            task_files.restore(tx, id)
        self._give_pictures(tx, id, name)
        link = merging.merge(tx, id, replace(link, name=name), file, saved_at)
        if link.text != text:
            disk.write(self.path / name, str(file), stamp)
        else:
            self._stamps[name] = stamp
        self._save_link(tx, id, link)

    def _sync_fileless_card(self, tx: Tx, id: int) -> None:
        """Write the card's file, or remove the card if its file was deleted and it is unchanged."""
        card, link = task_files.snapshot(tx, id), self._links.get(id)
        deleted = link and not (link.gone or self._refilling) and card.sheet == link.sheet
        if link and (card.removed or deleted):
            task_files.remove_card(tx, id)
            self._save_link(tx, id, replace(link, gone=True))
            return
        if card.removed:
            self._changed_cards.discard(id)
            return
        if not link:
            parent = self._links.get(card.parent_id or 0)
            link = merging.link_for_new_file(self._next_name(), card, parent)
        file = TaskFile(link.text or "")
        if (self.path / link.name).exists():
            link = replace(link, name=self._next_name())
            file["id"] = link.name.removesuffix(".md")
        link = merging.merge(tx, id, link, file, tx.now)
        if self._first_sync:
            self.path.mkdir(parents=True, exist_ok=True)
        disk.write(self.path / link.name, str(file), None)
        self._save_link(tx, id, link)

    def _link(self, id: int, name: str) -> Link:
        return self._links.get(id) or Link(name)

    def _next_name(self) -> str:
        self._last_number += 1
        return f"TASK-{self._last_number:03}.md"

    def _save_link(self, tx: Tx, id: int, link: Link) -> None:
        if link != self._links.get(id):
            self._stored.put(tx, id, link, task_id=id)
            self._links[id] = link
        self._changed_cards.discard(id)

    def _record_problem(self, name: str, error: Exception) -> None:
        self._stamps.pop(name, None)
        self.problems[name] = getattr(error, "strerror", None) or str(error)


def _number(name: str) -> int:
    match = re.match(r"(?i)TASK-([0-9]{1,9})", name)
    return int(match[1]) if match else 0


def _order(saved: SavedFile) -> tuple[float, int, str]:
    position = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", saved.file["position"])
    return float(position[0] if position else "inf"), _number(saved.name), saved.name

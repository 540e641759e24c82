"""Moves the old kanban-context plugin out of Hermes's way, and restores it on removal."""

import json
import os
import re
from itertools import count
from pathlib import Path

from adapters.hermes.profiles import Profile
from adapters.journal import Journal

OLD_NAMES = ("kanban-context", "kanban_context")
_MANIFEST_NAME = re.compile(rb"""^\W*name: *["']?kanban[-_]context["']?\s*(#.*)?$""", re.MULTILINE)


class Backup:
    """A folder that Hermes does not search, with a record of where each entry came from."""

    def __init__(self, hermes_root: Path, journal: Journal) -> None:
        self._journal = journal
        self._folder = hermes_root / "replaced-plugins"
        self._file = self._folder / "crossbus.json"
        record = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._origins: dict[str, str] = record.get("origins", {})
        self._enabled: dict[str, list[str]] = record.get("enabled", {})

    def move_old_plugins(self, plugins: Path, label: str) -> list[str]:
        return [self.move(folder, label) for folder in sorted(plugins.glob("*")) if _is_old(folder)]

    def move(self, path: Path, label: str) -> str:
        places = (self._folder / f"{label}-{number}-{path.name}" for number in count(1))
        place = next(place for place in places if not os.path.lexists(place))
        self._origins[place.name] = str(path)
        self._save()
        self._journal.move(path, place)
        return f"Moved {path} to {place}."

    def record_enabled(self, profile: Profile) -> None:
        if names := [name for name in OLD_NAMES if name in profile.enabled_plugins()]:
            self._enabled[profile.name] = names
            self._save()

    def was_enabled(self, profile: Profile) -> list[str]:
        return self._enabled.get(profile.name, [])

    def restore(self) -> list[str]:
        lines = []
        for name, origin in reversed(self._origins.items()):  # the latest from a path wins
            free = Path(origin).parent.is_dir() and not os.path.lexists(origin)
            if free and os.path.lexists(self._folder / name):
                self._journal.move(self._folder / name, Path(origin))
                lines.append(f"Put {origin} back.")
        self._journal.remove(self._file)
        self._journal.remove_if_empty(self._folder)
        return lines

    def _save(self) -> None:
        record = {"origins": self._origins, "enabled": self._enabled}
        self._journal.write(self._file, json.dumps(record))


def _is_old(folder: Path) -> bool:
    manifest = folder / "plugin.yaml"
    return folder.name in OLD_NAMES or (
        manifest.is_file() and bool(_MANIFEST_NAME.search(manifest.read_bytes()))
    )

"""Edits an agent program's settings files. Every edit is worked out before any is written."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from adapters.journal import Journal
from bus.base import jsonc
from bus.errors import ConfigError

BOM = "\ufeff"


class Changes:
    def __init__(self) -> None:
        self._texts: dict[Path, str] = {}

    def json(self, file: Path) -> AbstractContextManager[Any]:
        return self.editing(file, jsonc.loads, jsonc.update)

    def replace(self, file: Path, text: str) -> None:
        """Replace the whole of a file that only we write. With no text, remove it."""
        if text != read(file):
            self._texts[file] = text

    def adds(self, words: str) -> bool:
        return any(words in text and words not in read(file) for file, text in self._texts.items())

    def apply(self, journal: Journal) -> list[Path]:
        """Write the edits, and return the files that changed."""
        for file, text in self._texts.items():
            if text:
                journal.write(file, text)
            else:
                journal.remove(file)
                if file.parent.name == "crossbus":
                    journal.remove_if_empty(file.parent)
        return list(self._texts)

    @contextmanager
    def editing(
        self, file: Path, load: Callable[[str], Any], dump: Callable[[str, Any], str]
    ) -> Iterator[Any]:
        """Yield a file's settings to edit in place. `dump` takes the old text and new settings."""
        saved = read(file)
        text = saved.removeprefix(BOM).replace("\r\n", "\n")
        try:
            settings = load(text)
            if not isinstance(settings, dict):
                raise ValueError("it should be an object, in braces")
            yield settings
            if settings == load(text):
                return
            edited = dump(text, settings)
            if load(edited) != settings:
                raise ValueError("it is laid out in a way that cannot be edited safely")
        except (ValueError, RecursionError) as error:
            raise ConfigError(f"Nothing was changed, because of {file}: {error}.") from None
        if edited.strip() in ("", "{}") and not file.is_symlink():
            self._texts[file] = ""
        else:
            line_end = "\r\n" if "\r\n" in saved else "\n"
            bom = BOM if saved.startswith(BOM) else ""
            self._texts[file] = bom + (edited or "\n").replace("\n", line_end)


@contextmanager
def nested(settings: Any, key: str, empty: Any) -> Iterator[Any]:
    """Yield the table or list under a key. The key is added if filled, and removed if emptied."""
    existing = settings.get(key)
    value = empty if existing is None else existing
    if not isinstance(value, dict if isinstance(empty, dict) else list):
        raise ValueError(f"{key!r} should be {'a table' if isinstance(empty, dict) else 'a list'}")
    was_filled = bool(value)
    yield value
    if value and existing is None:
        settings[key] = value
    elif was_filled and not value:
        settings.pop(key, None)


def read(file: Path) -> str:
    try:
        return file.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeDecodeError) as error:
        why = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise ConfigError(f"Nothing was changed, because of {file}: {why}.") from None

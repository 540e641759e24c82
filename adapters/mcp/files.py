"""Attach and fetch files for an agent's tools. They reach only that agent's own folders.

A tool may run inside the daemon. A caller over HTTP has no folders there, so it names only ids.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from adapters import file_client
from adapters.client import Client
from bus.base import file_names, own_folders, tool_rules, wire
from bus.base.permissions import PermissionRequest
from bus.errors import Forbidden, Refused

FETCHED = ".bus-files"  # in the folder of an agent that the bus did not start
LONGEST_TEXT = 100_000  # bytes that a caller with no folder is given outright


class AgentFiles:
    def __init__(self, bus: Client, folders: Sequence[Path]) -> None:
        self._bus = bus
        self._folders = folders

    def attach(self, given: Sequence[str]) -> dict[str, list[str]]:
        """Upload the paths, and return the argument that attaches them and the ids."""
        return {"files": file_client.attach(self._bus, given, self._open)} if given else {}

    def fetch(self, id: str) -> dict[str, Any]:
        file = dict(self._bus.read("file", id=id))
        if folder := self._folder_for(file["id"]):
            return file | {
                "path": str(*file_client.save(self._bus, [file], folder, overwrite=True))
            }
        if file["size"] <= LONGEST_TEXT:
            with suppress(UnicodeDecodeError):
                return file | {"text": b"".join(file_client.download(self._bus, file)).decode()}
        return file | {"next": f"GET {wire.PREFIX}/download/{file['id']} with your token."}

    @cached_property
    def _run(self) -> Any:
        return self._bus.read("own_folders")

    def _open(self, path: str) -> BinaryIO:
        folders = [
            *self._folders,
            *(Path(self._run[name]) for name in ("files", "out") if self._run),
        ]
        if not folders:
            raise Forbidden(
                f"{path[:200]!r} is not a file's id, and you have no folder on this host. "
                f"POST the file to {wire.PREFIX}/upload?name=NAME, and give the id that it returns."
            )
        reading = PermissionRequest("", "Read", "read", (path,))
        if self._run and tool_rules.denies(self._run["denied"], reading, folders[0].resolve()):
            raise Forbidden(f"denied_tools does not let you read {path[:200]}.")
        return own_folders.open_within(path, folders, self._bus.home.path)

    def _folder_for(self, id: str) -> Path | None:
        """Return where the agent can read a file unasked. Each has its own, so no name is taken."""
        if not (self._run or self._folders):
            return None
        root = Path(self._run["files"]) if self._run else self._folders[0].resolve() / FETCHED
        if (folder := root / id).resolve() != folder:
            raise Refused(f"{root} is or holds a link, so nothing was written there.")
        if not (self._run or root.exists()):
            file_names.save(root, [(".gitignore", [b"*\n"])], overwrite=True)
        return folder

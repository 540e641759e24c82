"""Save the files of an answer that a command has printed, or else say how to."""

from pathlib import Path
from typing import NamedTuple

from adapters.cli import console
from adapters.cli.console import Json
from adapters.client import Client
from bus.base.text import one_line
from bus.errors import Refused


class Saving(NamedTuple):
    folder: Path | None = None
    overwrite: bool = False

    def write(self, bus: Client, files: list[Json], id: int | str) -> list[Path]:
        from adapters import file_client

        try:
            return file_client.save(bus, files, self.folder or Path(), overwrite=self.overwrite)
        except Refused as error:
            again = f"`bus files {id} --save DIR` tries again, and --overwrite replaces files."
            raise Refused(f"{error} {again}") from None

    def answer(self, bus: Client, message: Json, *, apart: bool = False) -> None:
        """With `apart`, it is one of several answers, and gets a folder of its own."""
        if not (files := message.get("response_files")):
            return
        id = message["id"]
        if not self.folder:
            names = one_line(", ".join(file["name"] for file in files), 200)
            console.say(f"Attached: {names}. To save: `bus files {id} --save DIR`.")
            return
        folder = self.folder / f"{message['to_bot']}-{id}" if apart else self.folder
        for path in self._replace(folder=folder).write(bus, files, id):
            console.say(f"Saved {path}")

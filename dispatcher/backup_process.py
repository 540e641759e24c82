"""Copy a home's database to a file. The database's URL, if it has one, is on stdin."""

import os
import sys
from pathlib import Path

from bus.admin import backups
from bus.base.home import Home
from bus.errors import BusError
from bus.store.engine import postgres
from bus.store.sqlite import Sqlite


def main(home: str, target: str) -> None:
    os.nice(10)
    url = input()
    try:
        backups.copy(postgres(url) if url else Sqlite(Home(home)), Path(target))
    except BusError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])

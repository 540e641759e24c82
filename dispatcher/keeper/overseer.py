"""The script that a keeper runs to learn which processes to stop, while no daemon watches them.

Takes the home as its argument, and on stdin each run's seconds past its timeout, by token.
Prints the tokens to stop.
"""

import json
import sys

from bus.app import open_store
from bus.base.home import Home
from bus.core.caller import Caller
from bus.work import dispatch


def main() -> None:
    home = Home(sys.argv[1])
    if not home.database.exists() and not home.store_record.exists():
        return  # someone is swapping the file, and opening it would make an empty one
    with open_store(home) as store:
        print(*Caller(store)(dispatch.runs_to_stop, json.load(sys.stdin)))


if __name__ == "__main__":
    main()

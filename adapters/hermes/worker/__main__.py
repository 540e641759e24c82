"""Run by path in Hermes's Python, with OPTIONS_AS_JSON and then Hermes's own arguments.

With no arguments, it only checks that this Hermes can be driven.
"""

import json
import sys
from pathlib import Path

# Only these two may come from there, as Hermes pins other versions of the libraries.
sys.path.insert(0, PACKAGES := str(Path(__file__).parents[3]))
__import__("bus"), __import__("adapters")
sys.path.remove(PACKAGES)

from adapters.hermes.worker.internals import check, hermes  # noqa: E402
from adapters.hermes.worker.server import Server  # noqa: E402


def main() -> None:
    if len(sys.argv) == 1:
        return check()
    server = Server(packages=PACKAGES, **json.loads(sys.argv[1]))
    sys.argv[:2] = ["hermes"]
    start, setup, build_agent = map(hermes, ("main", "setup", "build_agent"))
    setup._init_agent = lambda cli, **settings: server.attach(cli, build_agent, **settings)
    sys.exit(start())


if __name__ == "__main__":
    main()

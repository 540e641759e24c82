"""Crossbus's plugin. `bus install hermes` copies this file into each profile as `__init__.py`.

The rest is loaded from Crossbus's installation, so an upgrade needs no new copy. None of the
libraries installed there are let in, since Hermes pins other versions of them.
"""

import json
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

OLDEST_PYTHON = (3, 11)


def register(ctx: Any) -> None:
    plugin, link = _load()
    plugin.register(ctx, link)


def functions() -> Any:
    plugin, link = _load()
    return plugin.functions(link)


def _load() -> "tuple[Any, Any]":
    if sys.version_info < OLDEST_PYTHON:
        raise ImportError("Crossbus's plugin needs Python 3.11 or later.")
    pins = json.loads(Path(__file__).with_name("pins.json").read_text("utf-8"))
    for name in ("bus", "adapters"):
        spec = PathFinder.find_spec(name, [pins["packages"]])
        if not spec or not spec.loader:
            raise ImportError(f"Crossbus has left {pins['packages']}. Run `bus install hermes`.")
        if name not in sys.modules:
            sys.modules[name] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[name])
        elif not Path(spec.origin or "").samefile(sys.modules[name].__file__ or "."):
            raise ImportError(
                f"Crossbus needs the module name {name!r}: {sys.modules[name]} has it."
            )

    from adapters.hermes import link, plugin

    return plugin, link.Link(link.Pins(**pins))

"""Crossbus's stand-in for kanban-context, so that scripts can go on importing it.

`bus install hermes` copies this file into Hermes's own package as `plugins/kanban_context.py`.
"""

import os
import runpy
from pathlib import Path

if __name__ == "plugins.kanban_context":
    _home = Path(os.environ.get("HERMES_HOME") or "~/.hermes").expanduser()
    _plugin = _home / "plugins/crossbus/__init__.py"
    if not _plugin.exists():
        raise ImportError(f"Crossbus's plugin is not in {_home}. Run `bus install hermes`.")
    globals().update(runpy.run_path(str(_plugin))["functions"]())

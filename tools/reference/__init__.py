"""The pages of docs/reference that are written from the program itself."""

from pathlib import Path

from tools.reference import commands, mcp_tools, settings

FOLDER = Path(__file__).parents[2] / "docs/reference"
PAGES = {"commands.md": commands.page, "settings.md": settings.page, "tools.md": mcp_tools.page}

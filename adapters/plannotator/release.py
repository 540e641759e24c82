"""Finds the Plannotator binary: the user's own, or the pinned release, downloaded once."""

import hashlib
import os
import platform
import shutil
from pathlib import Path

import anyio
import httpx
from anyio import to_thread

from bus.base.home import Home
from bus.errors import ConfigError
from bus.store.engine import Store

VERSION = "0.27.1"
RELEASES = "https://github.com/backnotprop/plannotator/releases/download"
DIGESTS = {
    "linux-x64": "e7a3cec5676cc7f842a8fb74b71ccb98f1014fe9c3633c3cffec28d0b1815451",
    "linux-arm64": "e10e6e73bd5f087380c1ba0c8eed22a86578be49687059ba224afed78d4429b3",
    "darwin-x64": "ac2f55494c4bf18f1d963b61a543323b2dacb92d13d067875eecb412defc2d67",
    "darwin-arm64": "5d08f591e6ee34d070913b36fa133494047b1565adeaf8192d366840192815d8",
}
MAX_DOWNLOAD_BYTES = 256 * 2**20
_CPUS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
_REMEDY = "plannotator.binary can name a copy of your own."


def folder(home: Home) -> Path:
    return home.path / "plannotator"


def configured(store: Store) -> Path | None:
    """Return the user's own binary, if they have set one."""
    variable = os.environ.get("PLANNOTATOR_BIN")
    name = variable or store.settings.plannotator.binary
    if name.lower() == "bundled":
        return None
    path = str(store.home.path / Path(name).expanduser()) if os.sep in name else name
    if not (found := shutil.which(path)):
        source = "PLANNOTATOR_BIN" if variable else "plannotator.binary"
        raise ConfigError(f"{source} names {path}, which is not a program that can be run.")
    return Path(found).absolute()


def target() -> str:
    cpu = platform.machine().lower()
    name = f"{platform.system().lower()}-{_CPUS.get(cpu, cpu)}"
    if name not in DIGESTS:
        raise ConfigError(f"Plannotator has no release for {name}. {_REMEDY}")
    return name


def cached(home: Home) -> Path:
    return folder(home) / f"plannotator-{VERSION}-{target()}"


async def pinned(home: Home) -> Path:
    """Return the pinned release, downloading it if it is missing or its digest is wrong."""
    binary, digest = cached(home), DIGESTS[target()]
    if binary.exists() and await to_thread.run_sync(_digest, binary) == digest:
        return binary
    url = f"{RELEASES}/v{VERSION}/plannotator-{target()}"
    draft = binary.with_name("download")
    draft.parent.mkdir(exist_ok=True)
    try:
        await _download(url, draft)
        if (found := await to_thread.run_sync(_digest, draft)) != digest:
            raise ConfigError(f"{url} has the SHA-256 {found}, not {digest}, so it was discarded.")
        draft.chmod(0o700)
        return draft.replace(binary)
    except httpx.HTTPError as error:
        reason = str(error) or type(error).__name__
        raise ConfigError(f"Cannot fetch {url}: {reason}. {_REMEDY}") from None
    finally:
        draft.unlink(missing_ok=True)


async def _download(url: str, file: Path) -> None:
    async with (
        httpx.AsyncClient(follow_redirects=True, timeout=30) as client,
        client.stream("GET", url) as response,
        await anyio.open_file(file, "wb") as saved,
    ):
        if not response.is_success:
            raise httpx.HTTPError(f"the answer was {response.status_code}")
        async for chunk in response.aiter_bytes(2**20):
            await saved.write(chunk)
            if await saved.tell() > MAX_DOWNLOAD_BYTES:
                raise httpx.HTTPError("it is larger than any release")


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()

"""Moves files between Telegram and the bus's store, holding none of them whole in memory."""

from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any

import anyio
import httpx
from anyio import to_thread
from telegram import Bot, InputFile, Message
from telegram.error import BadRequest, NetworkError, TelegramError

from adapters.telegram.connection import TIMEOUT, explain, retry_after
from adapters.telegram.fields import Attachment
from bus.base.times import backoff
from bus.core import attachments, file_store
from bus.core.attachments import File
from bus.core.caller import Caller
from bus.errors import Invalid

MAX_DOWNLOAD_BYTES = 20 * 2**20
MAX_UPLOAD_BYTES = 50 * 10**6
MAX_PHOTO_BYTES = 10 * 10**6
DOWNLOAD_ATTEMPTS = 3
UPLOAD_TIMEOUT = 300  # seconds for Telegram to answer, as it does only once it has stored the file
_PHOTOS = ("image/jpeg", "image/png", "image/webp")


async def fetch(client: Bot, caller: Caller, wanted: list[Attachment]) -> list[File]:
    """Store what a person sent, as theirs. If any of it is over a limit, fetch nothing."""
    attachments.check(caller.store.settings.limits, [(one.name, one.size) for one in wanted])
    if large := next((one for one in wanted if one.size > MAX_DOWNLOAD_BYTES), None):
        raise Invalid(f"{large.name} is over 20 MB, the most that Telegram gives to a bot.")
    return [await _fetch(client, caller, one) for one in wanted]


async def send(
    client: Bot, caller: Caller, chat: int, file: File, options: dict[str, Any]
) -> Message:
    """Send a file as a photo if Telegram takes it as one, and otherwise as a document."""
    # httpx reads an upload on the event loop, which must not wait for the database.
    with TemporaryFile(dir=caller.store.home.path) as copy:
        await to_thread.run_sync(copy.writelines, file_store.read(caller, file))
        copy.flush()
        content = InputFile(copy, file.name, read_file_handle=False)
        options = options | {"read_timeout": UPLOAD_TIMEOUT}
        if file.media_type in _PHOTOS and file.size <= MAX_PHOTO_BYTES:
            with suppress(BadRequest):  # its shape, or it is no picture after all
                return await client.send_photo(chat, content, caption=file.name, **options)
        return await client.send_document(chat, content, **options)


async def _fetch(client: Bot, caller: Caller, file: Attachment, attempt: int = 1) -> File:
    try:
        url = str((await client.get_file(file.id)).file_path)
        return await to_thread.run_sync(_store, caller, file.name, url, abandon_on_cancel=True)
    except TelegramError as error:
        if isinstance(error, BadRequest) or attempt == DOWNLOAD_ATTEMPTS:
            why = f"{file.name} could not be fetched ({explain(error)}). Send it again."
            raise Invalid(why) from None
        await anyio.sleep(max(retry_after(error), backoff(0.5, attempt)))
    return await _fetch(client, caller, file, attempt + 1)


def _store(caller: Caller, name: str, url: str) -> File:
    """Download with httpx, as the Telegram library would read the whole file first."""
    try:
        with httpx.stream("GET", url, timeout=TIMEOUT) as response:
            if not response.is_success:
                raise NetworkError(f"Telegram answered {response.status_code}")
            return file_store.store(caller, name, response.iter_bytes())
    except httpx.HTTPError as error:  # its text may hold the URL, and so the token
        raise NetworkError(type(error).__name__) from None

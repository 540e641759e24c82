"""A small file system of the tests' own, which really fills. Mounting it takes Linux and root."""

import subprocess
from contextlib import contextmanager, suppress


class CannotMount(Exception):
    pass


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir(exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise CannotMount(done.stderr.strip())
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@contextmanager
def filled(folder):
    """The disk that `folder` is on has no room inside the block. Gives a way to top it up."""
    with (ballast := folder / "ballast").open("wb", buffering=0) as file:

        def fill():
            with suppress(OSError):
                while True:
                    file.write(bytes(65536))

        fill()
        try:
            yield fill
        finally:
            ballast.unlink()

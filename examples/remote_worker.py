"""A worker on another host. It compresses the files that it is sent, four messages at a time.

On the bus's host, add `[bots.packer]` to bus.toml, and run `bus token issue packer`. Then, here:

    BUS_URL=https://bus.example BUS_TOKEN=bus_... python examples/remote_worker.py

And there: `bus ask packer "Pack it" --file big.log --save .`
"""

import gzip
from contextlib import suppress

from bus import Bus, Job


def pack(job: Job) -> None:
    packed = [(f"{file.name}.gz", gzip.compress(file.read())) for file in job.files]
    job.reply({name: len(content) for name, content in packed}, files=packed)


with suppress(KeyboardInterrupt), Bus.open() as bus:
    bus.work(pack, concurrency=4)

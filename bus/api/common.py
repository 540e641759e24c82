"""The state that `Bus` and `AsyncBus` share. Their methods are in `calls`."""

import os
from typing import Generic, Self, TypeVar

from bus.api.jobs import BaseJob, current_job
from bus.api.links import Link, LocalLink
from bus.errors import ConfigError
from bus.work.leases import Claim

J = TypeVar("J", bound=BaseJob)


class BaseBus(Generic[J]):
    _job_type: type[J]

    def __init__(self, link: Link) -> None:
        self.name = link.bot.name
        self._own_link = link

    @classmethod
    def open(
        cls,
        name: str | None = None,
        home: str | os.PathLike[str] | None = None,
        *,
        url: str | None = None,
        token: str | None = None,
    ) -> Self:
        """Open the bus as the bot `name`, or else as whoever this process or its token is.

        Without `home` or `url`, the bus is the one at BUS_URL if that is set, or else in BUS_HOME.
        """
        run = None
        if url is None and home is None:
            url, run = os.environ.get("BUS_URL") or None, os.environ.get("BUS_RUN")
        if url is None:
            if token is not None:
                raise ConfigError(
                    "A token is for a bus on another host. Give url=, or set BUS_URL."
                )
            return cls(LocalLink.open(name, home))
        if home is not None:
            raise ConfigError("Give either home= or url=.")
        from bus.api.remote import RemoteLink

        return cls(RemoteLink.open(name, url, token, run))

    @property
    def _link(self) -> Link:
        """The link for this thread or task. What it sends has its current job as the cause."""
        if (job := self._current_job()) and job._claim.to_bot == self.name:
            return self._own_link.in_run(job._claim.run)
        return self._own_link

    def _current_job(self) -> BaseJob | None:
        """The job in hand, unless it came from another bus."""
        job = current_job.get()
        is_ours = job and not job.settled and job._link.address == self._own_link.address
        return job if is_ours else None

    def _job(self, claim: Claim) -> J:
        return self._job_type(self, claim)

import socket
from contextlib import ExitStack, closing

import pytest

from tests import released
from tests.rig import Rig


@pytest.fixture
def old(request, tmp_path, database_url):
    """A rig on a home of format 0001, which nothing has opened yet."""
    with ExitStack() as stack:
        deaf = stack.enter_context(socket.socket())  # for the webhook
        deaf.bind(("127.0.0.1", 0))
        url = database_url and stack.enter_context(
            request.getfixturevalue("postgres_server").database()
        )
        rig = stack.enter_context(closing(Rig(tmp_path)))
        yield released.lay_out(rig, deaf.getsockname()[1], url)

"""A real nginx, which keeps its files in a test's folder."""

import shutil
import subprocess
from contextlib import contextmanager

from tests.fakes.agents import give_up
from tests.rig import eventually

CONFIG = """
daemon off; master_process off; pid nginx.pid;
events {{}}
http {{
    access_log access.log;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    {site}
}}
"""


@contextmanager
def serving(folder, site):
    """`site` is what goes in the `http` block."""
    if not (program := shutil.which("nginx") or shutil.which("/usr/sbin/nginx")):
        give_up("nginx is missing.")
    (config := folder / "nginx.conf").write_text(CONFIG.format(site=site))
    with subprocess.Popen([program, "-p", folder, "-c", config, "-e", "stderr"]) as server:
        try:
            eventually(lambda: server.poll() is not None or (folder / "nginx.pid").exists())
            assert server.poll() is None
            yield
        finally:
            server.terminate()

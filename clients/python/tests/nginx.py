"""A real nginx on loopback, to put in front of a server."""

import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

import pytest

# scripts/test unpacks it here on a machine that has none.
UNPACKED = Path(__file__).parents[3] / "build/nginx/usr/sbin"
PROGRAM = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin:{UNPACKED}")

CONFIGURATION = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    server {{
        listen 127.0.0.1:{port};
        {directives}
    }}
}}
"""


@pytest.fixture
def start_nginx(tmp_path_factory):
    """Takes the directives of a `server` block, and returns the URL of an nginx that runs them."""
    if PROGRAM is None:
        pytest.skip("needs nginx")
    processes = []

    def start(directives):
        folder = tmp_path_factory.mktemp("nginx")
        with socket.create_server(("127.0.0.1", 0)) as unused:
            port = unused.getsockname()[1]
        (folder / "nginx.conf").write_text(CONFIGURATION.format(port=port, directives=directives))
        process = subprocess.Popen([PROGRAM, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
        processes.append(process)
        while not (folder / "nginx.pid").exists():  # it is written once the port is open
            assert process.poll() is None, "nginx did not start"
            time.sleep(0.01)
        return f"http://127.0.0.1:{port}"

    yield start
    for process in processes:
        process.kill()
        process.wait()

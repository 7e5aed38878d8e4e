import socket
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.live import prepare


def is_ready(port):
    try:
        connection = HTTPConnection("127.0.0.1", port, timeout=10)
        connection.request("GET", "/health", headers={"Connection": "close"})
        with connection.getresponse() as response:
            return response.status == 200
    except OSError:
        return False


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The address of llama.cpp's server, on loopback."""
    assert prepare.server() and prepare.MODEL.exists(), "Run `python -m tests.live.prepare` first."
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    command = [prepare.server(), "--host", "127.0.0.1", "--port", str(port), "--offline", "--jinja"]
    command += ["--model", prepare.MODEL, "--chat-template-file", Path(__file__).with_name("template.jinja")]
    command += ["--ctx-size", "8192", "--parallel", "1", "--threads", "1", "--temp", "0.3"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            deadline = time.monotonic() + 300
            while not is_ready(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()

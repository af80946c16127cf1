"""Runs each command of the manual that downloads to a file, and makes the download fail."""

import os
import re
import socket
import subprocess
import threading
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
TEXT = "".join(page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))])
# In a block, where indented lines continue it, or within a sentence or a table.
COMMANDS = re.findall(r"^curl .*\n(?: .*\n)*|(?<=`)curl [^`]*", TEXT, re.MULTILINE)
DOWNLOADS = {
    re.findall(r"\w+\.(?:safetensors|npy)", command)[-1]: command
    for command in COMMANDS
    if re.search(r" (-o|--output|>) ", command)
}
BAD_REPLIES = {
    "cut short": b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nthe start",
    "cut chunks": b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nstart\r\n",
    "redirect": b"HTTP/1.1 302 Found\r\nLocation: /login\r\nContent-Length: 5\r\n\r\nmoved",
}


def download(name, address, folder):
    """Whether the command succeeded. It must replace the old file if so, and else keep it."""
    (folder / name).write_bytes(b"the last backup")
    command = DOWNLOADS[name].replace("localhost:8470", "{}:{}".format(*address))
    environment = os.environ | {"TENSORD_TOKEN": "wrong"}
    ended = subprocess.run(["sh", "-c", command], cwd=folder, env=environment, capture_output=True)
    succeeded = ended.returncode == 0
    assert succeeded == ((folder / name).read_bytes() != b"the last backup")
    assert succeeded or b"curl: (" in ended.stderr
    return succeeded


def test_the_manual_has_its_downloads():
    assert DOWNLOADS.keys() >= {"backup.safetensors", "model.safetensors", "w.npy"}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_good_download_replaces_the_file(server, client, tmp_path, name):
    value = np.arange(5.0)
    client.create(w=value, d=value)
    assert download(name, server.address, tmp_path)
    assert (tmp_path / name).read_bytes().endswith(value.tobytes())


@pytest.mark.parametrize("name", DOWNLOADS)
def test_a_wrong_token_keeps_the_file(start_server, tmp_path, name):
    (tmp_path / "tokens").write_text("right")
    assert not download(name, start_server("--token-file", tmp_path / "tokens").address, tmp_path)


def test_a_misspelt_prefix_keeps_the_file(server, client, tmp_path):
    client.create(unrelated=np.arange(5.0))
    assert not download("model.safetensors", server.address, tmp_path)


@pytest.mark.parametrize("name", DOWNLOADS)
@pytest.mark.parametrize("reply", BAD_REPLIES.values(), ids=BAD_REPLIES)
def test_a_bad_reply_keeps_the_file(tmp_path, name, reply):
    def answer():
        with listener.accept()[0] as peer, peer.makefile("rb") as request:
            while request.readline().strip():
                pass
            peer.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        assert not download(name, listener.getsockname(), tmp_path)

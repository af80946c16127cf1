import os
from pathlib import Path

import pytest

import tensord
from tensord import testing


def test_the_fixture_is_private_and_in_memory(tensord_client):
    assert tensord_client.variables() == []
    with pytest.raises(tensord.Conflict):
        tensord_client.snapshot()


@pytest.mark.parametrize("tensord_flags", [["--durability", "snapshot"]])
def test_flags_reach_the_fixture_and_a_restart_keeps_data(tensord_server, tensord_client):
    variable = tensord_client.create("v", 7)
    tensord_server.restart()
    assert variable.read() == 7


def test_the_server_stops_when_the_block_fails():
    with pytest.raises(ZeroDivisionError), testing.server() as server:
        raise ZeroDivisionError
    assert server.process.returncode == 0


def test_a_forgotten_server_stops():
    process = testing.server().process
    assert process.returncode == 0


def test_a_failed_start_shows_the_log():
    with pytest.raises(RuntimeError, match=r"(?s)did not start.*no-such-flag"):
        testing.server("--no-such-flag")


def test_the_binary_is_found_on_the_path(tmp_path, monkeypatch):
    binary = Path(testing.find_binary()).resolve()
    monkeypatch.delenv("TENSORD_BINARY", raising=False)
    monkeypatch.setenv("TENSORD_MAX_MEMORY", "the caller's settings do not reach it")
    monkeypatch.setenv("PATH", os.fspath(tmp_path))
    with pytest.raises(FileNotFoundError, match="TENSORD_BINARY"):
        testing.server()
    (tmp_path / "tensord").symlink_to(binary)
    with testing.server() as server:
        assert server.connect().variables() == []

"""The real binary on volumes of its own: one that fills up, and one with 16 KiB sectors.

Mounting them needs root.
"""

import contextlib
import errno
import shutil
import subprocess

import numpy as np
import pytest
from support import SAFETENSORS, Server, assert_same, wait_until

MIB = 1 << 20


def run_or_skip(*command):
    try:
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        pytest.skip(f"{command[0]} is not installed")
    if done.returncode != 0:
        pytest.skip(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout.strip()


@contextlib.contextmanager
def mounted(place, *arguments):
    place.mkdir()
    run_or_skip("mount", *arguments, place)
    try:
        yield place
    finally:
        subprocess.run(["umount", place], check=True)


@contextlib.contextmanager
def ext4(folder, block_bytes):
    image = folder / "image"
    with image.open("wb") as file:
        file.truncate(128 * MIB)
    device = run_or_skip("losetup", "--find", "--show", "--sector-size", str(block_bytes), image)
    try:
        run_or_skip("mkfs.ext4", "-q", "-F", "-m", "0", "-b", str(block_bytes), device)
        with mounted(folder / "volume", device) as place:
            yield place
    finally:
        subprocess.run(["losetup", "--detach", device], check=True)


@pytest.fixture(params=["tmpfs", "ext4"])
def volume(request, tmp_path):
    tmpfs = mounted(tmp_path / "volume", "-t", "tmpfs", "-o", "size=100m", "tmpfs")
    with tmpfs if request.param == "tmpfs" else ext4(tmp_path, 4096) as place:
        yield place


@contextlib.contextmanager
def serve(data, *flags):
    with Server("--data-dir", data, *flags) as server, server.client(SAFETENSORS) as client:
        yield server, client


def take_free_space(volume):
    with (volume / "other").open("ab", buffering=0) as file:
        for size in (MIB, 4096):
            with pytest.raises(OSError) as failure:
                while True:
                    file.write(bytes(size))
            assert failure.value.errno == errno.ENOSPC


def table(mebibytes):
    return {"dtype": "uint8", "shape": [mebibytes, MIB], "initializer": {"type": "zeros"}}


def write_until_refused(client):
    for size in (MIB, 1):
        while (
            reply := client.put("scratch", np.ones(size, np.uint8), if_exists="replace")
        ).status < 300:
            pass
        assert "delete variables" in reply.error(507, "resource_exhausted")


def test_deleting_a_part_is_enough_when_the_data_outgrows_half_of_the_disk(volume):
    with serve(volume / "data") as (server, client):
        client.create(kept=table(25), dropped=table(35))
        client.request("POST", "/v1/snapshot").ok()
        write_until_refused(client)
        client.delete("dropped").ok()
        wait_until(lambda: server.log().count("saved snapshot") > 1)
        for _ in range(20):
            client.op(
                "ScatterAdd", ref="kept", indices=[0], updates=np.ones((1, MIB), np.uint8)
            ).ok()
        server.kill()
    with serve(volume / "data") as (_, client):
        assert (client.get("kept", slice="0").ok()["data"] == 20).all()


@pytest.mark.parametrize("mode", ["sync", "snapshot"])
@pytest.mark.parametrize("ending", ["kill", "stop"])
def test_there_is_a_way_out_when_another_program_fills_the_disk(volume, mode, ending):
    names = [f"v{n}" for n in range(400)]
    with serve(volume / "data", "--durability", mode) as (server, client):
        client.create(large=table(20), **dict.fromkeys(names, np.int8(1)))
        client.request("POST", "/v1/snapshot").ok()
        getattr(server, ending)()
    take_free_space(volume)
    with serve(volume / "data", "--durability", mode) as (server, client):
        take_free_space(volume)
        if mode == "sync":
            write_until_refused(client)
        assert "delete variables" in client.request("POST", "/v1/snapshot").error(507)
        for name in [*names[1:], "large"]:
            client.delete(name).ok()
        client.request("POST", "/v1/snapshot").ok()
        client.create(new=np.ones(MIB, np.int32))
    with serve(volume / "data") as (_, client):
        assert [entry["name"] for entry in client.listing()] == ["new", "v0"]


def test_a_directory_moves_between_disks_of_small_and_large_sectors(tmp_path):
    with ext4(tmp_path, 16384) as volume:
        data, state = tmp_path / "0", {}
        for turn, place in enumerate([tmp_path / "1", volume / "2", tmp_path / "3", volume / "4"]):
            data = shutil.copytree(data, place) if turn else place
            with serve(data) as (server, client):
                if turn:
                    assert_same(client.state(), state)
                client.create(**{f"saved{turn}": np.arange(300_001 + turn)})
                client.request("POST", "/v1/snapshot").ok()
                for size in (1, 600, 3000, 700_000):
                    client.create(**{f"logged{turn}/{size}": np.arange(size)})
                state = client.state()
                server.kill()
        with serve(data) as (_, client):
            assert_same(client.state(), state)

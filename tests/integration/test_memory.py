"""How a nearly full server shares its memory among data, requests, past states and receipts."""

import contextlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from support import SAFETENSORS, is_sanitized, wait_until
from support.wire import pack_safetensors

import tensord

MIB = 1 << 20
LIMIT = 256 * MIB
FULL_ROWS = int(0.9 * LIMIT) // 1024


def use(client, name):
    return client.metrics()[f'tensord_memory_bytes{{use="{name}"}}']


def assert_stayed_within_limit(server, limit=LIMIT):
    assert is_sanitized() or server.status("VmHWM") << 10 <= 1.1 * limit


def pause_download(server, path):
    connection = socket.create_connection(server.address)
    connection.sendall(
        f"GET {path} HTTP/1.1\r\nHost: localhost\r\nAccept: {SAFETENSORS}\r\n\r\n".encode()
    )
    assert connection.recv(12) == b"HTTP/1.1 200"
    return connection


@pytest.fixture
def server(start_server, tmp_path):
    return start_server("--max-memory", LIMIT, "--data-dir", tmp_path)


def test_training_goes_on_beside_snapshots_and_a_paused_export(server):
    """The workers' bodies alone are twice what the table leaves free."""
    workers, steps, rows = 16, 6, 2500
    client = tensord.connect(server.url)
    table = client.create("table", shape=(FULL_ROWS, 256), dtype="int32")
    done = threading.Event()

    def train(seed):
        ids = np.random.default_rng(seed).integers(FULL_ROWS, size=(steps, rows))
        for step in ids:
            assert client.ops.Gather(params=table, indices=step).shape == (rows, 256)
            client.ops.ScatterAdd(ref=table, indices=step, updates=np.ones((rows, 256), "int32"))
        return ids

    def save():
        while not done.is_set():
            client.snapshot()

    with pause_download(server, "/v1/export"), ThreadPoolExecutor(workers + 1) as pool:
        saver = pool.submit(save)
        try:
            ids = np.concatenate(list(pool.map(train, range(workers))), axis=None)
        finally:
            done.set()
        saver.result()
    np.testing.assert_array_equal(table[:, 255], np.bincount(ids, minlength=FULL_ROWS))
    assert_stayed_within_limit(server)


def test_a_write_of_the_whole_table_waits_for_a_snapshot(server):
    client = tensord.connect(server.url)
    table = client.create("table", shape=(FULL_ROWS, 256), dtype="int32")
    with server.client() as watcher, ThreadPoolExecutor(1) as pool:
        saver = pool.submit(client.snapshot)
        value = 0
        while not saver.done() or not value:
            value += 1
            table[...] = value
        saver.result()
        assert use(watcher, "past_states") == 0
    assert table[-1, -1] == value
    assert_stayed_within_limit(server)


@pytest.mark.parametrize("is_list", [False, True])
def test_a_paused_export_does_not_keep_the_room_of_what_was_deleted(server, is_list):
    client = tensord.connect(server.url)
    elements = [np.ones(MIB, np.uint8)] * 200
    client.create(
        "old", tensord.TensorList("uint8", elements=elements) if is_list else np.stack(elements)
    )
    with pause_download(server, "/v1/export"):
        client.delete("old")
        client.create("table", shape=(FULL_ROWS, 256))


def test_open_connections_do_not_keep_tables_from_filling_their_share(server):
    with contextlib.ExitStack() as stack:
        for _ in range(50):
            stack.enter_context(server.client()).listing()
        tensord.connect(server.url).create("table", shape=(FULL_ROWS, 256))


def test_popped_elements_never_keep_new_clients_out(server):
    queue = tensord.connect(server.url).create("queue", tensord.TensorList("uint8"))
    for number in range(60):
        with tensord.connect(server.url) as task:
            task.ops.TensorListPushBack(input_handle=queue, tensor=np.full(4 * MIB, number, "u1"))
            assert task.ops.TensorListPopBack(input_handle=queue)[1][-1] == number
    tensord.connect(server.url).create("table", shape=(FULL_ROWS, 256))


@pytest.mark.parametrize("route", ["PUT /v1/variables/w", "POST /v1/import"])
def test_a_retry_that_no_longer_fits_gets_the_first_answer(server, route):
    method, path = route.split()
    body = pack_safetensors({"w": np.ones(150 * MIB, np.uint8)})
    headers = {"Content-Type": SAFETENSORS, "Idempotency-Key": "k"}
    with server.client() as client:
        first, retry = (client.request(method, path, body, headers) for _ in range(2))
        assert (retry.status, retry.json()) == (first.status, first.json())
        assert retry.headers["Idempotent-Replay"] == "true"
        client.request(method, path, body[:-1] + b"\2", headers).error(507)


def test_a_batch_that_no_longer_fits_is_not_reported_as_refused(server):
    headers = {"Idempotency-Key": "k"}
    push = [{"op": "AssignAdd", "ref": "w", "value": np.ones(40 * MIB, np.uint8)}]
    client = tensord.connect(server.url)
    w = client.create("w", shape=40 * MIB, dtype="uint8")
    with server.client(SAFETENSORS) as sender:
        sender.batch(push, headers).ok()
        client.create("filler", shape=180 * MIB, dtype="uint8")
        sender.batch(push, headers).error(410, "results_lost")
    assert w[-1] == 1


def test_an_uploader_that_has_gone_gives_its_memory_back_before_the_timeout(start_server):
    server = start_server("--timeout", "1000")
    head = b"POST /v1/batch HTTP/1.1\r\nHost: localhost\r\nContent-Length: 50000000\r\n\r\n{"
    with server.client() as client:
        for _ in range(10):
            with socket.create_connection(server.address) as uploader:
                uploader.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, 1)  # closes in one packet
                uploader.sendall(head)
        abandoned = 'tensord_requests_total{op="batch",status="499"}'
        wait_until(lambda: client.metrics().get(abandoned) == 10)
        wait_until(lambda: use(client, "requests") == 0)


def read_first_of(client, size):
    return client.op("Gather", params=np.ones(size, np.uint8), indices=0)


def begin_large_upload(server, client):
    uploader = socket.create_connection(server.address)
    uploader.sendall(b"POST /v1/batch HTTP/1.1\r\nHost: localhost\r\n")
    uploader.sendall(b"Content-Length: 200000000\r\n\r\n{")
    wait_until(lambda: use(client, "requests") > 0)
    return uploader


def test_a_silent_upload_gives_way(server):
    with server.client(SAFETENSORS) as client, begin_large_upload(server, client):
        read_first_of(client, MIB).ok()
        read_first_of(client, 80 * MIB).ok()


def test_a_paused_reader_gives_way(server):
    client = tensord.connect(server.url, retry_timeout=0)
    table = client.create("table", shape=(FULL_ROWS, 256))
    with pause_download(server, "/v1/variables/table?slice=:17000"):
        client.ops.ScatterAdd(
            ref=table, indices=np.arange(5000), updates=np.ones((5000, 256), "f4")
        )


def test_memory_that_a_slow_upload_holds_is_a_reason_to_try_again(server):
    with server.client(SAFETENSORS) as client, ThreadPoolExecutor(1) as pool:
        with begin_large_upload(server, client) as uploader:
            reply = pool.submit(read_first_of, client, 80 * MIB)
            while not wait([reply], 0.1).done:
                uploader.sendall(b" ")
            assert "other requests" in reply.result().error(503)
        read_first_of(client, 80 * MIB).ok()


def test_batches_whose_bodies_fill_the_memory_still_get_their_replies(server):
    client = tensord.connect(server.url)
    table = client.create("table", shape=(FULL_ROWS, 256), dtype="int32")
    ids, ones = np.arange(5000), np.ones((5000, 256), "int32")

    def step(_):
        with client.batch() as batch:
            batch.ops.ScatterAdd(ref=table, indices=ids, updates=ones)
            pulled = batch.ops.Gather(params=table, indices=ids)
        return pulled.result()[-1, -1]

    with ThreadPoolExecutor(16) as pool:
        assert sorted(pool.map(step, range(64))) == list(range(1, 65))


def test_gaps_between_small_values_count_against_the_limit(start_server):
    server = start_server("--max-memory", LIMIT)
    client = tensord.connect(server.url)
    lists = [client.create(name, tensord.TensorList("float32")) for name in "ab"]
    with contextlib.suppress(tensord.ResourceExhausted):
        while True:
            with client.batch() as batch:
                for stored in lists * 500:
                    batch.ops.TensorListPushBack(input_handle=stored, tensor=np.ones(512, "f4"))
    lists.pop().delete()
    with contextlib.suppress(tensord.ResourceExhausted):
        client.create("table", shape=100 * MIB, dtype="uint8", initializer="uniform")
    assert_stayed_within_limit(server)
    client.delete("table", missing_ok=True)
    client.create("again", tensord.TensorList("float32", elements=[np.ones(512, "f4")] * 1000))


def test_a_batch_replays_without_the_undo_that_its_reads_spared_it(start_server, tmp_path):
    """The read makes the first write run early. Without it, the large write has to as well."""
    flags = ["--max-memory", "64M", "--data-dir", tmp_path]
    server = start_server(*flags)
    with server.client() as client:
        client.create(small=np.zeros(2, np.int8), index=np.array([0]))
        client.put("big", {"dtype": "int8", "shape": [40 * MIB], "initializer": {"type": "zeros"}})
        everything = {"begin": [], "end": [], "broadcast": True}
        ops = [
            {"op": "Assign", "ref": "index", "value": [1]},
            {"op": "Gather", "params": "small", "indices": "index"},
            {"op": "StridedSliceAssign", "ref": "big", "value": 1, **everything},
            {"op": "ScatterAdd", "ref": "small", "indices": "index", "updates": 1},
        ]
        client.batch(ops).ok()
    server.kill()
    with start_server(*flags).client() as client:
        assert client.read("small").tolist() == [0, 1]
        assert client.get("big", slice="-1").ok()["data"] == 1

import multiprocessing
import os
import pickle
import random
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import Proxy, assert_same

import tensord
from tensord import testing
from tensord._batch import on_arrival

BAD_GATEWAY = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 6\r\n\r\n<html>"
BUSY = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\n"
    b'Content-Length: 49\r\n\r\n{"error":{"code":"unavailable","message":"busy"}}'
)
FAULTS = ["drop request", "drop reply", "cut reply", "trickle", "lower case", BUSY, BAD_GATEWAY]


@pytest.fixture
def proxy(urls):
    with Proxy(urls[3]) as proxy:
        yield proxy


def count_up(counter, client, times):
    for _ in range(times):
        client.ops.AssignAdd(ref=counter, value=np.ones(3, "i8"))
        assert client.ops.Gather(params=np.array([os.getpid()]), indices=0) == os.getpid()


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: str(fault[:12]))
def test_every_kind_of_request_rides_out_a_fault(proxy, tmp_path, fault):
    client = tensord.connect(proxy.url)

    def disturbed(call, *arguments, **options):
        proxy.faults.extend([fault, fault])
        result = call(*arguments, **options)
        proxy.faults.clear()
        return result

    variable = disturbed(client.create, "v", np.arange(4))
    assert disturbed(client.ops.AssignAdd, ref=variable, value=[1] * 4).version_seen == 2
    disturbed(client.ops.Gather, params=variable, indices=[0], store_as="first")
    batch = client.batch()
    batch.ops.ScatterAdd(ref=variable, indices=[0], updates=10)
    batch.ops.Gather(params=variable, indices=[0, 1])
    assert disturbed(batch.run)[1].tolist() == [11, 2]
    stored = client.create("l", tensord.TensorList("int32", -1, [1, 2]))
    assert disturbed(client.ops.TensorListPopBack, input_handle=stored)[1] == 2
    assert len(stored) == 1
    disturbed(client.export, tmp_path / "file", prefix="v")
    disturbed(variable.delete)
    disturbed(client.load, tmp_path / "file")
    assert disturbed(variable.read).tolist() == [11, 2, 3, 4]


def test_each_array_meets_its_own_converter_also_after_a_retry(proxy):
    client = tensord.connect(proxy.url)
    narrow, wide = client.create("n", np.arange(9, dtype="i1")), client.create("w", np.arange(9))
    batch = client.batch()
    total = on_arrival(batch.Gather(params=narrow, indices=[1, 2]), lambda rows: int(rows.sum()))
    changed = batch.ScatterAdd(ref=wide, indices=[0], updates=10)
    listed = on_arrival(batch.Gather(params=wide, indices=[0, 8]), np.ndarray.tolist)
    plain = batch.Gather(params=narrow, indices=[5])
    proxy.faults.append("cut reply")
    batch.run()
    assert (total.result(), changed.result().version_seen, listed.result()) == (3, 2, [10, 8])
    assert_same(plain.result(), np.array([5], "i1"))


def test_a_connection_has_one_key_and_a_rising_sequence(proxy):
    client = tensord.connect(proxy.url)
    variable = client.create("v", 0)
    proxy.faults.extend([None, "drop reply"])
    for _ in range(3):
        client.ops.AssignAdd(ref=variable, value=1)
    sent = re.findall(rb"Key: (\w+)\r\nIdempotency-Sequence: (\d+)", b"".join(proxy.requests))
    numbers = [int(number) for _, number in sent]
    assert len({key for key, _ in sent}) == 1
    assert np.diff(numbers).tolist() == [1, 1, 0, 1]
    assert (variable.read(), proxy.connections) == (3, 2)


def test_threads_under_random_faults_lose_and_double_nothing(urls):
    rng = random.Random(1)
    with Proxy(urls[0]) as first, Proxy(urls[1]) as second:
        client = tensord.connect([first.url, second.url])
        counter = client.create("v", shape=3, dtype="int64")
        for proxy in (first, second):
            proxy.faults.extend(rng.choice(FAULTS[:3] + [None] * 12) for _ in range(2000))
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda _: count_up(counter, client, 40), range(6)))
        assert counter.read().tolist() == [240] * 3


def test_silence_counts_as_a_lost_connection(proxy):
    client = tensord.connect(proxy.url, timeout=0.3)
    variable = client.create("v", 0)
    proxy.faults.append("stall")
    client.ops.AssignAdd(ref=variable, value=1)
    assert (variable.read(), proxy.connections > 1) == (1, True)


def test_giving_up_says_whether_a_write_may_have_happened(proxy):
    client = tensord.connect(proxy.url, retry_timeout=0.05)
    variable = client.create("v", 0)
    proxy.faults.extend(["drop reply"] * 1000)
    with pytest.raises(tensord.OutcomeUnknown, match="outcome is unknown"):
        client.ops.AssignAdd(ref=variable, value=1)
    with pytest.raises(tensord.Unavailable) as caught:
        variable.read()
    assert caught.type is tensord.Unavailable
    proxy.faults.clear()
    assert variable.read() == 1


def test_a_write_that_never_left_is_known_not_to_have_happened(tensord_server):
    client = tensord_server.connect(retry_timeout=0.05)
    client.close()
    tensord_server.kill()
    with pytest.raises(tensord.Unavailable, match="refused") as caught:
        client.create("v", 0)
    assert caught.type is tensord.Unavailable


def test_a_write_waits_for_a_killed_server():
    with testing.server("--durability", "sync") as server:
        client = server.connect()
        variable = client.create("v", 1)
        server.kill()
        restart = threading.Timer(0.2, server.restart)
        restart.start()
        client.ops.AssignAdd(ref=variable, value=1)
        restart.join()
        client.snapshot()
        assert (variable.read(), variable.version) == (2, 2)


def test_an_interrupt_leaves_no_reply_for_the_next_call(proxy):
    client = tensord.connect(proxy.url)
    variable = client.create("v", [10, 20])
    main = threading.get_ident()
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        proxy.faults.append(lambda: (time.sleep(0.05), signal.pthread_kill(main, signal.SIGUSR1)))
        with pytest.raises(KeyboardInterrupt):
            client.ops.ScatterAdd(ref=variable, indices=0, updates=1)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    client.ops.ScatterAdd(ref=variable, indices=1, updates=2)
    assert variable.read().tolist() == [11, 22]


def test_signals_in_the_middle_of_large_transfers_lose_no_byte(either):
    data = np.arange(6_000_000, dtype="i4").reshape(-1, 3)
    previous = signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
    try:
        result = either.create("v", data).read()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert_same(result, data)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_child_processes_get_their_own_connections(either, method):
    counter = either.create("v", shape=3, dtype="int64")
    context = multiprocessing.get_context(method)
    children = [context.Process(target=count_up, args=(counter, either, 200)) for _ in range(2)]
    for child in children:
        child.start()
    count_up(counter, either, 200)
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0, 0]
    assert counter.read().tolist() == [600] * 3


def test_handles_and_errors_can_be_pickled(either):
    variable = pickle.loads(pickle.dumps(either.create("v", [1, 2, 3, 4])))
    assert either.ops.Gather(params=variable, indices=3) == variable[3] == 4
    with pytest.raises(tensord.NotFound) as caught:
        either["w"]
    assert pickle.loads(pickle.dumps(caught.value)).args == caught.value.args


def test_connect_fails_soon_where_nothing_listens():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(tensord.Unavailable, match="cannot connect"):
            tensord.connect(f"127.0.0.1:{unused.getsockname()[1]}", wait=0.05)


@pytest.mark.parametrize(
    "reply",
    [
        b"SSH-2.0-OpenSSH\r\n",
        b"HTTP/1.1 404 Not Found\r\nContent-Length: 6\r\n\r\n<html>",
        b"HTTP/1.1 200 OK\r\nContent-Length: 15\r\n\r\n<!doctype html>",
        b"HTTP/1.0 200 OK\r\n\r\n<!doctype html>",
    ],
)
def test_other_programs_are_told_apart(proxy, reply):
    client = tensord.connect(proxy.url)
    for call in (client.variables, lambda: client.ops.MatrixDiag(diagonal=[1])):
        proxy.faults.append(reply)
        with pytest.raises(tensord.ProtocolError):
            call()
    assert client.variables() == []

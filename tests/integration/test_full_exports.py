"""Whatever fills a server can be exported from it, and loads into an empty one of the same size."""

import functools
import itertools

import numpy as np
import pytest
from safetensors.numpy import save
from support import SAFETENSORS, Server, assert_same, is_sanitized
from support.wire import encode_safetensors, pack_safetensors

MIB = 1 << 20
LIMIT = 128 * MIB


def pushes(make_element, lists=1):
    """Adds elements to so many lists in turn. Encoding is slow, so every batch is the same."""

    @functools.cache
    def body(count):
        ops = [
            {
                "op": "TensorListPushBack",
                "input_handle": f"list{n % lists}",
                "tensor": make_element(n),
            }
            for n in range(count)
        ]
        return encode_safetensors({"ops": ops})

    def add(client, numbers):
        if numbers[0] == 0:
            empty = {"element_dtype": "uint8", "element_shape": -1, "elements": []}
            client.create(**{f"list{n}": empty for n in range(lists)})
        headers = {"Content-Type": SAFETENSORS}
        return client.request("POST", "/v1/batch", body(len(numbers)), headers, {"return": "none"})

    return add


def small_variables(client, numbers, prefix="v"):
    file = pack_safetensors({prefix + str(n): np.int32([n]) for n in numbers})
    return client.request("POST", "/v1/import", file)


def small_lists(client, numbers, length=2):
    make = {"op": "TensorListFromTensor", "element_shape": []}
    ops = [make | {"tensor": np.full(length, n, np.int32), "store_as": f"list{n}"} for n in numbers]
    return client.batch(ops, **{"return": "none"})


def filled(shape, number):
    return np.full(shape, number % 251, np.uint8)


# How to add some things, and how many to add at a time.
KINDS = {
    "large elements": (pushes(lambda n: filled(MIB, n)), 2),
    "several lists": (pushes(lambda n: filled(100_000 + n, n), lists=5), 8),
    "tiny elements": (pushes(lambda n: filled((), n)), 1000),
    "ragged elements": (pushes(lambda n: filled(n % 3, n)), 1000),
    "ragged elements of rank 16": (pushes(lambda n: filled((1,) * 15 + (n % 2,), n)), 1000),
    "small variables": (small_variables, 500),
    "long names": (functools.partial(small_variables, prefix="x" * 248), 500),
    "small lists": (small_lists, 500),
    "short lists": (functools.partial(small_lists, length=256), 10),
}


def fill(client, add, step):
    for first in itertools.count(step=step):
        reply = add(client, range(first, first + step))
        if reply.status == 507:
            assert first > 10 * step
            return
        assert reply.status == 200, reply.body


def export(client):
    reply = client.request("GET", "/v1/export")
    assert reply.status == 200, reply.body
    return reply.body


def assert_stayed_near_limit(server):
    assert is_sanitized() or 1024 * server.status("VmHWM") <= 1.1 * LIMIT


@pytest.mark.parametrize("kind", KINDS)
def test_the_export_of_a_full_server_loads_into_an_equal_one(kind, tmp_path):
    with Server("--max-memory", LIMIT) as server, server.client(SAFETENSORS) as client:
        fill(client, *KINDS[kind])
        file = export(client)
        assert_stayed_near_limit(server)
    flags = ["--max-memory", LIMIT, "--data-dir", tmp_path]
    with Server(*flags) as server, server.client(SAFETENSORS) as client:
        reply = client.request("POST", "/v1/import", file, {"Idempotency-Key": "restore"})
        assert reply.status == 200, reply.body
        assert_stayed_near_limit(server)
    with Server(*flags) as server, server.client(SAFETENSORS) as client:
        is_same = export(client) == file
        assert is_same
        assert_stayed_near_limit(server)


def test_imported_elements_give_their_memory_back(start_server):
    elements = [filled(MIB, n) for n in range(40)]
    with start_server().client(SAFETENSORS) as client:
        client.create(list={"element_dtype": "uint8", "element_shape": -1, "elements": elements})
        file = export(client)
    with start_server().client(SAFETENSORS) as client:
        client.request("POST", "/v1/import", file).ok()
        for index in range(1, 20):
            client.op("TensorListSetItem", input_handle="list", index=index, item=filled(1, 0)).ok()
        for _ in range(20):
            pop = client.op("TensorListPopBack", input_handle="list", query={"return": "none"})
            pop.ok()
        assert client.metrics()["tensord_memory_used_bytes"] < 5 * MIB


@pytest.mark.parametrize(
    "description",
    [
        '{"element_shape":-1,"runs":[[1,[3]]]}',
        '{"element_shape":-1,"runs":[[3,[2]]]}',
        '{"element_shape":[3],"runs":[[2,[2]]]}',
        '{"element_shape":-12,"runs":[[2,[2]]]}',
        '{"element_shape":-1,"runs":[[0,[1]],[2,[2]]]}',
        '{"element_shape":-1,"runs":[[2,[2]],]}',
        '{"element_shape":-1,"runs":[[2.0,[2]]]}',
        '{"element_shape":-1,"runs":[[2,[-2]]]}',
        '{"element_shape":-1,"runs":[[2,[2]],[99999999999999999999,null]]}',
        '{"element_shape":-1,"runs":[[4,[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]]]}',
        '{"element_shape":-1,"runs":"[[2,[2]]]"}',
        '{"runs":[[2,[2]]]}',
    ],
)
def test_a_description_that_does_not_fit_its_list_is_refused(client, description):
    def file(text):
        return save({"a": np.uint8([1, 2, 3, 4])}, {"tensord": '{"lists":{"a":' + text + "}}"})

    assert '"a": its description' in client.request("POST", "/v1/import", file(description)).error(
        400
    )
    spaced = '{"element_shape": [ -1 ], "runs": [ [1, null] , [ 2 , [ 2 ] ] ] }'
    client.request("POST", "/v1/import", file(spaced)).ok()
    assert_same(client.get("a").ok()["elements"], [None, np.uint8([1, 2]), np.uint8([3, 4])])

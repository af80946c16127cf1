"""GET with ?slice=, against NumPy."""

import random

import numpy as np
import pytest
from support import assert_same


def random_term(rng):
    """Returns an index, and its text."""
    kind = rng.random()
    if kind < 0.1:
        return ..., "..."
    if kind < 0.2:
        return None, "None"
    if kind < 0.4:
        index = rng.randint(-4, 3)
        return index, str(index)
    start, stop = (rng.choice([None, None, rng.randint(-7, 7), 10**12]) for _ in range(2))
    step = rng.choice([None, None, 1, -1, -1, 2, -2, 3, -(10**12)])
    parts = (start, stop) if step is None and rng.random() < 0.7 else (start, stop, step)
    return slice(*parts), ":".join("" if part is None else str(part) for part in parts)


@pytest.mark.parametrize("shape", [(), (6,), (4, 5), (3, 0, 2), (3, 4, 2, 5)], ids=str)
def test_slices_agree_with_numpy(wire_client, shape):
    rng = random.Random(len(shape))
    array = np.arange(np.prod(shape), dtype=np.int16).reshape(shape)
    wire_client.create(w=array)
    for _ in range(300):
        terms = [random_term(rng) for _ in range(rng.randint(1, len(shape) + 1))]
        text = rng.choice([",", ", "]).join(text for _, text in terms)
        reply = wire_client.get("w", slice=text)
        try:
            expected = np.asarray(array[tuple(index for index, _ in terms)])
        except IndexError:
            assert reply.status == 400, text
        else:
            assert_same(reply.ok(), {"name": "w", "version": 1, "data": expected}, path=text)


def test_a_slice_needs_no_escapes(client):
    array = np.arange(24, dtype=np.int32).reshape(4, 3, 2)
    client.create(w=array)
    reply = client.request("GET", "/v1/variables/w?slice=1:3,::-1,...")
    assert_same(reply.ok()["data"], array[1:3, ::-1, ...])


@pytest.mark.parametrize(
    "text", ["::0", "1:2:3:4", "a", "1.5", ",", "1,,2", "..", "[0, 1],2", "0 1"]
)
def test_a_malformed_slice_is_refused(client, text):
    client.create(w=np.zeros((3, 3, 3)))
    client.get("w", slice=text).error(400, "invalid_argument")


def test_a_list_has_no_slices(client):
    client.op("TensorListFromTensor", tensor=[1, 2], store_as="w").ok()
    assert "list" in client.get("w", slice="0").error(400, "invalid_argument")

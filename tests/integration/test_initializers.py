"""Variables made on the server, whole or as shards."""

import numpy as np
import pytest
from support import DTYPES, FLOATS, INTEGERS, SAFETENSORS, assert_same

RANDOM_TYPES = ["uniform", "normal", "truncated_normal"]


@pytest.fixture
def client(server):
    with server.client(SAFETENSORS) as client:
        yield client


def initialize(client, dtype, shape, shard=None, **initializer):
    body = {"dtype": str(dtype), "shape": shape, "initializer": initializer}
    client.create(w=body | ({"shard": shard} if shard else {}))
    return client.read("w")


@pytest.mark.parametrize("shape", [[], [0, 2], [3, 37]])
def test_zeros_and_constants(client, shape):
    for dtype in DTYPES:
        assert_same(initialize(client, dtype, shape, type="zeros"), np.zeros(shape, dtype))
        value = dtype.type(7)
        made = initialize(client, dtype, shape, type="constant", value=value.item())
        assert_same(made, np.full(shape, value))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("initializer", "mean", "stddev", "bounds"),
    [
        ({"type": "uniform"}, 0.5, 12**-0.5, (0, 1)),
        ({"type": "uniform", "min": -3, "max": 1}, -1, 4 * 12**-0.5, (-3, 1)),
        ({"type": "normal"}, 0, 1, (-7, 7)),
        ({"type": "normal", "mean": 2, "stddev": 0.5}, 2, 0.5, (-2, 6)),
        # Cut at two standard deviations, which leaves 0.8796 of one.
        ({"type": "truncated_normal", "mean": 1, "stddev": 2}, 1, 2 * 0.8796, (-3, 5.001)),
    ],
)
def test_random_floats_have_their_distribution(client, dtype, initializer, mean, stddev, bounds):
    values = initialize(client, dtype, [500, 400], seed=1, **initializer).astype(np.float64)
    assert values.mean() == pytest.approx(mean, abs=0.015 * stddev)
    assert values.std() == pytest.approx(stddev, rel=0.01)
    assert bounds[0] <= values.min() and values.max() < bounds[1]


def test_uniform_integers_fill_a_half_open_range(client):
    for dtype in INTEGERS:
        values = initialize(client, dtype, [1000], type="uniform", min=3, max=8, seed=1)
        assert_same(np.unique(values), np.arange(3, 8, dtype=dtype))


@pytest.mark.parametrize("kind", RANDOM_TYPES)
def test_a_seed_decides_the_values(client, start_server, kind):
    def made(client, **seed):
        return initialize(client, "float32", [2000, 300], type=kind, **seed)

    with start_server("--threads", 1).client(SAFETENSORS) as other:
        assert_same(made(other, seed=5), made(client, seed=5))
    assert np.mean(made(client, seed=5) == made(client, seed=6)) < 0.01
    assert np.mean(made(client) == made(client)) < 0.01


@pytest.mark.parametrize("kind", RANDOM_TYPES)
def test_a_shard_has_its_rows_of_the_whole_table(client, kind):
    whole = initialize(client, "float32", [10, 7], type=kind, seed=2)
    for index in range(3):
        rows, shard = whole[index::3], {"index": index, "count": 3, "shape": [10, 7]}
        assert_same(initialize(client, "float32", rows.shape, shard, type=kind, seed=2), rows)
        assert client.listing()[0]["shard"] == shard


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"initializer": {"type": "gaussian"}}, "gaussian"),
        ({"initializer": {}}, "type"),
        ({"initializer": "zeros"}, "initializer"),
        ({"initializer": {"type": "constant"}}, "value"),
        ({"initializer": {"type": "constant", "value": 300}, "dtype": "int8"}, "300"),
        ({"initializer": {"type": "normal", "std": 1}}, "std"),
        ({"initializer": {"type": "normal", "stddev": -1}}, "stddev"),
        ({"initializer": {"type": "normal", "seed": 1.5}}, "seed"),
        ({"initializer": {"type": "normal"}, "dtype": "int32"}, "int32"),
        ({"initializer": {"type": "uniform"}, "dtype": "bool"}, "bool"),
        ({"initializer": {"type": "uniform", "min": 2, "max": 1}}, "min"),
        ({"shape": [-1]}, "shape"),
        ({"shape": [1] * 17}, "shape"),
        ({"dtype": "complex64"}, "complex64"),
        ({"data": [1, 2]}, "data"),
        ({"shard": {"index": 0, "count": 2, "shape": [9]}}, "shard"),
    ],
)
def test_a_bad_initializer_is_refused(client, change, named):
    body = {"dtype": "float32", "shape": [2], "initializer": {"type": "zeros"}} | change
    assert named in client.put("w", body).error(400, "invalid_argument")
    assert client.listing() == []

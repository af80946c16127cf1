"""A long list travels packed, in both directions."""

import numpy as np
import pytest
from helpers import DTYPES, assert_same, random_bits

import tensord


def ragged(length, dtype):
    """Runs of scalars, vectors, empty and larger elements, and unset ones."""
    rng, elements = np.random.default_rng(0), []
    shapes = [None, (), (3,), (0, 2), (2, 1, 70)]
    while len(elements) < length:
        shape = shapes[rng.integers(len(shapes))]
        for _ in range(rng.integers(1, 5)):
            elements.append(None if shape is None else random_bits(shape, dtype, len(elements)))
    return tensord.TensorList(dtype, -1, elements[:length])


def assert_same_list(actual, expected):
    assert len(actual) == len(expected)
    for element, wanted in zip(actual.elements, expected.elements, strict=True):
        if wanted is None:
            assert element is None
        else:
            assert_same(element, wanted)
            assert type(element) is np.ndarray
            assert element.flags.owndata and element.flags.writeable


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_survives(client, dtype):
    value = ragged(1200, dtype)
    assert_same_list(client.create("l", value).read(), value)


@pytest.mark.parametrize("length", [256, 257, 1000, 1001, 9000])
def test_lists_on_either_side_of_each_threshold_survive(either, length, tmp_path):
    value = ragged(length, "float64")
    assert_same_list(either.create("l", value).read(), value)
    either.export(tmp_path / "file")
    assert_same_list(either.load(tmp_path / "file", if_exists="replace")[0].read(), value)


def test_ops_take_and_give_long_lists_among_other_outputs(client):
    narrow, wide = ragged(1500, "int8"), ragged(1100, "int64")
    narrow.elements[-1] = np.arange(3, dtype="i1")
    rows = random_bits((600, 2), "float16")
    batch = client.batch()
    batch.ops.TensorListFromTensor(tensor=rows)
    batch.ops.TensorListPopBack(input_handle=narrow)
    batch.ops.TensorListPushBack(input_handle=wide, tensor=np.array(7))
    batch.ops.TensorListFromTensor(tensor=rows)
    first, (popped, last), pushed, second = batch.run()
    assert_same_list(first, tensord.TensorList("float16", [2], rows))
    assert_same_list(second, first)
    assert_same_list(popped, tensord.TensorList("int8", -1, narrow.elements[:-1]))
    assert_same(last, narrow[-1])
    assert_same_list(pushed, tensord.TensorList("int64", -1, [*wide.elements, np.array(7)]))


def test_a_list_too_long_for_a_safetensors_header_is_read(client):
    rows = np.arange(1_500_000, dtype="f4").reshape(-1, 1)
    stored = client.ops.TensorListFromTensor(tensor=rows, store_as="l")
    assert_same(np.array(stored.read().elements), rows)


def test_a_list_of_the_greatest_length_is_read(client):
    stored = client.ops.TensorListReserve(
        element_shape=[], num_elements=1 << 24, element_dtype="int32", store_as="l"
    )
    client.ops.TensorListSetItem(input_handle=stored, index=(1 << 24) - 1, item=5)
    elements = stored.read().elements
    assert (len(elements), elements[0], elements[-1]) == (1 << 24, None, 5)


def test_a_bad_element_of_a_long_list_is_refused(client):
    with pytest.raises(tensord.InvalidArgument, match=r"elements\.1500 has dtype int64"):
        client.create("l", tensord.TensorList("int8", [], [1] * 1500 + [np.array(1)]))
    with pytest.raises(tensord.InvalidArgument, match=r"shape \[2\], but element_shape is \[\]"):
        client.create("l", tensord.TensorList("int8", [], [1] * 1500 + [[1, 2]]))

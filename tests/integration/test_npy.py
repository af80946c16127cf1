"""Variables as .npy files."""

import io

import numpy as np
import pytest
from support import DTYPES, NPY, assert_same

NUMPY_DTYPES = [dtype for dtype in DTYPES if dtype.name != "bfloat16"]
SENDS = {"Content-Type": NPY}
SHAPES = [(), (0,), (5,), (3, 0, 2), (2, 3, 4)]


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def counting(dtype, shape):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)], ids=str)
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("byte_order", ["<", ">"])
def test_files_read_as_numpy_saves_them(client, version, order, byte_order):
    for dtype in NUMPY_DTYPES:
        for shape in SHAPES:
            array = counting(dtype, shape)
            file = saved(array.astype(dtype.newbyteorder(byte_order), order), version)
            assert_same(client.put("w", file, SENDS, if_exists="replace").ok()["data"], array)


def test_numpy_loads_what_get_gives(client):
    for dtype in NUMPY_DTYPES:
        for shape in SHAPES:
            client.create(w=counting(dtype, shape))
            reply = client.get("w", {"Accept": NPY})
            assert reply.headers.get_content_type() == NPY
            assert_same(np.load(io.BytesIO(reply.body)), counting(dtype, shape))


def test_a_large_transposed_file_and_a_slice_of_it(client):
    array = counting(">f4", (700, 901)).T
    client.put("w", saved(array), SENDS).ok()
    for text, expected in [("...", array), ("5:2:-1,::3", array[5:2:-1, ::3])]:
        reply = client.get("w", {"Accept": NPY}, slice=text)
        assert_same(np.load(io.BytesIO(reply.body)), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "named"),
    [("c8", "c8"), ("U3", "U3"), ("O", "O"), ("M8[s]", "M8"), ([("a", "i4")], "structured")],
    ids=str,
)
def test_other_dtypes_are_refused_by_name(client, dtype, named):
    assert named in client.put("w", saved(np.zeros(2, dtype)), SENDS).error(400)


def test_a_file_of_the_wrong_length_is_refused(client):
    file = saved(np.int16([1, 2, 3]))
    for damaged in [*(file[:length] for length in range(len(file))), file + b"\0"]:
        client.put("w", damaged, SENDS).error(400, "invalid_argument")
    assert client.listing() == []


def test_what_npy_cannot_hold_is_refused(client):
    a_list = {"element_dtype": "int8", "element_shape": -1, "elements": []}
    client.create(half={"dtype": "bfloat16", "data": [1]}, several=a_list)
    assert "bfloat16" in client.get("half", {"Accept": NPY}).error(400)
    assert "list" in client.get("several", {"Accept": NPY}).error(400)

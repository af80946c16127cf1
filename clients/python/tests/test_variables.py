import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import DTYPES, assert_same, random_bits

import tensord


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_and_shape_comes_back_bit_for_bit(either, dtype):
    for shape in [(), (0,), (3, 0), (1,), (7, 3), (2, 3, 4), (5000, 9)]:
        data = random_bits(shape, dtype)
        variable = either.create("v", data, if_exists="replace")
        assert (variable.dtype, variable.shape, variable.nbytes) == (dtype, shape, data.nbytes)
        result = variable.read()
        assert_same(result, data)
        assert result.flags.writeable and result.flags.owndata and result.flags.c_contiguous


@pytest.mark.parametrize(
    "arrange",
    [
        np.asfortranarray,
        lambda a: a.astype(">f4"),
        lambda a: a.astype(">f4")[::-1, ::2],
        lambda a: np.broadcast_to(a[0], a.shape),
        lambda a: np.frombuffer(b"x" + a.tobytes(), "f4", offset=1).reshape(a.shape),
        lambda a: a.view(np.recarray),
        memoryview,
    ],
    ids=["fortran", "big-endian", "strided", "broadcast", "unaligned", "subclass", "buffer"],
)
def test_any_memory_layout_means_the_same(either, arrange):
    given = arrange(np.arange(24, dtype="f4").reshape(4, 6))
    expected = np.array(given, "f4", order="C")
    variable = either.create("v", given)
    either.ops.ScatterAdd(ref=variable, indices=np.arange(8, dtype=">i2")[::2] // 2, updates=given)
    assert_same(variable.read(), 2 * expected)


def test_create_converts_and_fills(either):
    assert_same(
        either.create("a", [[1, 2]], dtype="bfloat16").read(), np.array([[1, 2]], "bfloat16")
    )
    assert_same(either.create("b", np.ones(2), dtype=np.int8).read(), np.ones(2, "i1"))
    assert_same(either.create("c", shape=4).read(), np.zeros(4, "f4"))
    assert_same(
        either.create("d", [2**64 - 1, 1], dtype="uint64").read(), np.array([2**64 - 1, 1], "u8")
    )
    constant = {"type": "constant", "value": np.float32("inf")}
    assert_same(either.create("e", shape=(), initializer=constant).read(), np.array(np.inf, "f4"))
    assert (
        0.9 < either.create("f", shape=np.array([99, 99]), initializer="normal").read().std() < 1.1
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either data or a shape"),
        ({"data": [1], "initializer": "zeros"}, "not both"),
        ({"data": [1], "shape": (2,)}, r"shape \[1\], expected \[2\]"),
        ({"data": [[1], [1, 2]]}, "data is not a tensor"),
        ({"data": [2.5], "dtype": "int32"}, "2.5"),
        ({"data": [300], "dtype": "int8"}, "300"),
        ({"data": [1e300], "dtype": "float32"}, r"1e\+300"),
        ({"data": np.ones(2, "complex64")}, "complex64"),
        ({"shape": (2,), "dtype": "floa"}, "floa is not one of"),
        ({"shape": (2, -1)}, "-1"),
        ({"shape": (2.0,)}, "2.0"),
        ({"shape": (2,), "initializer": "gaussian"}, "gaussian"),
        ({"shape": (2,), "if_exists": "overwrite"}, "overwrite"),
    ],
)
def test_bad_create_is_refused(either, arguments, message):
    with pytest.raises(tensord.InvalidArgument, match=message):
        either.create("v", **arguments)
    assert either.variables() == []


def test_if_exists(either):
    either.create("v", [1, 2, 3])
    with pytest.raises(tensord.AlreadyExists):
        either.create("v", [4, 5, 6])
    with pytest.raises(tensord.Conflict):
        either.create("v", [4, 5, 6, 7], if_exists="keep")
    assert either.create("v", [4, 5, 6], if_exists="keep").read().tolist() == [1, 2, 3]
    assert either.create("v", [7], if_exists="replace").read().tolist() == [7]


def test_names_stay_text(either):
    names = ["dense/kernel:0", "a b+c%2F?#&", "é😀", 'x"version":7,\\"version\\":8', "ops.0.grad"]
    for name in names:
        written = either.ops.AssignAdd(ref=either.create(name, [1]), value=[1])
        assert (written.name, written.version_seen) == (name, 2)
        assert [found.name for found in either.variables(name[:-1])] == [name]
    assert [found.name for found in either.variables()] == sorted(names)
    with pytest.raises(tensord.InvalidArgument):
        either.create("line\r\nbreak", [1])


def test_lookup_and_delete(either):
    variable = either.create("v", np.arange(6).reshape(3, 2))
    assert "v" in either and "w" not in either
    assert (len(variable), variable.ndim, variable.size) == (3, 2, 6)
    assert [row.tolist() for row in either.variable("v")] == [[0, 1], [2, 3], [4, 5]]
    assert np.asarray(either["v"], float).sum() == 15
    with pytest.raises(tensord.InvalidArgument, match="expected a list"):
        either.stored_list("v")
    variable.delete()
    either.delete(variable, missing_ok=True)
    for use in (variable.read, variable.delete, lambda: either["v"], lambda: variable[0]):
        with pytest.raises(tensord.NotFound, match="v"):
            use()


def test_stored_lists(either):
    stored = either.create("l", tensord.TensorList("int16", [-1], [[1, 2], None, np.ones(1, "i2")]))
    assert (stored.element_dtype, stored.element_shape, len(stored)) == ("int16", (-1,), 3)
    either.ops.TensorListPushBack(input_handle=stored, tensor=[7, 8, 9])
    assert [e if e is None else e.tolist() for e in stored] == [[1, 2], None, [1], [7, 8, 9]]
    rest, last = either.ops.TensorListPopBack(input_handle="l")
    assert (rest.name, rest.version_seen, last.tolist()) == ("l", 3, [7, 8, 9])
    assert len(either.create("empty", tensord.TensorList("float32")).read()) == 0
    with pytest.raises(tensord.InvalidArgument, match="expected a tensor"):
        either.variable("l")


def test_a_list_longer_than_one_system_call_takes(client):
    elements = list(np.arange(6000, dtype="f4").reshape(3000, 2))
    assert_same(
        np.stack(client.create("l", tensord.TensorList("f4", -1, elements)).read().elements),
        np.stack(elements),
    )


def test_if_match(client):
    variable = client.create("v", [1])
    value, etag = variable.read_with_etag()
    assert etag == variable.etag
    client.ops.Assign(ref=variable, value=value + 1, if_match=etag)
    for stale in (
        lambda: client.ops.Assign(ref=variable, value=[9], if_match=etag),
        lambda: client.create("v", [9], if_exists="replace", if_match=etag),
        lambda: variable.delete(if_match=etag),
    ):
        with pytest.raises(tensord.FailedPrecondition):
            stale()
    with pytest.raises(tensord.InvalidArgument, match="if_match"):
        variable.delete(if_match="a\r\nb")
    assert (variable.read().tolist(), variable.version, variable.version_seen) == ([2], 2, 1)
    variable.delete(if_match=variable.etag)


def test_slow_modules_are_imported_only_when_needed(client):
    client.create("half", [1.5], dtype="bfloat16")
    script = f"""
import sys, tensord
client = tensord.connect({client.urls[0]!r})
client.create("v", [1.0]).read()
assert not {{"ml_dtypes", "ssl", "torch", "ray", "pytest", "http.client"}} & set(sys.modules)
assert client.create("copy", client["half"].read()).dtype.name == "bfloat16"
assert tensord.testing.server
"""
    subprocess.run(
        [sys.executable, "-c", script], check=True, cwd=Path(tensord.__file__).parents[1]
    )

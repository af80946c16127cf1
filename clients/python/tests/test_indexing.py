import numpy as np
import pytest
from helpers import DTYPES, assert_same, random_bits


def random_item(rng, sizes):
    """An index for the next axes, now and then a wrong one, and how many axes it takes."""
    size = sizes[0] if sizes else 1
    reach = size + (rng.random() < 0.05)

    def bound():
        return None if rng.random() < 0.4 else int(rng.integers(-size - 2, size + 3))

    match rng.choice(9, p=[0.17, 0.25, 0.1, 0.07, 0.07, 0.15, 0.07, 0.1, 0.02]):
        case 0:
            return rng.integers(-reach, max(reach, 1)), 1
        case 1:
            return slice(bound(), bound(), rng.choice([None, 1, 2, 3, 6, -1, -2, -3, 2**70])), 1
        case 2:
            return slice(None), 1
        case 3:
            return None, 0
        case 4:
            return ..., int(rng.integers(len(sizes) + 1))
        case 5:
            shape = [(), (2,), (1,), (3, 1), (3, 2)][rng.integers(5)]
            return rng.integers(-reach, max(reach, 1), shape, rng.choice(["i1", "i4", "i8"])), 1
        case 6:
            return rng.integers(max(reach, 1), size=rng.choice([0, 2])).tolist(), 1
        case 7:
            taken = int(rng.integers(1, 3))
            return rng.random((reach, *sizes[1:taken])) < 0.5, taken
    return bool(rng.integers(2)), 0


def random_index(rng, shape):
    items, axis = [], 0
    while rng.random() < (0.8 if axis < len(shape) else 0.1):
        item, taken = random_item(rng, shape[axis:])
        items.append(item)
        axis += taken
    return items[0] if len(items) == 1 and rng.random() < 0.5 else tuple(items)


def random_value(rng, shape):
    """A value that broadcasts to `shape`."""
    kept = shape[rng.integers(len(shape) + 1) :] if rng.random() < 0.5 else shape
    return rng.integers(1000, size=[1 if rng.random() < 0.2 else size for size in kept])


@pytest.mark.filterwarnings("error:Out of bound index")  # which newer NumPy refuses too
@pytest.mark.parametrize("seed", range(25))
def test_reads_and_writes_agree_with_numpy(either, seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([0, 1, 2, 3, 5, 8], seed % 5, p=[0.04, 0.1, 0.16, 0.2, 0.3, 0.2]))
    local = random_bits(shape, "int32", seed)
    remote = either.create("v", local)
    for _ in range(150):
        index = random_index(rng, local.shape)
        try:
            expected = local[index]
        except (IndexError, DeprecationWarning):
            with pytest.raises(IndexError):
                remote[index]
            with pytest.raises(IndexError):
                remote[index] = 0
            continue
        actual = remote[index]
        assert type(actual) is type(expected), index
        assert_same(actual, expected)
        assert np.isscalar(actual) or (actual.flags.owndata and actual.flags.writeable)

        value = random_value(rng, expected.shape)
        remote[index] = value
        local[index] = np.broadcast_to(value, expected.shape)
        assert_same(remote.read(), local)


@pytest.mark.parametrize("dtype", DTYPES)
def test_values_are_converted_as_numpy_converts_them(either, dtype):
    local = np.zeros((5, 2), dtype)
    remote = either.create("v", local)
    for target in (local, remote):
        target[0] = 1
        target[[1, 3]] = np.array([2.5, 0])
        target[4, ::-1] = np.array([[[3, 4]]])
    assert_same(remote[...], local)


def test_bad_indices_and_values_change_nothing(either):
    remote = either.create("v", shape=(4, 2))
    for index in [1.0, "a", [0.5], (0, 0, 0), [0, 4], -5, 2**70, np.array([2**63], "u8"), [True]]:
        with pytest.raises(IndexError):
            remote[index] = 1
    with pytest.raises(ValueError, match="zero"):
        remote[::0]
    with pytest.raises(ValueError, match=r"\(3,\) into shape \(2, 2\)"):
        remote[:2] = [1, 2, 3]
    assert remote.version == 1


def test_a_handle_reads_a_variable_that_was_reshaped(client):
    remote = client.create("v", [1, 2])
    client.ops.Assign(ref=remote, value=[1, 2, 3], validate_shape=False)
    assert remote[:].tolist() == [1, 2, 3]

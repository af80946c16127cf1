"""The dtypes, and strict comparison of documents that hold arrays."""

import ml_dtypes
import numpy as np

FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]


def assert_same(actual, expected, tolerance=None, path="value"):
    """Arrays must agree in dtype, shape and bits (NaN payloads aside), or within (rtol, atol)."""
    if isinstance(expected, np.ndarray):
        assert isinstance(actual, np.ndarray), f"{path} is {actual!r}, not a tensor"
        found, wanted = (actual.dtype, actual.shape), (expected.dtype, expected.shape)
        assert found == wanted, f"{path} is {found}, not {wanted}"
        for at in map(tuple, np.argwhere(~_agree(actual, expected, tolerance))[:1].tolist()):
            raise AssertionError(f"{path}{list(at)} is {actual[at]}, not {expected[at]}")
    elif isinstance(expected, dict):
        assert isinstance(actual, dict), f"{path} is {actual!r}, not an object"
        assert set(actual) == set(expected), f"{path} has {list(actual)}, not {list(expected)}"
        for key, value in expected.items():
            assert_same(actual[key], value, tolerance, f"{path}.{key}")
    elif isinstance(expected, list):
        assert isinstance(actual, list), f"{path} is {actual!r}, not {expected!r}"
        assert len(actual) == len(expected), f"{path} has {len(actual)} items, not {len(expected)}"
        for position, value in enumerate(expected):
            assert_same(actual[position], value, tolerance, f"{path}.{position}")
    else:
        same = type(actual) is type(expected) and actual == expected
        assert same, f"{path} is {actual!r}, not {expected!r}"


def _agree(actual, expected, tolerance):
    if expected.dtype not in FLOATS:
        return actual == expected
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    if tolerance:
        return np.isclose(actual, expected, *tolerance, equal_nan=True)
    same_bits = actual.view(np.uint64) == expected.view(np.uint64)
    return same_bits | (np.isnan(actual) & np.isnan(expected))

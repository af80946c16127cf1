"""Keeps tokens out of saved pickles, and finds them again for the clients that are loaded."""

import hashlib
import sys
import traceback

from tensord._environment import token_or_default

UNPICKLED_HINT = (
    "This client comes from a pickle, which holds no token: in this process, call "
    "tensord.connect with the same URLs and the token, or set TENSORD_TOKEN to the one it had"
)

# The packages and modules whose pickles go to a copy or to a worker process, and never to a file.
_FOR_WORKERS = (
    "copy.",
    "multiprocessing.reduction.",
    "ray._common.",
    "ray._private.",
    "ray.remote_function.",
    "ray.util.client.",
)
# Ray's pickler also writes checkpoints, so what counts is who called it.
_PASSED_OVER = ("tensord.", "ray.cloudpickle.")

# The token that this process was last given for each URL.
_given: dict[str, str] = {}


def is_pickling_for_worker() -> bool:
    """Pickle does not tell an object where it is going, so this looks at who called pickle."""
    frames = traceback.walk_stack(sys._getframe())
    modules = (f"{frame.f_globals.get('__name__')}." for frame, _ in frames)
    caller = next((module for module in modules if not module.startswith(_PASSED_OVER)), "")
    return caller.startswith(_FOR_WORKERS)


def fingerprint(url: str, token: str) -> bytes:
    """Recognizes the token given for a URL. It is too short to give the token away."""
    return hashlib.sha256(f"{url} {token}".encode(errors="replace")).digest()[:3]


def remember(url: str, token: str, *, overrides: bool) -> None:
    """A token from `connect` overrides an earlier one. One that came in a pickle may be older."""
    if overrides or url not in _given:
        _given[url] = token


def find(url: str, fingerprints: frozenset[bytes]) -> str:
    """The token for an unpickled client, or "".

    $TENSORD_TOKEN does not say which servers it is for, so it goes only where it went before.
    """
    default = token_or_default(None)
    return _given.get(url) or (default if fingerprint(url, default) in fingerprints else "")

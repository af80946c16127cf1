"""A case file is xz-compressed JSON, one case a line:

id         the op, the seed and the case's number
op, args   the request
variables  what is stored beforehand, by name
refused    why the request must get 400 and change nothing; or else
outputs    each output's value, or the name of the variable that it reports
written    the new value of each variable that the op writes
tolerance  [rtol, atol], where the order of floating-point operations is not specified
"""

import lzma
from pathlib import Path

from support.wire import decode_json

COMMITTED = Path(__file__).with_name("cases.jsonl.xz")


def read_cases(path=COMMITTED):
    with lzma.open(path) as lines:
        return [decode_json(line) for line in lines]


def write_cases(path, encoded_cases):
    with lzma.open(path, "wb") as file:
        file.writelines(case + b"\n" for case in encoded_cases)

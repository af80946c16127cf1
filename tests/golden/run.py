"""Runs a case file against a new server, on both wires, alone and in batches."""

import argparse
import sys
from itertools import product

import numpy as np
from support import WIRES, Server, assert_same

from .cases import COMMITTED, read_cases

COUNT_UP = {"op": "AssignAdd", "ref": "counter", "value": 1}


def check_case(client, case, batched):
    """Raises AssertionError unless the reply and every variable are as the case says."""
    variables = case["variables"]
    before = {
        name: client.put(name, value, if_exists="replace").ok() for name, value in variables.items()
    }
    written = case.get("written", {})
    after = {name: variable(name, value, before[name]) for name, value in variables.items()}
    for name, value in written.items():
        after[name] = variable(name, value, before.get(name), writes=1)
    try:
        outputs = send_in_batch(client, case) if batched else send_alone(client, case)
        for name, expected in after.items():
            tolerance = case.get("tolerance") if name in written else None
            assert_same(client.get(name).ok(), expected, tolerance, name)
    finally:
        for name in after:
            client.delete(name)
    if "refused" not in case:
        expected = {
            output: after[value] if isinstance(value, str) else value
            for output, value in case["outputs"].items()
        }
        assert_same(outputs, expected, case.get("tolerance"), "reply")


def variable(name, value, previous, writes=0):
    """What GET gives for a variable that was `previous`, and now holds `value`."""
    version = (previous["version"] if previous else 0) + writes
    if isinstance(value, dict):
        return {"name": name, "version": version, "length": len(value["elements"]), **value}
    return {"name": name, "version": version, "data": value}


def send_alone(client, case):
    reply = client.op(case["op"], query={"return": "full"}, **case["args"])
    return reply.error(400, "invalid_argument") if "refused" in case else reply.ok()


def send_in_batch(client, case):
    """Between two other writes, which must stand or fall with the case."""
    client.create(counter=np.int32(0))
    ops = [COUNT_UP, {"op": case["op"], **case["args"]}, COUNT_UP]
    reply = client.batch(ops, **{"return": "full"})
    outputs = reply.error(400) if "refused" in case else reply.ok()["results"][1]
    assert client.read("counter") == (0 if "refused" in case else 2)
    return outputs


def failures(client, cases, batched):
    """Yields a line for each case that fails."""
    for case in cases:
        try:
            check_case(client, case, batched)
        except AssertionError as failure:
            reason = f" ({case['refused']})" if "refused" in case else ""
            yield f"{case['id']}{reason}: {str(failure).splitlines()[0]}"
        except OSError as failure:
            raise RuntimeError(f"{case['id']} lost the connection") from failure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", default=COMMITTED)
    parser.add_argument("--only", default="", help="run the cases whose id starts with this")
    parser.add_argument("--wire", choices=WIRES, help="use one wire")
    options = parser.parse_args()
    cases = [case for case in read_cases(options.file) if case["id"].startswith(options.only)]
    failed = False
    with Server() as server:
        for wire, batched in product([options.wire] if options.wire else WIRES, (False, True)):
            with server.client(WIRES[wire]) as client:
                lines = list(failures(client, cases, batched))
            mode = "batched" if batched else "alone"
            summary = f"{wire}, {mode}: {len(cases) - len(lines)} of {len(cases)} cases pass"
            print(*lines, summary, sep="\n", flush=True)
            failed |= bool(lines)
    return failed


if __name__ == "__main__":
    sys.exit(main())

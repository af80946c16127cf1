"""Makes seeded random cases for every op, with TensorFlow deciding each result and refusal."""

import argparse
import multiprocessing
import os
import sys

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

from support.wire import encode_json

from .cases import write_cases
from .draw import Draw
from .families import MAKERS
from .record import record

PATIENCE_SECONDS = 60


def make_case(seed, number, op):
    draw = Draw(seed, number)
    return {"id": f"{op}-{seed}-{number}", "op": op, **record(draw, op, MAKERS[op](draw, op))}


def work(pipe, seed, jobs):
    for number, op in jobs:
        pipe.send_bytes(encode_json(make_case(seed, number, op)))


def make_cases(seed, jobs):
    """Works in a child process, because some inputs abort TensorFlow. Those are left out."""
    context = multiprocessing.get_context("fork")
    done = 0
    while done < len(jobs):
        reader, writer = context.Pipe(duplex=False)
        worker = context.Process(target=work, args=(writer, seed, jobs[done:]))
        worker.start()
        writer.close()
        for case in receive_all(reader):
            done += 1
            yield case
        worker.join(timeout=5)
        worker.kill()
        if done < len(jobs):
            if worker.exitcode == 1:
                sys.exit(f"the generator failed on {jobs[done]}")
            print(f"TensorFlow did not survive {jobs[done]}", file=sys.stderr)
            done += 1


def receive_all(reader):
    with reader:
        try:
            while reader.poll(PATIENCE_SECONDS):
                yield reader.recv_bytes()
        except EOFError:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="where to write the cases")
    parser.add_argument("--count", type=int, default=40 * len(MAKERS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--op", nargs="+", choices=MAKERS, default=list(MAKERS), metavar="OP")
    options = parser.parse_args()
    jobs = [(n, options.op[n * len(options.op) // options.count]) for n in range(options.count)]
    write_cases(options.file, list(make_cases(options.seed, jobs)))


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Trains skip-gram word embeddings on a tensord server, then prints some words' neighbours.

Each worker process pulls the rows for a stretch of text, computes their gradients with NumPy, and
pushes them to the server, which applies Adagrad. With one worker, a seed fixes every bit of the
result, even if the server is killed and restarted on the way.
"""

import argparse
import array
import codecs
import gzip
import io
import itertools
import math
import multiprocessing
import multiprocessing.connection
import os
import re
import sys
import time
import unicodedata
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import tensord

Array = NDArray[Any]

# Text is cut into spans whose words share their negative samples, so that a span's scores are one
# matrix product.
SPAN, SHARED_NEGATIVES, SPANS_PER_STEP = 32, 16, 32
NEGATIVES_PER_PAIR = 5
SUBSAMPLING = 1e-4
MIN_EXPECTED_REPEATS = 100  # a word this rare is never dropped, so small texts keep their words

# Bytes that are not UTF-8 are most likely from a Windows editor.
codecs.register_error(
    "windows",
    lambda e: (e.object[e.start : e.end].decode("cp1252", "replace"), e.end),  # type: ignore
)


def read_blocks(path: Path) -> Iterator[str]:
    """The text of a plain, gzip or dictzip file in UTF-8, UTF-16 or Windows-1252."""
    with path.open("rb") as file:
        raw: Any = gzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file  # noqa: SIM115
        wide = raw.peek(2)[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        text = io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", errors="windows")
        while block := text.read(1 << 20):
            yield fold(block + text.readline())


def fold(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def read_corpus(path: Path, min_count: int) -> tuple[list[str], Array]:
    """The vocabulary, commonest first, and the text as positions in it."""
    marks = "".join(c for c in map(chr, range(1 << 16)) if unicodedata.category(c)[0] == "M")
    word = re.compile(rf"[^\W\d_]+(?:[{marks}]+[^\W\d_]*)*")
    numbers: dict[str, int] = defaultdict(lambda: len(numbers))
    text = array.array("i")
    for block in read_blocks(path):
        text.extend(map(numbers.__getitem__, word.findall(block)))

    counts = np.bincount(np.asarray(text), minlength=len(numbers))
    kept = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts >= min_count)]
    ranks = np.full(len(numbers), -1, np.int32)
    ranks[kept] = np.arange(len(kept))
    tokens, words = ranks[np.asarray(text)], list(numbers)
    return [words[number] for number in kept], tokens[tokens >= 0]


@dataclass
class Table:
    rows: tensord.Variable
    accum: tensord.Variable


@dataclass
class Job:
    """What a worker needs. Clients and handles can be pickled, so they travel with it."""

    client: tensord.Client
    inputs: Table
    outputs: Table
    counts: Array
    options: argparse.Namespace


def create_table(client: tensord.Client, name: str, shape: tuple[int, int], **fill: Any) -> Table:
    start = {"type": "constant", "value": 0.1}
    return Table(
        client.create(name, shape=shape, initializer=fill, if_exists="replace"),
        client.create(f"{name}/accum", shape=shape, initializer=start, if_exists="replace"),
    )


def pair_weights(window: int) -> Array:
    """How much each word of a span counts each other word, and then each negative sample."""
    distance = np.abs(np.subtract.outer(np.arange(SPAN), np.arange(SPAN)))
    near = np.where(distance > 0, np.maximum(window + 1 - distance, 0) / window, 0)
    negative = near.sum(1, keepdims=True) * NEGATIVES_PER_PAIR / SHARED_NEGATIVES
    return np.hstack([near, negative.repeat(SHARED_NEGATIVES, 1)]).astype(np.float32)


def gradients(inputs: Array, outputs: Array, weights: Array) -> tuple[float, Array, Array]:
    """The loss for each pair of words, and the gradients of the pulled rows."""
    signs = np.where(np.arange(weights.shape[1]) < SPAN, -1, 1).astype(np.float32)
    odds = np.exp(np.clip(inputs @ outputs.swapaxes(1, 2) * signs, -30, 30))  # of guessing wrong
    loss = (np.log1p(odds) * weights).sum() / (weights[:, :SPAN].sum() * len(inputs))
    slopes = odds / (1 + odds) * (weights * signs)
    return float(loss), slopes @ outputs, slopes.swapaxes(1, 2) @ inputs


def draw_steps(job: Job, tokens: Array, rng: np.random.Generator) -> list[tuple[Array, Array]]:
    """One epoch: for each step, the spans' words, and those words followed by negative samples."""
    threshold = max(SUBSAMPLING * job.counts.sum(), MIN_EXPECTED_REPEATS)
    kept = tokens[rng.random(len(tokens), np.float32) < np.sqrt(threshold / job.counts)[tokens]]
    kept = kept if len(kept) else tokens
    spans = rng.permutation(np.resize(kept, (-(-len(kept) // SPAN), SPAN)))
    noise = job.counts**0.75
    negatives = rng.choice(len(noise), (len(spans), SHARED_NEGATIVES), p=noise / noise.sum())
    targets = np.hstack([spans, negatives])
    cuts = range(SPANS_PER_STEP, len(spans), SPANS_PER_STEP)
    return list(zip(np.split(spans, cuts), np.split(targets, cuts), strict=True))


def train_epoch(job: Job, steps: Iterable[tuple[Array, Array]]) -> Iterator[float]:
    """Yields each step's loss. A step is one round trip: the last push, then the next pull."""
    weights = pair_weights(job.options.window)
    tables = (job.inputs, job.outputs)
    batch = job.client.batch()
    for ids in steps:
        batch.ops.Gather(params=job.inputs.rows, indices=ids[0])
        batch.ops.Gather(params=job.outputs.rows, indices=ids[1])
        *_, inputs, outputs = batch.run()
        loss, *grads = gradients(inputs, outputs, weights)
        batch = job.client.batch()
        for table, rows, grad in zip(tables, ids, grads, strict=True):
            batch.ops.SparseApplyAdagrad(
                var=table.rows,
                accum=table.accum,
                lr=job.options.lr,
                grad=grad.reshape(rows.size, -1),
                indices=rows.ravel(),
            )
        yield loss
    batch.run()


@dataclass
class Progress:
    """What workers share with the main process."""

    words: Any  # how many each worker has trained on
    losses: Any  # a queue of (epoch, a worker's mean loss in it)
    deadline: float  # on the monotonic clock


def work(job: Job, tokens: Array, worker: int, progress: Progress) -> None:
    rng = np.random.default_rng([job.options.seed, worker])
    try:
        for epoch in itertools.count() if job.options.minutes else range(job.options.epochs):
            steps, total, done = draw_steps(job, tokens, rng), 0.0, 0
            in_time = itertools.takewhile(lambda _: time.monotonic() < progress.deadline, steps)
            for done, loss in enumerate(train_epoch(job, in_time), 1):
                total += loss
                progress.words[worker] = (epoch + done / len(steps)) * len(tokens)
            if done < len(steps):
                break
            progress.losses.put((epoch, total / done))
    except tensord.TensordError as error:
        sys.exit(f"worker {worker}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def show_progress(fraction: float, rate: float) -> None:
    bar = "#" * int(30 * fraction)
    print(f"[{bar:30}] {fraction:4.0%}  {rate:,.0f} words/s\033[K", end="\r", file=sys.stderr)


def train(job: Job, tokens: Array) -> None:
    options = job.options
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[name] = "1"  # the workers are the parallelism
    context = multiprocessing.get_context("spawn")
    start, limit = time.monotonic(), 60 * (options.minutes or math.inf)
    progress = Progress(
        context.RawArray("d", options.workers), context.SimpleQueue(), start + limit
    )
    running = [
        context.Process(target=work, args=(job, part, worker, progress), daemon=True)
        for worker, part in enumerate(np.array_split(tokens, options.workers))
    ]
    for process in running:
        process.start()
    losses = defaultdict(list)
    while running:
        multiprocessing.connection.wait([process.sentinel for process in running], timeout=0.1)
        codes = [process.exitcode for process in running]
        if any(codes):
            sys.exit("a worker failed")
        running = [process for process, code in zip(running, codes, strict=True) if code is None]
        words, seconds = sum(progress.words), time.monotonic() - start
        if sys.stderr.isatty():
            print("\033[K", end="", file=sys.stderr, flush=True)
        while not progress.losses.empty():
            epoch, loss = progress.losses.get()
            losses[epoch].append(loss)
            if len(losses[epoch]) == options.workers:
                mean = np.mean(losses.pop(epoch))
                print(f"epoch {epoch + 1}: loss {mean:.4f} after {seconds:.1f} s", flush=True)
        if running and sys.stderr.isatty():
            fraction = seconds / limit if options.minutes else words / len(tokens) / options.epochs
            show_progress(min(fraction, 1), words / seconds)
    print(f"{words / seconds:,.0f} words/s for {seconds:.1f} s")


def show_neighbours(vectors: Array, vocabulary: list[str], words: list[str]) -> None:
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    for word in map(fold, words):
        if word not in vocabulary:
            print(f"{word} is not in the vocabulary")
            continue
        row = vocabulary.index(word)
        nearest = np.argsort(-(vectors @ vectors[row]))[:9]
        print(f"{word}: {' '.join(vocabulary[other] for other in nearest if other != row)}")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", type=Path, help="a text file, plain or compressed with gzip or dictzip")
    add("--servers", default="http://127.0.0.1:8470", help="URLs, separated by commas")
    add("--prefix", default="word2vec/", help="of the variables' names; they are replaced")
    add("--workers", type=positive, default=2)
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=positive, default=5)
    length.add_argument("--minutes", type=float, help="train for this long instead")
    add("--width", type=positive, default=64, help="of a word's vector")
    add("--window", type=positive, default=5, help="how many words on each side are context")
    add("--min-count", type=positive, default=5, help="rarer words are dropped")
    add("--lr", type=float, default=0.1, help="Adagrad's learning rate")
    add("--seed", type=int, default=1)
    add("--words", nargs="+", metavar="WORD", help="whose neighbours to print")
    add("--output", type=Path, help="a safetensors file; its rows' words go in OUTPUT.words")
    options = parser.parse_args()
    if options.seed < 0 or not options.lr > 0:
        parser.error(f"--seed {options.seed} must be 0 or more, and --lr {options.lr} above 0")
    if options.minutes is not None and not options.minutes > 0:
        parser.error(f"--minutes {options.minutes} must be above 0")
    return options


def main() -> None:
    options = parse_options()
    client = tensord.connect(options.servers)
    vocabulary, tokens = read_corpus(options.text, options.min_count)
    if len(vocabulary) < 2 or len(tokens) < options.workers:
        sys.exit(f"{options.text} has too few words that occur {options.min_count} times or more")
    print(f"{len(tokens):,} words, {len(vocabulary):,} distinct", flush=True)

    shape, spread = (len(vocabulary), options.width), 0.5 / options.width
    uniform = {"type": "uniform", "min": -spread, "max": spread, "seed": options.seed}
    inputs = create_table(client, f"{options.prefix}inputs", shape, **uniform)
    outputs = create_table(client, f"{options.prefix}outputs", shape, type="zeros")
    train(Job(client, inputs, outputs, np.bincount(tokens), options), tokens)

    common = vocabulary[: 3000 : max(1, min(3000, len(vocabulary)) // 8)][1:]
    show_neighbours(inputs.rows.read(), vocabulary, options.words or common)
    if options.output:
        client.export(options.output, prefix=options.prefix)
        Path(f"{options.output}.words").write_text("\n".join(vocabulary) + "\n", encoding="utf-8")


if __name__ == "__main__":
    try:
        main()
    except (OSError, EOFError, zlib.error, tensord.TensordError) as error:
        sys.exit(f"word2vec: {error}")
    except KeyboardInterrupt:
        sys.exit(130)

#!/usr/bin/env python3
"""Trains a click-through model whose 26 embedding tables live on tensord.

    torchrun --standalone --nproc-per-node 2 click_through.py --servers URL,URL --data day_0.gz

The data is Criteo's TSV: a label, 13 counts and 26 categories a line, of which all but the label
may be empty. Without --data it trains on generated samples, which --generate writes to a file.
DistributedDataParallel keeps the dense layers in step. The token is $TENSORD_TOKEN.
"""

import argparse
import codecs
import csv
import gzip
import io
import itertools
import math
import os
import random
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, distributed, nn

import tensord
import tensord.torch

COUNTS, CATEGORIES = 13, 26
FIELDS = 1 + COUNTS + CATEGORIES
REPORT_EVERY = 50


class BadData(Exception):
    pass


class Line(NamedTuple):
    where: str
    fields: list[str]


def generate(samples: int) -> Iterator[Line]:
    """Clicks follow the first count and the first four categories, which are skewed like words."""
    rng = random.Random(0)
    for number in range(samples):
        counts = [int(rng.expovariate(0.1)) for _ in range(COUNTS)]
        values = [int(1000 ** rng.random()) for _ in range(CATEGORIES)]
        logit = sum(1 if value % 2 else -1 for value in values[:4]) - math.log1p(counts[0]) / 2
        clicked = rng.random() < 1 / (1 + math.exp(-logit))
        fields = [*map(str, counts), *(f"{zlib.crc32(b'%d' % value):08x}" for value in values)]
        kept = [field if rng.random() > 0.05 else "" for field in fields]
        yield Line(f"sample {number}", [str(int(clicked)), *kept])


def write(path: Path, lines: Iterable[Line]) -> None:
    with gzip.open(path, "wt") if path.suffix == ".gz" else path.open("w") as file:
        file.writelines("\t".join(line.fields) + "\n" for line in lines)


def read(path: Path) -> Iterator[Line]:
    """Takes gzip, UTF-8 or UTF-16, any line ending, quotes, a header and blank lines."""
    try:
        with path.open("rb") as raw:
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(b"\x1f\x8b") else raw
            wide = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            with io.TextIOWrapper(file, "utf-16" if wide else "utf-8-sig", "replace", "") as text:
                for number, fields in enumerate(csv.reader(text, delimiter="\t"), 1):
                    if any(map(str.strip, fields)) and not (number == 1 and is_header(fields)):
                        yield Line(f"{path}, line {number}", fields)
    except (OSError, EOFError, zlib.error, csv.Error) as error:
        raise BadData(f"cannot read {path}: {error}") from None


def is_header(fields: list[str]) -> bool:
    return len(fields) == FIELDS and all(re.match(r"\W*[^\W\d]", field) for field in fields)


def parse(line: Line, rows: int) -> tuple[float, list[float], list[int]]:
    """The label, the counts on a log scale, and the row that each category hashes to."""
    if len(line.fields) != FIELDS:
        raise BadData(
            f"{line.where} has {len(line.fields)} tab-separated fields, expected {FIELDS}"
        )
    try:
        label = float(line.fields[0])
        counts = [float(field.strip() or 0) for field in line.fields[1 : 1 + COUNTS]]
    except ValueError as error:
        raise BadData(f"{line.where}: {error}, expected a label and {COUNTS} counts") from None
    if label not in (0, 1):
        raise BadData(f"{line.where} has the label {line.fields[0]!r}, expected 0 or 1")
    scaled = [math.log1p(count) if 0 < count < math.inf else 0.0 for count in counts]
    ids = [zlib.crc32(field.strip().encode()) % rows for field in line.fields[1 + COUNTS :]]
    return label, scaled, ids


def batches(options: argparse.Namespace, rank: int, workers: int) -> Iterator[list[Tensor]]:
    """This worker's share. All workers get as many batches, as DistributedDataParallel needs."""
    files = itertools.chain.from_iterable(map(read, options.data))
    lines = files if options.data else generate(options.samples)
    while len(shared := list(itertools.islice(lines, options.batch * workers))) >= workers:
        samples = [parse(line, options.rows) for line in shared[rank::workers]]
        yield [torch.tensor(column, device=options.device) for column in zip(*samples, strict=True)]


class ClickThrough(nn.Module):
    """After DLRM: a vector for each feature, their products in pairs, and layers on top."""

    def __init__(self, client: tensord.Client, prefix: str, rows: int, width: int) -> None:
        super().__init__()
        small = {"type": "normal", "stddev": 0.01}
        self.tables = tensord.torch.EmbeddingCollection(
            tensord.torch.Embedding(
                client, f"{prefix}C{number}", rows, width, initializer=small, in_state_dict=False
            )
            for number in range(1, CATEGORIES + 1)
        )
        vectors = CATEGORIES + 1
        inputs = vectors * width + vectors * vectors
        self.bottom = nn.Sequential(nn.Linear(COUNTS, 64), nn.ReLU(), nn.Linear(64, width))
        self.top = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, counts: Tensor, ids: Tensor) -> Tensor:
        vectors = torch.stack([self.bottom(counts), *self.tables(ids.T)], 1)
        products = vectors @ vectors.mT
        logits: Tensor = self.top(torch.cat([vectors.flatten(1), products.flatten(1)], 1))
        return logits.squeeze(1)


def train(options: argparse.Namespace, rank: int, workers: int) -> Iterator[float]:
    """Yields the loss of each batch, taken before the model has learned from it."""
    torch.manual_seed(options.seed)
    client = tensord.connect(options.servers, wait=options.wait)
    model: nn.Module = ClickThrough(client, options.prefix, options.rows, options.width)
    model.to(options.device)
    if workers > 1:
        model = nn.parallel.DistributedDataParallel(model)
    optimizers = tensord.torch.Adagrad(model, options.lr), torch.optim.Adam(model.parameters())
    for _ in range(options.epochs):
        for labels, counts, ids in batches(options, rank, workers):
            loss = nn.functional.binary_cross_entropy_with_logits(model(counts, ids), labels)
            model.zero_grad()
            torch.autograd.backward(loss)
            for optimizer in optimizers:
                optimizer.step()
            yield loss.item()


def report(losses: Iterator[float], rank: int) -> None:
    steps = 0
    while recent := list(itertools.islice(losses, REPORT_EVERY)):
        steps += len(recent)
        if rank == 0:
            print(f"step {steps}: loss {sum(recent) / len(recent):.4f}", flush=True)
    if not steps:
        raise BadData("the data has too few samples, expected at least one for each worker")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text}, expected 1 or more")
    return int(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--servers", default="http://127.0.0.1:8470", help="URLs, separated by commas")
    add("--data", type=Path, nargs="+", default=[], metavar="FILE")
    add("--generate", type=Path, metavar="FILE", help="write generated samples, then exit")
    add("--samples", type=positive, default=100_000, help="to generate (%(default)s)")
    add("--epochs", type=positive, default=1)
    add("--batch", type=positive, default=256, help="samples a worker and step (%(default)s)")
    add("--rows", type=positive, default=100_000, help="of each table (%(default)s)")
    add("--width", type=positive, default=16, help="of each table (%(default)s)")
    add("--lr", type=float, default=0.05, help="for the tables (%(default)s)")
    add("--seed", type=int, default=0)
    add("--prefix", default="click_through/", help="of the tables' names (%(default)s)")
    add("--wait", type=float, default=30, help="seconds to wait for the servers (%(default)s)")
    add("--device", default="cpu", choices=["cpu", "cuda"])
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if options.generate:
        return write(options.generate, generate(options.samples))
    rank, workers = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if workers > 1:
        distributed.init_process_group("nccl" if options.device == "cuda" else "gloo")
    report(train(options, rank, workers), rank)
    if workers > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except (BadData, OSError, tensord.TensordError) as problem:
        sys.exit(f"error: {problem}")

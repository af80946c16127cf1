"""examples/click_through.py: its reader, and a run under torchrun."""

import gzip
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
EXAMPLE, CLIENT = ROOT / "examples/click_through.py", ROOT / "clients/python/src"
HEADER = "\t".join(["label", *(f"I{n}" for n in range(13)), *(f"C{n}" for n in range(26))]) + "\n"
WAYS_TO_SAVE = {
    "gzip": lambda text: gzip.compress(text.encode()),
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 in gzip": lambda text: gzip.compress(text.encode("utf-16")),
    "header and blank lines": lambda text: (HEADER + text.replace("\n", "\n\n")).encode(),
    "no last newline": lambda text: text[:-1].encode(),
    "quotes": lambda text: re.sub(r"\w+", r'"\g<0>"', text).encode(),
    "counts as floats": lambda text: re.sub(r"\b\d{1,3}\b", r"\g<0>.0", text).encode(),
}


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(CLIENT)
    return runpy.run_path(str(EXAMPLE))


def samples(example, path):
    return [example["parse"](line, 1000) for line in example["read"](path)]


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_files_read_alike_however_they_were_saved(example, tmp_path, way):
    clean, saved = tmp_path / "clean.tsv", tmp_path / "saved"
    example["write"](clean, example["generate"](100))
    saved.write_bytes(WAYS_TO_SAVE[way](clean.read_text()))
    assert len(samples(example, clean)) == 100
    assert samples(example, saved) == samples(example, clean)


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"1,2,3\n", "line 1 has 1 tab-separated fields, expected 40"),
        (b"\n2" + b"\t" * 39, "line 2 has the label '2', expected 0 or 1"),
        (b"1\tmany" + b"\t" * 38, "line 1: .*'many'"),
        (gzip.compress(b"1" + b"\t" * 39)[:-9], "cannot read"),
    ],
)
def test_bad_files_are_refused_with_the_place(example, tmp_path, contents, message):
    (tmp_path / "bad").write_bytes(contents)
    with pytest.raises(example["BadData"], match=message):
        samples(example, tmp_path / "bad")


def test_two_workers_learn_on_two_shards(example, start_server, tmp_path):
    data, token = tmp_path / "day.gz", tmp_path / "token"
    example["write"](data, example["generate"](10_003))
    token.write_text("secret")
    urls = ",".join(start_server("--token-file", str(token)).url for _ in range(2))
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    settings = {"PYTHONPATH": str(CLIENT), "TENSORD_TOKEN": "secret", "GLOO_SOCKET_IFNAME": "lo"}
    result = subprocess.run(
        [*torchrun, EXAMPLE, "--servers", urls, "--data", data, "--batch=32", "--rows=5000"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    reports = re.findall(r"step (\d+): loss (\S+)", result.stdout)
    assert [int(step) for step, _ in reports] == [50, 100, 150, 157]
    assert float(reports[2][1]) < 0.6  # with --lr=0, which freezes the tables, it is 0.67

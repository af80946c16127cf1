"""examples/word2vec.py, run as a user would run it."""

import gzip
import os
import re
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
TOPICS = [
    ["cat", "dog", "horse", "sheep", "goat", "cow", "pig", "hen", "duck"],
    ["red", "green", "blue", "black", "white", "grey", "pink", "brown", "café"],
    ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine"],
]


def make_text(lines):
    rng = np.random.default_rng(0)
    return "".join(
        " ".join(rng.choice(TOPICS[rng.integers(3)], 200)).capitalize() + ".\n"
        for _ in range(lines)
    )


@pytest.fixture
def corpus(tmp_path):
    path = tmp_path / "corpus.txt"
    path.write_text(make_text(300), encoding="utf-8")
    return path


def start(url, *arguments):
    command = [sys.executable, ROOT / "examples/word2vec.py", "--servers", url, *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "clients/python/src"), "PYTHONUTF8": "1"}
    return subprocess.Popen(
        list(map(str, command)),
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def finish(process, status=0):
    with process:
        try:
            output = process.communicate(timeout=120)[0]
        finally:
            process.kill()
    assert process.returncode == status, output
    return output


def test_two_workers_learn_the_topics(server, corpus):
    output = finish(start(server.url, corpus, "--epochs", 10, "--words", "Cat", "café", "zebra"))
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", output)]
    assert len(losses) == 10
    assert losses[-1] < 0.8 * losses[0]
    for word, topic in [("cat", TOPICS[0]), ("café", TOPICS[1])]:
        neighbours = re.search(f"^{word}: (.*)", output, re.MULTILINE)[1].split()
        assert {word, *neighbours} == set(topic)
    assert "zebra is not in the vocabulary" in output


def test_minutes_take_the_place_of_epochs(server, corpus):
    output = finish(start(server.url, corpus, "--minutes", 0.05))
    seconds = re.search(r"^[\d,]+ words/s for (\S+) s", output, re.MULTILINE)[1]
    assert float(seconds) >= 3
    assert "must be above 0" in finish(start(server.url, corpus, "--minutes", 0), status=2)


def test_shards_train_to_the_same_bits(start_server, corpus, tmp_path):
    results = []
    for count in (1, 3):
        url = ",".join(start_server().url for _ in range(count))
        finish(start(url, corpus, "--workers", 1, "--epochs", 2, "--output", tmp_path / "out"))
        file = (tmp_path / "out").read_bytes()
        results.append(file[8 + int.from_bytes(file[:8], "little") :])
    assert len(results[0]) == 4 * 27 * 64 * 4
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: gzip.compress(text.encode("utf-16")),
        lambda text: text.encode("cp1252"),
        lambda text: unicodedata.normalize("NFD", text).encode(),
    ],
    ids=["bom-crlf", "gzip-utf16", "windows", "decomposed"],
)
def test_text_reads_however_it_was_saved(server, tmp_path, save):
    path, output = tmp_path / "saved", tmp_path / "out"
    path.write_bytes(save(make_text(20)))
    printed = finish(start(server.url, path, "--workers", 1, "--epochs", 1, "--output", output))
    assert "4,000 words, 27 distinct" in printed
    words = Path(f"{output}.words").read_text(encoding="utf-8").split()
    assert set(words) == {word for topic in TOPICS for word in topic}


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "No such file"), (b"", "too few words"), (gzip.compress(b"a b" * 99)[:-9], "ended")],
    ids=["missing", "empty", "truncated"],
)
def test_unusable_text_gets_a_message(server, tmp_path, content, message):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    output = finish(start(server.url, tmp_path / "text"), status=1)
    assert message in output
    assert "Traceback" not in output


def version_of(server, name):
    with server.client() as client:
        listing = client.listing(prefix=name)
    return listing[0]["version"] if listing else 0


def test_five_server_kills_change_no_bit(start_server, corpus, tmp_path):
    training = [corpus, "--workers", 1, "--epochs", 60, "--output"]
    calm = start_server()
    finish(start(calm.url, *training, tmp_path / "calm"))
    steps = version_of(calm, "word2vec/inputs")

    server = start_server("--data-dir", tmp_path / "data")
    address = server.url.removeprefix("http://")
    process = start(server.url, *training, tmp_path / "killed")
    try:
        for kill in range(1, 6):
            while (done := version_of(server, "word2vec/inputs")) < kill * steps // 10:
                assert process.poll() is None
                time.sleep(0.002)
            server.kill()
            assert done < steps, "the training ended before the server was killed"
            server = start_server("--data-dir", tmp_path / "data", "--listen", address)
    except BaseException:
        process.terminate()
        raise
    finish(process)
    assert version_of(server, "word2vec/inputs") == steps
    assert (tmp_path / "killed").read_bytes() == (tmp_path / "calm").read_bytes()

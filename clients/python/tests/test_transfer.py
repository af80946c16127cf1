import json
import os
import tracemalloc

import numpy as np
import pytest
from helpers import DTYPES, Proxy, assert_same, random_bits

import tensord
from tensord import _transfer


def contents(client):
    """Everything on the servers, in a form that can be compared."""

    def plain(value):
        if isinstance(value, tensord.TensorList):
            return value.element_dtype, value.element_shape, list(map(plain, value.elements))
        return None if value is None else (value.dtype, value.shape, value.tobytes())

    return {handle.name: plain(handle.read()) for handle in client.variables()}


def clear(client):
    for handle in client.variables():
        handle.delete()


def write_file(path, header, data=b""):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.mark.parametrize("chunk", [64, _transfer.CHUNK])
def test_resharding_from_3_to_4_to_1_to_2_keeps_every_bit(urls, tmp_path, monkeypatch, chunk):
    monkeypatch.setattr(_transfer, "CHUNK", chunk)
    client = tensord.connect(urls[:3])
    table = client.create("emb", shape=(101, 8), initializer={"type": "normal", "seed": 1})
    accum = client.create("emb/accum", np.full((101, 8), 0.1, "f4"))
    grad = np.ones((50, 8), "f4")
    client.ops.SparseApplyAdagrad(var=table, accum=accum, lr=0.1, grad=grad, indices=range(50))
    for dtype in DTYPES:
        client.create(f"é/{dtype}", random_bits((13, 3), dtype))
    for shape in [(), (0, 2), (5, 0), (1,), (2, 40)]:
        client.create(f"shape {shape}", random_bits(shape, "int16"))
    client.create("whole", np.arange(5), replicated=True)
    client.create("list", tensord.TensorList("float32", -1, [[1, 2], None, 3]))
    expected = contents(client)

    for count in (4, 1, 2):
        client.export(tmp_path / "file")
        clear(client)
        client = tensord.connect(urls[:count])
        loaded = {handle.name: handle for handle in client.load(tmp_path / "file")}
        assert loaded.keys() == expected.keys()
        assert (loaded["emb"].shape, loaded["emb"].sharded) == ((101, 8), count > 1)
        assert count != 4 or not loaded["whole"].sharded
        assert contents(client) == expected


def test_files_are_plain_safetensors(either, tmp_path):
    library = pytest.importorskip("safetensors.numpy")
    tensors = {"a/x": random_bits((9, 2), "f4"), "a/y": random_bits((4,), "i8"), "b": np.ones(3)}
    library.save_file(tensors, tmp_path / "in", {"note": "anything"})
    either.load(tmp_path / "in")
    either.export(tmp_path / "out", prefix="a/")
    exported = library.load_file(tmp_path / "out")
    assert exported.keys() == {"a/x", "a/y"}
    for name, array in exported.items():
        assert_same(array, tensors[name])


def test_transfers_stream_and_report_progress(either, tmp_path, capsys):
    table = either.create("t", shape=(200_000, 64), initializer="uniform")
    rows, path = table[::9999], tmp_path / "file"
    for transfer, options in [(either.export, {}), (either.load, {"if_exists": "replace"})]:
        reports = []
        tracemalloc.start()
        try:
            transfer(path, progress=lambda *report, to=reports: to.append(report), **options)
            assert tracemalloc.get_traced_memory()[1] < 5 * _transfer.CHUNK < table.nbytes / 2
        finally:
            tracemalloc.stop()
        assert len(reports) > 5 and reports == sorted(reports)
        assert reports[-1] == (path.stat().st_size,) * 2
    assert_same(table[::9999], rows)
    either.export(path, progress=True)
    assert "51.2 of 51.2 MB" in capsys.readouterr().err


def test_if_exists_on_load(either, tmp_path):
    first, second = either.create("a", [1, 2, 3, 4]), either.create("b", [5, 6, 7, 8])
    either.export(tmp_path / "file")
    first.delete()
    second[:] = 0
    with pytest.raises(tensord.AlreadyExists, match="b"):
        either.load(tmp_path / "file")
    assert "a" not in either
    either.load(tmp_path / "file", if_exists="keep")
    assert (first[0], second[0]) == (1, 0)
    first.delete()
    either.create("b", [0] * 5, if_exists="replace")
    with pytest.raises(tensord.Conflict, match="b"):
        either.load(tmp_path / "file", if_exists="keep")
    assert "a" not in either
    either.load(tmp_path / "file", if_exists="replace")
    assert second.read().tolist() == [5, 6, 7, 8]


@pytest.mark.parametrize(
    ("header", "data", "message"),
    [
        ({"t": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}, bytes(7), "has .* bytes"),
        ({"t": {"dtype": "F32", "shape": [1], "data_offsets": [4, 8]}}, bytes(8), r"\[4, 8\]"),
        ({"t": {"dtype": "C64", "shape": [1], "data_offsets": [0, 8]}}, bytes(8), "C64"),
        ({"t": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 0]}}, b"", r"\[-1\]"),
        ({"t": {"dtype": "F32"}}, b"", "malformed"),
        ([], b"", "malformed"),
        (None, b"PK\x03\x04 a zip file", "header claims"),
        (None, b"", "safetensors"),
    ],
)
def test_bad_files_are_refused(either, tmp_path, header, data, message):
    path = tmp_path / "file"
    path.write_bytes(data) if header is None else write_file(path, header, data)
    with pytest.raises(tensord.InvalidArgument, match=message):
        either.load(path)
    assert either.variables() == []


def test_sharded_transfers_ride_out_one_servers_faults(urls, tmp_path):
    with Proxy(urls[1]) as proxy:
        client = tensord.connect([urls[0], proxy.url])
        data = random_bits((50_000, 4), "f4")
        client.create("t", data)
        proxy.faults.extend(["cut reply", "drop reply"])
        client.export(tmp_path / "file")
        clear(client)
        proxy.faults.extend([None, "drop request", "drop reply"])
        assert_same(client.load(tmp_path / "file")[0].read(), data)
        assert not proxy.faults


def test_a_failed_export_leaves_the_old_file(urls, tmp_path):
    (tmp_path / "file").write_text("old")
    with Proxy(urls[0]) as proxy:
        client = tensord.connect(proxy.url, retry_timeout=0.05)
        client.create("t", shape=100)
        proxy.faults.extend(["cut reply"] * 1000)
        with pytest.raises(tensord.Unavailable):
            client.export(tmp_path / "file")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_prefix_that_matches_nothing_fails_and_leaves_the_old_file(either, tmp_path):
    either.create("model/w", np.arange(6))
    (tmp_path / "out").write_text("old")
    with pytest.raises(tensord.NotFound, match="modle/"):
        either.export(tmp_path / "out", prefix="modle/")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    assert either["model/w"][5] == 5


def test_an_export_of_only_some_shards_fails_and_leaves_the_old_file(urls, tmp_path):
    single, cluster = tensord.connect(urls[0]), tensord.connect(urls[:2])
    cluster.create("t", np.arange(6))
    (tmp_path / "out").write_text("old")
    with pytest.raises(tensord.ShardMismatch, match="shard 0 of 2 of t"):
        single.export(tmp_path / "out")
    tensord.connect(urls[0], check_shards=False).delete("t")
    with pytest.raises(tensord.ShardMismatch, match="different variables"):
        cluster.export(tmp_path / "out", prefix="t")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_export_replaces_only_regular_files(client, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe"):
        with pytest.raises(tensord.InvalidArgument, match="regular file"):
            client.export(path)

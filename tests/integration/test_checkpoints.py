"""Export and import."""

import http.client

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load, save
from support import DTYPES, SAFETENSORS, assert_same
from support.wire import pack_safetensors, unpack_safetensors

TABLE = np.arange(6, dtype=np.float32).reshape(3, 2)
LISTS = {
    "ragged": {
        "element_dtype": "int16",
        "element_shape": [-1],
        "elements": [np.int16([1, 2]), None, None, np.int16([]), np.int16([3]), np.int16([4])],
    },
    "mixed": {"element_dtype": "float32", "element_shape": -1, "elements": [TABLE, np.float32(1)]},
    "unset": {"element_dtype": "bool", "element_shape": [], "elements": [None]},
    "empty": {"element_dtype": "float64", "element_shape": [2, 3], "elements": []},
}


def export(client, **query):
    reply = client.request("GET", "/v1/export", query=query)
    assert (reply.status, reply.headers.get_content_type()) == (200, SAFETENSORS)
    return reply.body


def import_file(client, body, **query):
    """Sends the media type that `curl --data-binary` does."""
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    return client.request("POST", "/v1/import", body, headers, query)


def test_a_checkpoint_imports_takes_updates_and_exports(client, tmp_path):
    tensors = {f"layer.{dtype}": TABLE.astype(dtype) for dtype in DTYPES}
    tensors |= {"scalar": np.array(7), "empty": np.zeros((0, 4), np.float32), 'a/"é":0': TABLE}
    imported = import_file(client, save(tensors, {"format": "pt", "author": "someone"})).ok()
    assert sorted(imported["variables"], key=lambda entry: entry["name"]) == client.listing()
    client.op("ScatterAdd", ref="layer.float32", indices=[0, 1, 2], updates=1).ok()
    (tmp_path / "file").write_bytes(export(client))
    with safe_open(tmp_path / "file", "numpy") as file:
        assert file.metadata() == {"format": "pt"}
        exported = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    assert_same(exported, tensors | {"layer.float32": TABLE + 1})


def test_three_thousand_tensors(client):
    tensors = {f"model.layers.{n}.weight": np.full(n % 7 + 1, n, np.int32) for n in range(3000)}
    assert len(import_file(client, save(tensors)).ok()["variables"]) == 3000
    assert_same(load(export(client)), tensors)


def test_a_prefix_picks_what_is_exported(client):
    client.create(**{"a/1": TABLE, "a/2": TABLE + 1, "b": TABLE})
    assert_same(load(export(client, prefix="a/")), {"a/1": TABLE, "a/2": TABLE + 1})
    assert '"c"' in client.request("GET", "/v1/export?prefix=c").error(404, "not_found")


def test_an_empty_server_exports_a_file_that_imports(client):
    assert load(export(client)) == {}
    assert import_file(client, export(client)).ok() == {"variables": []}


def test_lists_and_shards_travel_too(client, start_server):
    shard = {"index": 1, "count": 2, "shape": [7, 2]}
    client.create(**LISTS, part={"dtype": "float32", "data": TABLE.tolist(), "shard": shard})
    file = export(client)
    assert_same(load(file)["ragged"], np.int16([1, 2, 3, 4]))
    with start_server().client() as other:
        import_file(other, file).ok()
        assert_same(other.state(), client.state())


def test_import_is_all_or_nothing(client):
    client.create(m=TABLE)
    before = client.state()
    file = save({"a": TABLE, "m": TABLE + 1, "z": TABLE})
    assert '"m"' in import_file(client, file).error(409, "already_exists")
    import_file(client, save({"a": TABLE, "m": TABLE.ravel()}), if_exists="keep").error(409)
    for damaged in (
        file[:-1],
        file + b"\0",
        file[:20],
        b"",
        b"{}",
        save({"a": TABLE, "..": TABLE}),
    ):
        import_file(client, damaged, if_exists="replace").error(400, "invalid_argument")
    assert_same(client.state(), before)


@pytest.mark.parametrize(
    ("if_exists", "version", "value"), [("keep", 1, TABLE), ("replace", 2, -TABLE)]
)
def test_import_keeps_or_replaces(client, if_exists, version, value):
    client.create(old=TABLE)
    import_file(client, save({"old": -TABLE, "new": TABLE}), if_exists=if_exists).ok()
    assert_same(client.get("old").ok(), {"name": "old", "version": version, "data": value})
    assert_same(client.read("new"), TABLE)


def test_an_unsupported_dtype_is_refused_by_name(client):
    file = pack_safetensors({"weights": np.zeros(2, np.int64)}).replace(b"I64", b"C64")
    message = import_file(client, file).error(400)
    assert "weights" in message and "C64" in message


@pytest.mark.parametrize("path", ["/v1/export", "/v1/variables/z"])
def test_a_stalled_download_shows_one_moment_while_writers_go_on(server, path):
    # Far more than the sockets between the two ends can hold.
    table = np.arange(8_000_000, dtype=np.int32).reshape(-1, 100)
    rows = np.arange(0, len(table), 97)
    with server.client(SAFETENSORS) as writer:
        writer.create(a=table, b=TABLE, c=TABLE, d=LISTS["ragged"], z=-table)
        download = http.client.HTTPConnection(*server.address, timeout=60)
        download.request("GET", path, headers={"Accept": SAFETENSORS})
        response = download.getresponse()
        start = response.read(100_000)

        for name in "az":
            writer.op("ScatterAdd", ref=name, indices=rows, updates=1).ok()
        writer.op("StridedSliceAssign", ref="z", begin=[-2], end=[-1], value=table[:1]).ok()
        writer.op("TensorListSetItem", input_handle="d", index=0, item=[9]).ok()
        start += response.read(1_000_000)
        writer.op("AssignAdd", ref="z", value="a").ok()
        writer.delete("b").ok()
        writer.create(c=np.int8([1]), e=TABLE)

        tensors, _ = unpack_safetensors(start + response.read())
        download.close()
        assert writer.get("z", slice="0,0").ok()["data"] == 2
    whole = {"a": table, "b": TABLE, "c": TABLE, "d": np.int16([1, 2, 3, 4]), "z": -table}
    assert_same(tensors, whole if path == "/v1/export" else {"data": -table})

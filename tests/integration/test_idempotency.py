"""A mutation under an Idempotency-Key is applied once, whatever happens between its repeats."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same

QUEUE = {"element_dtype": "int32", "elements": [[1], [2, 3], [4]]}


def key(name, sequence=None):
    numbered = {} if sequence is None else {"Idempotency-Sequence": str(sequence)}
    return {"Idempotency-Key": name} | numbered


def add(client, headers, value=1):
    return client.op("AssignAdd", headers, ref="n", value=value)


def is_replay(reply):
    reply.ok()
    return reply.headers["Idempotent-Replay"] == "true"


class Service:
    """A data directory, and the client of whichever server has it now."""

    def __init__(self, start_server, data, ending):
        self.start_server, self.data, self.ending = start_server, data, ending
        self.start()

    def start(self):
        self.server = self.start_server("--data-dir", self.data)
        self.client = self.server.client()

    def interrupt(self):
        self.client.connection.close()
        if self.ending:
            getattr(self.server, self.ending)()
            self.start()


@pytest.fixture(params=[None, "kill", "stop"], ids=["running", "from the log", "from a snapshot"])
def service(start_server, tmp_path, request):
    service = Service(start_server, tmp_path, request.param)
    service.client.create(n=np.int64(0))
    yield service
    service.client.connection.close()


def test_a_repeat_gets_the_first_answer_without_data(service):
    assert not is_replay(add(service.client, key("k")))
    add(service.client, {}).ok()
    service.interrupt()
    repeat = add(service.client, key("k"))
    assert is_replay(repeat)
    described = {"name": "n", "version": 2, "dtype": "int64", "shape": [], "data_omitted": True}
    assert repeat.json() == {"output_ref": described}
    assert "another request" in add(service.client, key("k"), value=2).error(409, "conflict")
    assert service.client.read("n") == 2


def test_put_and_delete_repeat_their_status(service):
    def statuses():
        client = service.client
        return [
            client.put("v", np.int8(1), key("create")).status,
            client.put("v", np.int8(2), key("keep"), if_exists="keep").status,
            client.put("v", np.int8(3), key("replace"), if_exists="replace").status,
            client.delete("v", key("delete")).status,
            client.get("v").status,
        ]

    assert statuses() == [201, 200, 200, 204, 404]
    service.interrupt()
    assert statuses() == [201, 200, 200, 204, 404]


def test_a_batch_repeats_what_it_popped_and_what_it_read_before(service):
    service.client.create(queue=QUEUE)
    length = {"op": "TensorListLength", "input_handle": "queue"}
    pop = {"op": "TensorListPopBack", "input_handle": "queue"}
    ops = [length, pop, length, pop, length]
    first = service.client.batch(ops, key("k")).ok()["results"]
    assert [result["length"] for result in first[::2]] == [3, 2, 1]
    service.client.op("TensorListPopBack", input_handle="queue").ok()
    service.interrupt()
    again = service.client.batch(ops, key("k")).ok()["results"]
    assert [result["length"] for result in again[::2]] == [3, 2, 0]  # the last read runs again
    for at in (1, 3):
        assert_same(again[at]["tensor"], first[at]["tensor"])
        assert again[at]["output_handle"]["version"] == first[at]["output_handle"]["version"]


def test_a_batch_repeats_a_read_that_it_overwrote(service):
    service.client.create(total=np.array([5, 6, 7]))
    ops = [
        {"op": "Gather", "params": "total", "indices": [0, 2]},
        {"op": "Assign", "ref": "total", "value": [0, 0, 0]},
    ]
    for _ in range(2):
        taken = service.client.batch(ops, key("k")).ok()["results"][0]["output"]
        assert taken.tolist() == [5, 7]
        service.interrupt()


def test_a_repeat_is_not_refused_for_what_has_changed_since(service):
    add(service.client, key("k"), value=1000).ok()
    pull = [{"op": "AssignAdd", "ref": "n", "value": 1}, {"op": "MatrixDiag", "diagonal": "v"}]
    service.client.create(v=np.array([1]))
    service.client.batch(pull, key("pull")).ok()
    service.client.create(n=np.int8(0))
    service.client.delete("v").ok()
    service.interrupt()
    assert add(service.client, key("k"), value=1000).ok()["output_ref"]["version"] == 2
    message = service.client.batch(pull, key("pull")).error(410, "results_lost")
    assert "was made by an earlier try" in message
    assert 'no variable "v"' in message
    assert service.client.read("n") == 0


def test_an_import_is_applied_once(service):
    exported = service.client.request("GET", "/v1/export").body
    headers = key("k") | {"Content-Type": "application/x-safetensors"}

    def send():
        path = "/v1/import?if_exists=replace"
        return service.client.request("POST", path, exported, headers).ok()

    first = send()
    add(service.client, {}).ok()
    service.interrupt()
    assert send() == first
    assert service.client.read("n") == 1


def test_a_sequence_only_rises(service):
    for sequence in (0, 1, 7):
        assert not is_replay(add(service.client, key("k", sequence)))
    service.interrupt()
    assert is_replay(add(service.client, key("k", 7)))
    assert "lower than 7" in add(service.client, key("k", 1)).error(409, "conflict")
    add(service.client, key("k")).error(409, "conflict")
    assert not is_replay(add(service.client, key("k", 2**64 - 1)))
    assert service.client.read("n") == 4


def test_a_refusal_is_not_remembered(client):
    add(client, key("k")).error(404)
    client.create(n=np.int64(0))
    assert not is_replay(add(client, key("k")))


def test_a_read_under_a_key_runs_again(client):
    for value in (1, 2):
        client.create(v=np.array([value]))
        assert client.op("Gather", key("k"), params="v", indices=0).ok()["output"] == value


def test_concurrent_repeats_are_applied_once(start_server, tmp_path):
    server = start_server("--data-dir", tmp_path)

    def send_all(_):
        with server.client() as client:
            return sum(not is_replay(add(client, key(f"k{i}"))) for i in range(100))

    with server.client() as client, ThreadPoolExecutor(8) as pool:
        client.create(n=np.int64(0))
        assert sum(pool.map(send_all, range(8))) == 100
        assert client.read("n") == 100


@pytest.mark.parametrize(
    "headers",
    [key(""), key("k" * 256), key("k", -1), key("k", "1.5"), {"Idempotency-Sequence": "1"}],
)
def test_malformed_headers_are_refused(client, headers):
    client.create(n=np.int64(0))
    assert "Idempotency-" in add(client, headers).error(400, "invalid_argument")
    assert client.read("n") == 0

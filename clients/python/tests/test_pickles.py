"""Worker processes get a client's token, and saved pickles do not."""

import copy
import io
import multiprocessing
import os
import pickle
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from helpers import Proxy

import tensord
from tensord import testing

TOKEN = "a-token-that-no-file-may-hold"


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.delenv("TENSORD_TOKEN", raising=False)
    (tmp_path / "token").write_text(TOKEN)
    with testing.server("--token-file", tmp_path / "token") as server:
        yield server


@pytest.fixture
def variable(server):
    return server.connect(token=TOKEN).create("v", 7)


def read(variable):
    return int(variable.read())


def load_elsewhere(saved, code, **environment):
    """The output of a new process that unpickles `variable` and runs `code`."""
    start = "import pickle, sys, tensord; variable = pickle.load(sys.stdin.buffer)\n"
    command, environment = [sys.executable, "-c", start + code], os.environ | environment
    result = subprocess.run(command, input=saved, env=environment, capture_output=True)
    return (result.stdout + result.stderr).decode().strip()


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_holds_no_token_and_works_beside_a_client(server, variable, protocol):
    saved = pickle.dumps([server.connect(token=TOKEN), variable], protocol)
    assert TOKEN.encode() not in saved
    client, loaded = pickle.loads(saved)
    assert read(client["v"]) == read(loaded) == 7


def test_a_client_with_an_older_token_does_not_displace_the_one_given(server, variable):
    outdated = server.connect(token="older", check_shards=False)
    server.connect(token=TOKEN)
    copy.deepcopy(outdated)
    assert read(pickle.loads(pickle.dumps(variable))) == 7


def test_a_new_process_is_told_what_to_do_and_can_do_it(server, variable):
    code = f"""
try:
    variable.read()
except tensord.Unauthenticated as error:
    print(error)
tensord.connect({server.url!r}, token={TOKEN!r})
print(variable.read())"""
    advice, value = load_elsewhere(pickle.dumps(variable), code).splitlines()
    assert "tensord.connect" in advice and "TENSORD_TOKEN" in advice
    assert value == "7"
    saved_again = pickle.dumps(pickle.loads(pickle.dumps(variable)))
    assert load_elsewhere(saved_again, "print(variable.read())", TENSORD_TOKEN=TOKEN) == "7"


@pytest.mark.parametrize("token", ["", "another"])
def test_no_token_goes_to_a_url_that_only_a_file_names(server, urls, token):
    with Proxy(urls[3]) as proxy:
        saved = pickle.dumps(tensord.connect(proxy.url, token=token).create("v", 7))
        code = f"tensord.connect({server.url!r}); print(variable.read())"
        proxy.requests.clear()
        assert load_elsewhere(saved, code, TENSORD_TOKEN=TOKEN) == "7"
        assert proxy.requests and b"Authorization" not in b"".join(proxy.requests)


def test_a_copy_keeps_its_own_token(server, variable):
    clone = copy.deepcopy(variable)
    server.connect(token="wrong", check_shards=False, wait=0).close()
    assert read(clone) == 7


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_get_the_token(server, method):
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        pool.submit(int).result()  # so a forked worker has not inherited it
        variable = server.connect(token=TOKEN).create("v", 7)
        assert pool.submit(read, pickle.loads(pickle.dumps(variable))).result() == 7
        assert TOKEN.encode() not in pool.submit(pickle.dumps, variable).result()


class Reads:
    """A dataset that reads the server."""

    def __init__(self, variable):
        self.variable = variable

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return read(self.variable) + index


def test_a_saved_model_holds_no_token_and_a_data_loader_gets_it(server, variable):
    torch = pytest.importorskip("torch")
    model = tensord.torch.Embedding(server.connect(token=TOKEN), "table", 5, 2)
    file = io.BytesIO()
    torch.save([model, tensord.torch.Adagrad([model])], file)
    assert server.url.encode() in file.getvalue() and TOKEN.encode() not in file.getvalue()
    loaded, _ = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert torch.equal(loaded(torch.tensor([3])), model(torch.tensor([3])))
    loader = torch.utils.data.DataLoader(
        Reads(variable), num_workers=1, multiprocessing_context="spawn"
    )
    assert [int(value) for value in loader] == [7, 8]

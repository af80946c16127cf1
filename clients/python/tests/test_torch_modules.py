import copy
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import Proxy

import tensord

torch = pytest.importorskip("torch")

from torch_helpers import ROWS, WIDTH, assert_close, ids, loss_of, pair  # noqa: E402

from tensord.torch import Embedding, EmbeddingBag, EmbeddingCollection  # noqa: E402
from tensord.torch._ids import deduplicate  # noqa: E402


def test_importing_tensord_does_not_import_torch():
    check = "import sys, tensord; assert 'torch' not in sys.modules; tensord.torch.Embedding"
    subprocess.run([sys.executable, "-c", check], cwd=Path(tensord.__file__).parents[1], check=True)


@pytest.mark.parametrize("rows", [1, 7, 2**40, 2**62])
def test_deduplication_agrees_with_numpy(rows):
    rng = np.random.default_rng(0)
    for count in (0, 1, 2, 255, 256, 1000):
        values = rng.choice(rng.integers(rows, size=50), count)
        distinct = deduplicate(values, rows)
        assert np.array_equal(distinct.ids, np.unique(values))
        assert np.array_equal(distinct.ids[distinct.inverse()], values)


def test_a_new_table_is_standard_normal_and_follows_torchs_seed(client, shards):
    weights = []
    for each, initializer in ((client, None), (shards, {"type": "normal", "seed": None})):
        torch.manual_seed(3)
        table = Embedding(each, "e", 1000, 16, padding_idx=-1, initializer=initializer)
        weights.append(table.weight.read())
    assert np.array_equal(*weights)
    assert not weights[0][-1].any()
    assert abs(weights[0].mean()) < 0.05 and abs(weights[0].std() - 1) < 0.05
    assert not np.array_equal(Embedding(client, "other", 1000, 16).weight[0], weights[0][0])


def test_an_existing_table_is_attached_to_as_it_is(either):
    either.create("e", np.ones((3, 2), np.float64))
    module = Embedding(either, "e", 3, 2, padding_idx=0)
    assert_close(module(torch.tensor([0, 2])), torch.ones(2, 2, dtype=torch.float64))
    assert Embedding.from_pretrained(either, "e", torch.zeros(3, 2)).weight.read().all()
    with pytest.raises(tensord.Conflict, match=r"e exists as float64\[3, 2\], expected .*\[4, 2\]"):
        Embedding(either, "e", 4, 2)
    with pytest.raises(tensord.Conflict, match="expected float32"):
        Embedding(either, "e", 3, 2, dtype=torch.float32)
    with pytest.raises(tensord.AlreadyExists):
        Embedding(either, "e", 3, 2, if_exists="fail")


def test_replacing_a_table_drops_its_optimizers_state(either):
    module = Embedding(either, "e", 3, 2)
    tensord.torch.Adagrad([module]), tensord.torch.SparseAdam([module])
    either.create("e/mine", [1.0])
    Embedding(either, "e", 5, 2, if_exists="replace")
    assert [variable.name for variable in either.variables()] == ["e", "e/mine"]


def test_frozen_tables_and_no_grad_make_no_graph(client):
    frozen = Embedding.from_pretrained(client, "frozen", torch.ones(ROWS, 2))
    assert not frozen(ids(3)).requires_grad
    model = torch.nn.Sequential(frozen).requires_grad_().eval()
    assert model(ids(3)).requires_grad
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert not model(ids(3)).requires_grad


@pytest.mark.parametrize("kind", ["Embedding", "EmbeddingBag"])
def test_ids_and_outputs_may_be_edited_before_backward(client, kind):
    local, remote = pair(client, kind)
    indices = ids(2, 30)
    loss_of(local(indices.clone()).mul_(2)).backward()
    output = remote(indices).mul_(2)
    indices.zero_()
    loss_of(output).backward()
    assert_close(remote.sink.grad.to_dense(), local.weight.grad.to_dense())


def test_to_changes_the_outputs_and_allocates_no_table(client):
    module = Embedding(client, "e", ROWS, WIDTH).double()
    assert module(ids(3)).dtype == torch.float64
    assert sum(parameter.numel() for parameter in module.parameters()) == 1
    assert module.sink.untyped_storage().nbytes() == 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_results_land_on_the_device_of_the_ids(client):
    for kind, shape in (("Embedding", [9]), ("EmbeddingBag", [20, 2]), ("EmbeddingBag", [1, 50])):
        local, remote = pair(client, kind, name=str(shape))
        indices = ids(*shape)
        output = remote(indices.cuda())
        assert_close(output, local(indices).cuda())
        (output.sum() + local(indices).sum().cuda()).backward()
        assert_close(remote.sink.grad.to_dense(), local.weight.grad.to_dense())


def test_state_dicts_are_interchangeable_with_torchs(either):
    local, remote = torch.nn.Embedding(ROWS, WIDTH), Embedding(either, "e", ROWS, WIDTH)
    torch.nn.Sequential(remote).load_state_dict(torch.nn.Sequential(local).state_dict())
    assert_close(remote(torch.arange(ROWS)), local.weight, 0)
    with pytest.raises(RuntimeError, match="size mismatch for weight"):
        remote.load_state_dict({"weight": torch.zeros(2, 2)})
    with pytest.raises(RuntimeError, match=r"(?s)Missing.*weight.*Unexpected.*bias"):
        remote.load_state_dict({"bias": torch.zeros(2)})
    assert_close(remote.state_dict(), local.state_dict(), 0)


def test_a_table_can_stay_out_of_state_dicts(client):
    module = Embedding(client, "e", ROWS, WIDTH, in_state_dict=False)
    assert not module.state_dict() and not tensord.torch.Adagrad(module).state_dict()["state"]
    module.load_state_dict({})


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_trains_the_same_table(client, clone):
    module = Embedding(client, "e", ROWS, WIDTH, initializer="zeros")
    twin, optimizer = clone((module, tensord.torch.SGD(module, lr=1)))
    for each in (optimizer, tensord.torch.SGD(twin.parameters(), lr=1)):
        twin(torch.tensor([4])).sum().backward()
        each.step()
        each.zero_grad()
    assert module.weight[4].tolist() == [-2] * WIDTH


def test_a_compiled_model_trains(client):
    local, remote = pair(client)
    indices = ids(9)
    loss_of(local(indices)).backward()
    torch.compile(lambda own: loss_of(remote(own)), backend="eager")(indices).backward()
    assert_close(remote.sink.grad.to_dense(), local.weight.grad.to_dense())


def test_a_collection_gives_what_its_tables_give(either):
    words, bags = Embedding(either, "w", ROWS, 3), EmbeddingBag(either, "b", ROWS, 5, mode="sum")
    features = {"bags": (ids(9), torch.tensor([0, 4]), torch.rand(9)), "words": ids(2, 2)}
    expected = {"bags": bags(*features["bags"]), "words": words(features["words"])}
    collection = EmbeddingCollection({"bags": bags, "words": words})
    assert_close(collection(features), expected, 0)
    assert_close(collection(features.values()), list(expected.values()), 0)
    assert list(collection({"words": ids(1)})) == ["words"]
    with pytest.raises(KeyError, match="no table 'other', expected one of bags, words"):
        collection({"other": ids(1)})
    with pytest.raises(ValueError, match="got 1 features, expected 2"):
        collection([ids(1)])
    with pytest.raises(TypeError, match=r"0 is a torch\.nn\..*Embedding"):
        EmbeddingCollection([torch.nn.Embedding(2, 2)])


@pytest.mark.parametrize("kind", ["SGD", "Adagrad", "SparseAdam"])
def test_a_step_is_one_request_each_way_and_each_id_travels_once(urls, kind):
    with Proxy(urls[0]) as first, Proxy(urls[1]) as second:
        client = tensord.connect([first.url, second.url])
        tables = EmbeddingCollection(Embedding(client, f"t{n}", ROWS, WIDTH) for n in range(5))
        optimizer = getattr(tensord.torch, kind)(tables)
        first.requests.clear(), second.requests.clear()
        sum(output.sum() for output in tables(ids(5, 10_000))).backward()
        optimizer.step()
        for proxy in (first, second):
            assert [len(request) < 10_000 for request in proxy.requests] == [True, True]


def test_servers_pool_only_where_that_moves_less(urls):
    with Proxy(urls[0]) as proxy:
        bags = EmbeddingBag(tensord.connect(proxy.url), "b", ROWS, 64)
        bags(ids(2, 20)), bags(ids(200, 2))
        ops = [re.search(rb"Gather|SparseSegmentMean", each)[0] for each in proxy.requests[-2:]]
        assert ops == [b"SparseSegmentMean", b"Gather"]


@pytest.mark.parametrize("kind", [Embedding, EmbeddingBag])
@pytest.mark.parametrize("wrong", [-1, ROWS, -(2**63)])
def test_ids_out_of_range_are_refused(either, kind, wrong):
    with pytest.raises(IndexError, match=rf"input\[1, 0\] = {wrong} is not in \[0, 40\), .* of e"):
        kind(either, "e", ROWS, WIDTH)(torch.tensor([[0], [wrong]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.0], [0]), "input has dtype torch.float32"),
        (([0],), "without offsets"),
        (([[0]], [0]), "with offsets"),
        (([0, 1], [1]), r"offsets\[0\] = 1, expected 0"),
        (([0, 1], [0, 2, 1]), r"offsets\[2\] = 1, expected sorted"),
        (([0, 1], [0, 3]), r"offsets\[1\] = 3, expected sorted offsets of at most 2"),
        (([0, 1], [[0]]), "offsets has shape"),
        (([0, 1], [0], [1.0]), r"per_sample_weights is torch.float32\[1\], expected .*\[2\]"),
    ],
)
def test_malformed_bags_are_refused(client, arguments, message):
    with pytest.raises(ValueError, match=message):
        EmbeddingBag(client, "b", ROWS, WIDTH, mode="sum")(*map(torch.tensor, arguments))


@pytest.mark.parametrize(
    "options",
    [
        {"max_norm": 1.0},
        {"scale_grad_by_freq": True},
        {"mode": "max"},
        {"padding_idx": ROWS},
        {"dtype": torch.int32},
        {"if_exists": "maybe"},
    ],
    ids=str,
)
def test_unsupported_options_are_refused_and_create_nothing(client, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        EmbeddingBag(client, "b", ROWS, WIDTH, **options)
    assert not client.variables()

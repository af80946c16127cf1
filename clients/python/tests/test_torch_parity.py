"""Each module and optimizer against its namesake, on one server and on three."""

import pytest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

from torch_helpers import (  # noqa: E402
    assert_close,
    assert_same_weight,
    ids,
    loss_of,
    optimizers,
    pair,
    train,
)

RATES = {"SGD": 0.002, "Adagrad": 0.05, "SparseAdam": 0.005}


def ragged(count=30, bags=8):
    """With empty bags, at either end too."""
    offsets = torch.randint(count + 1, (bags,)).sort().values
    offsets[0] = 0
    return ids(count), offsets


def ended():
    flat, offsets = ragged()
    return flat.int(), torch.cat([offsets, torch.tensor([len(flat)])]).int()


MODULES = {
    "embedding": ("Embedding", {}, lambda: (ids(5, 6),)),
    "embedding with padding": ("Embedding", {"padding_idx": -3}, lambda: (ids(30).int(),)),
    "sum": ("EmbeddingBag", {"mode": "sum"}, ragged),
    "mean": ("EmbeddingBag", {"mode": "mean"}, lambda: ragged(bags=25)),
    "mean of long bags": ("EmbeddingBag", {"padding_idx": 2}, lambda: ragged(60, 3)),
    "matrix": ("EmbeddingBag", {"mode": "sum", "padding_idx": 0}, lambda: (ids(15, 2),)),
    "one id a bag": ("EmbeddingBag", {}, lambda: (ids(30, 1),)),
    "last offset": ("EmbeddingBag", {"include_last_offset": True}, ended),
    "weighted": (
        "EmbeddingBag",
        {"mode": "sum", "padding_idx": 5},
        lambda: (*ragged(), torch.rand(30) + 0.1),
    ),
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("optimizer", RATES)
@pytest.mark.parametrize("module", MODULES)
def test_200_steps_with_repeated_ids_match_torch(either, module, optimizer):
    kind, options, inputs = MODULES[module]
    local, remote = modules = pair(either, kind, **options)
    start = local.weight.detach().clone()
    train(modules, optimizers(optimizer, *modules, lr=RATES[optimizer]), 200, inputs)
    assert (local.weight - start).abs().max() > 0.005
    assert_same_weight(local, remote)


@pytest.mark.parametrize("module", MODULES)
def test_outputs_match_torch(either, module):
    kind, options, inputs = MODULES[module]
    local, remote = pair(either, kind, **options)
    for _ in range(20):
        arguments = inputs()
        assert_close(remote(*arguments), local(*arguments))


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        ("Embedding", lambda: (ids(),)),
        ("Embedding", lambda: (ids(0),)),
        ("Embedding", lambda: (ids(3, 0, 2),)),
        ("Embedding", lambda: (ids(4, 6).T[::2],)),
        ("EmbeddingBag", lambda: (ids(0), torch.tensor([0, 0]))),
        ("EmbeddingBag", lambda: (ids(0, 3),)),
        ("EmbeddingBag", lambda: (ids(90), torch.tensor([0, 90, 90]))),
    ],
)
def test_odd_shapes_match_torch(either, kind, arguments):
    local, remote = modules = pair(either, kind)
    inputs = arguments()
    assert_close(remote(*inputs), local(*inputs))
    train(modules, optimizers("Adagrad", *modules), 2, arguments)
    assert_same_weight(local, remote)


@pytest.mark.parametrize(
    "use",
    [
        lambda output: loss_of(torch.cat([output * 2, output, output], 1)),
        lambda output: loss_of(torch.cat([torch.ones(30, 1), output], 1)),
        lambda output: loss_of(torch.stack([torch.ones_like(output), output], 1)),
        lambda output: loss_of(output.T.contiguous()),
        lambda output: loss_of(output.sum(0)),
        lambda output: output.sum(),
    ],
)
def test_gradients_of_any_layout_match_torch(client, use):
    local, remote = pair(client)
    indices = ids(30)
    (use(local(indices)) + use(remote(indices))).backward()
    assert_close(remote.sink.grad.to_dense(), local.weight.grad.to_dense())


@pytest.mark.parametrize("frozen", [False, True])
def test_per_sample_weights_get_their_gradient(client, frozen):
    arguments, gradients = ragged(), []
    for module in pair(client, "EmbeddingBag", mode="sum", padding_idx=int(arguments[0][3])):
        weights = torch.linspace(-1, 1, 30, requires_grad=True)
        loss_of(module.requires_grad_(not frozen)(*arguments, weights)).backward()
        gradients.append(weights.grad)
    assert_close(*gradients)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("SGD", {"maximize": True, "lr": torch.tensor(0.1)}),
        ("Adagrad", {"lr": 0.1, "lr_decay": 0.3, "initial_accumulator_value": 2, "eps": 0.1}),
        ("Adagrad", {"maximize": True}),
        ("SparseAdam", {"lr": 0.1, "betas": (0.5, 0.7), "eps": 0.01, "maximize": True}),
        ("SparseAdam", {"betas": (0.0, 0.0)}),
    ],
)
def test_options_and_state_match_torch(either, kind, options):
    modules = pair(either)
    theirs, ours = steppers = optimizers(kind, *modules, **options)
    train(modules, steppers, 10)
    assert_same_weight(*modules)
    assert_close(ours.state_dict()["state"], theirs.state_dict()["state"])


@pytest.mark.parametrize("kind", RATES)
def test_schedulers_accumulation_and_several_forwards_match_torch(either, kind):
    modules = pair(either)
    for module, optimizer in zip(modules, optimizers(kind, *modules, lr=0.02), strict=True):
        torch.manual_seed(1)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
        for step in range(12):
            for _ in range(step % 4):
                (loss_of(module(ids(20))) + loss_of(module(ids(2, 9)))).backward()
            optimizer.step()
            scheduler.step()
            if step != 5:
                (module if step % 3 else optimizer).zero_grad(set_to_none=step < 7)
    assert_same_weight(*modules)


@pytest.mark.parametrize("kind", RATES)
def test_float64_matches_torch_closely(client, kind):
    modules = pair(client, dtype=torch.float64)
    train(modules, optimizers(kind, *modules, lr=0.05), 20)
    assert_same_weight(*modules, 1e-12)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", RATES)
def test_16_bit_tables_follow_float32_to_their_precision(either, kind, dtype):
    local, remote = modules = pair(either, "EmbeddingBag", dtype=dtype, mode="sum")
    local.float()
    start, resolution = local.weight.detach().clone(), 4 * torch.finfo(dtype).eps
    long_bags = ids(2, 30)
    assert torch.equal(remote(long_bags), local(long_bags).to(dtype))
    weights = torch.tensor([[0.0, 1, 1]] * 10)  # so that some gradients are exactly 0
    train(modules, optimizers(kind, *modules, lr=0.25), 4, lambda: (ids(10, 3), None, weights))
    assert (local.weight - start).abs().max() > 5 * resolution
    assert_close(remote.state_dict()["weight"].float(), local.weight.detach(), resolution)

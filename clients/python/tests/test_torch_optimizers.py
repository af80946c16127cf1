import pytest

import tensord

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant checks")

from torch_helpers import (  # noqa: E402
    ROWS,
    WIDTH,
    assert_same_weight,
    ids,
    loss_of,
    optimizers,
    pair,
    train,
)

from tensord.torch import SGD, Adagrad, Embedding, EmbeddingBag, SparseAdam  # noqa: E402

STATEFUL = [("Adagrad", {"lr": 0.1, "lr_decay": 0.2}), ("SparseAdam", {"lr": 0.05})]


@pytest.fixture
def zeros(client):
    return Embedding(client, "zeros", ROWS, 1, initializer="zeros")


def push_on(module, row):
    module(torch.tensor([row])).sum().backward()


@pytest.mark.parametrize(("kind", "options"), STATEFUL)
def test_workers_that_come_go_and_take_turns_share_the_state(either, kind, options):
    local, _ = pair(either)
    theirs = getattr(torch.optim, kind)(local.parameters(), **options)
    workers = []
    for _ in range(3):
        module = Embedding(tensord.connect(either.urls), "table", ROWS, WIDTH)
        workers.append((module, getattr(tensord.torch, kind)([module], **options)))
        for module, optimizer in workers:
            train([local, module], [theirs, optimizer], 2)
    assert_same_weight(local, module)


@pytest.mark.parametrize(("kind", "options"), STATEFUL)
def test_training_goes_on_after_resharding(shards, client, tmp_path, kind, options):
    local, _ = modules = pair(shards)
    theirs, _ = steppers = optimizers(kind, *modules, **options)
    train(modules, steppers)
    shards.export(tmp_path / "all", prefix="table")
    client.load(tmp_path / "all")
    moved = Embedding(client, "table", ROWS, WIDTH)
    train([local, moved], [theirs, getattr(tensord.torch, kind)([moved], **options)])
    assert_same_weight(local, moved)


@pytest.mark.parametrize(("kind", "options"), STATEFUL)
@pytest.mark.parametrize("source", [0, 1], ids=["from torch", "to torch"])
def test_checkpoints_are_interchangeable_with_torchs(either, kind, options, source):
    modules = pair(either)
    steppers = optimizers(kind, *modules, **options)
    train(modules, steppers, 2)
    train([modules[source]], [steppers[source]])
    steppers[source].param_groups[0]["lr"] = 0.02
    for each in (modules, steppers):
        each[1 - source].load_state_dict(each[source].state_dict())
    train(modules, steppers)
    assert_same_weight(*modules)


def test_a_wrong_checkpoint_changes_nothing(zeros):
    optimizer = Adagrad([zeros])
    saved = optimizer.state_dict()
    saved["param_groups"][0]["lr"] = 5
    saved["state"][0] = {"step": 7, "sum": torch.ones(2)}
    with pytest.raises(
        ValueError, match=r"zeros/adagrad/sum has shape \[2\], expected .*\[40, 1\]"
    ):
        optimizer.load_state_dict(saved)
    assert optimizer.param_groups[0]["lr"] == 0.01
    assert optimizer.state_dict()["state"][0]["step"] == 0


def test_groups_have_their_own_options_and_clients(client, shards):
    a, b, c = (Embedding(each, name, ROWS, 1, initializer="zeros") for each, name in
               [(client, "a"), (shards, "b"), (client, "c")])  # fmt: skip
    optimizer = SGD([{"params": a, "lr": 2}, {"params": b.parameters()}], lr=3)
    optimizer.add_param_group({"params": c.named_parameters(), "maximize": True})
    for module in (a, b, c):
        push_on(module, 1)
    optimizer.step()
    assert [module.weight[1, 0] for module in (a, b, c)] == [-2, -3, 3]


def test_modules_with_one_name_are_tied(client):
    local, remote = pair(client)
    tied = EmbeddingBag(client, "table", ROWS, WIDTH)
    first, second = ids(30), ids(30)
    (loss_of(local(first)) + loss_of(local(second))).backward()
    (loss_of(remote(first)) + loss_of(tied(second[:, None]))).backward()
    torch.optim.Adagrad(local.parameters()).step()
    Adagrad([remote, tied]).step()
    assert_same_weight(local, remote)


@pytest.mark.parametrize("set_to_none", [True, False])
@pytest.mark.parametrize("through", ["optimizer", "model"])
def test_zero_grad_discards_gradients(zeros, through, set_to_none):
    optimizer = SGD([zeros], lr=1)
    clear = (optimizer if through == "optimizer" else torch.nn.Sequential(zeros)).zero_grad
    push_on(zeros, 0)
    clear(set_to_none)
    optimizer.step()
    push_on(zeros, 1)
    clear(set_to_none)
    push_on(zeros, 2)
    optimizer.step()
    assert zeros.weight[:3, 0].tolist() == [0, 0, -1]


@pytest.mark.parametrize("options", [{}, {"foreach": True}, {"fused": True}], ids=str)
@pytest.mark.parametrize("order", [1, -1])
def test_a_dense_optimizer_may_be_given_all_parameters(zeros, order, options):
    both = [torch.optim.AdamW(zeros.parameters(), **options), SGD([zeros], lr=1)][::order]
    for row in (0, 1, None):
        if row is not None:
            push_on(zeros, row)
        for optimizer in both:
            optimizer.step()
            optimizer.zero_grad()
    assert zeros.weight[:3, 0].tolist() == [-1, -1, 0]


def test_asking_for_other_gradients_leaves_the_tables_alone(zeros):
    scale = torch.ones(1, requires_grad=True)
    torch.autograd.grad((zeros(ids(3)) * scale).sum(), scale)
    SGD([zeros], lr=1).step()
    assert zeros.weight.version == 1


def test_a_closure_is_called_and_its_loss_returned(zeros):
    with torch.no_grad():
        assert SGD([zeros], lr=1).step(lambda: push_on(zeros, 0) or 7) == 7
    assert zeros.weight[0, 0] == -1


def test_a_gradient_scaler_unscales_and_skips_overflows(zeros):
    optimizer, scaler = SGD([zeros], lr=1), torch.amp.GradScaler("cpu")
    for factor in (1, torch.inf, 2):
        scaler.scale(zeros(torch.tensor([0])).sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        zeros.zero_grad()
    assert zeros.weight[0, 0] == -3


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (SGD, {"momentum": 0.9}),
        (SGD, {"weight_decay": 0.1}),
        (SGD, {"nesterov": True}),
        (SGD, {"lr": -1}),
        (SGD, {"lr": float("nan")}),
        (Adagrad, {"weight_decay": 0.1}),
        (Adagrad, {"fused": True}),
        (Adagrad, {"initial_accumulator_value": -1}),
        (SparseAdam, {"betas": (0.9, 1)}),
        (SparseAdam, {"eps": 0}),
    ],
    ids=str,
)
def test_unsupported_options_are_refused_wherever_they_are_set(client, zeros, kind, options):
    refused = pytest.raises(ValueError, match=f"{next(iter(options))} = ")
    with refused:
        kind([zeros], **options)
    with refused:
        kind([{"params": [zeros], **options}])
    assert len(client.variables()) == 1
    optimizer = kind([zeros])
    optimizer.param_groups[0].update(options)
    with refused:
        optimizer.step()


def test_local_parameters_are_refused(zeros):
    model = torch.nn.Sequential(zeros, torch.nn.Linear(1, 1))
    for params in (model.parameters(), [model[1]]):
        with pytest.raises(
            TypeError, match=r"Local parameters need an optimizer from torch\.optim"
        ):
            SGD(params)
    assert len(SGD([model]).param_groups[0]["params"]) == 1

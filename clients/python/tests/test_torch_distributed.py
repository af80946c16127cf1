"""Tables inside a model that DistributedDataParallel wraps."""

import pytest

import tensord

torch = pytest.importorskip("torch")

from torch_helpers import ROWS, WIDTH, assert_close  # noqa: E402

WORKERS, STEPS, LR = 2, 5, 0.1


def model_around(table):
    torch.manual_seed(0)
    return torch.nn.Sequential(table, torch.nn.Linear(WIDTH, 1))


def loss(model, step, rank):
    generator = torch.Generator().manual_seed(step * WORKERS + rank)
    return model(torch.randint(ROWS, (30,), generator=generator)).square().mean()


def work(rank, client, folder):
    store = f"file://{folder}/store"
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=WORKERS)
    inner = model_around(tensord.torch.Embedding(client, "table", ROWS, WIDTH))
    model = torch.nn.parallel.DistributedDataParallel(inner, gradient_as_bucket_view=True)
    dense, sparse = torch.optim.SGD(model.parameters(), LR), tensord.torch.SGD(model, LR / WORKERS)
    for step in range(STEPS):
        with model.no_sync():
            (loss(model, step, rank) / 2).backward()
        (loss(model, step, rank) / 2).backward()
        dense.step()
        sparse.step()
        model.zero_grad(set_to_none=step % 2)
        torch.distributed.barrier()
    torch.save(inner.state_dict(), folder / str(rank))
    torch.distributed.destroy_process_group()


def test_two_workers_match_one_local_model(shards, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    local = model_around(torch.nn.Embedding(ROWS, WIDTH))
    shards.create("table", local[0].weight.detach().numpy())
    torch.multiprocessing.spawn(work, (shards, tmp_path), WORKERS)
    optimizer = torch.optim.SGD(local.parameters(), LR)
    for step in range(STEPS):
        optimizer.zero_grad()
        (sum(loss(local, step, rank) for rank in range(WORKERS)) / WORKERS).backward()
        optimizer.step()
    for rank in range(WORKERS):
        assert_close(torch.load(tmp_path / str(rank)), local.state_dict())

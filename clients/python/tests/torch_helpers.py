"""Pairs of a local and a remote table, and the same training on both."""

import torch

import tensord

ROWS, WIDTH = 40, 6

torch.set_num_threads(1)  # idle OpenMP threads spin, and would starve the servers


def pair(client, kind="Embedding", name="table", dtype=torch.float32, **options):
    """A module of torch's and one of tensord's, with the same weight."""
    weight = torch.randn(ROWS, WIDTH).to(dtype)
    remote = getattr(tensord.torch, kind).from_pretrained(client, name, weight, False, **options)
    local = getattr(torch.nn, kind).from_pretrained(weight.clone(), False, sparse=True, **options)
    return local, remote


def optimizers(kind, local, remote, **options):
    return (
        getattr(torch.optim, kind)(local.parameters(), **options),
        getattr(tensord.torch, kind)([remote], **options),
    )


def ids(*shape):
    return torch.randint(ROWS, shape)


def loss_of(output):
    """Its gradient depends on the rows and on their places, and stays clear of 0."""
    places = torch.linspace(0.5, 1.5, output.numel(), dtype=output.dtype).view(output.shape)
    return (places * (output + 0.3 * output.sin())).sum() / 8


def train(modules, steppers, steps=5, inputs=lambda: (ids(30),)):
    for _ in range(steps):
        arguments = inputs()
        for module, optimizer in zip(modules, steppers, strict=True):
            loss_of(module(*arguments)).backward()
            optimizer.step()
            optimizer.zero_grad()


def assert_close(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)


def assert_same_weight(local, remote, tolerance=1e-5):
    assert_close(remote.state_dict(), local.state_dict(), tolerance)

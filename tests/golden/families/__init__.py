"""Each family maps its ops to functions that draw a `Call`."""

from . import assign, diagonals, gather, lists, optimizers, scatter, slices

MAKERS = {
    op: maker
    for family in (assign, gather, scatter, slices, optimizers, diagonals, lists)
    for op, maker in family.MAKERS.items()
}

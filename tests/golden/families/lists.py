import numpy as np
from support import DTYPES

from .. import oracle
from ..call import Call


class ListCall:
    """Draws the arguments of one call around one dtype and one usual element shape."""

    def __init__(self, draw):
        self.draw = draw
        self.dtype = draw.choice(DTYPES)
        self.shape = draw.shape(0, 2, empty=0.04)
        self.length = draw.choice([0, 1, 2, 2, 3, 3, 4, 5])
        self.defaults = {}

    def partial_shape(self):
        if self.draw.chance(0.25):
            return -1
        return [-1 if self.draw.chance(0.3) else size for size in self.shape]

    def input_handle(self):
        declared = self.partial_shape()
        unset, ragged = self.draw.choice([0, 0, 0.3, 0.3, 1]), self.draw.chance(0.15)
        elements = [
            None if self.draw.chance(unset) else self.element(declared if ragged else self.shape)
            for _ in range(self.length)
        ]
        return {"element_dtype": self.dtype.name, "element_shape": declared, "elements": elements}

    def element(self, declared):
        shape = self.draw.shape(0, 2) if declared == -1 else declared
        sizes = [self.draw.randint(1, 3) if size == -1 else size for size in shape]
        return self.draw.data(self.dtype, tuple(sizes))

    def rows(self, *outer):
        shape = self.draw.shape(0, 2) if self.draw.chance(0.08) else self.shape
        return self.draw.data(self.dtype, (*outer, *shape))

    def positions(self, shape, limit):
        """Now and then negative, or past the limit."""
        values = self.draw.arrays.integers(0, max(limit, 1), shape)
        if self.draw.chance(0.12):
            values = self.draw.sprinkle(values, [-1, limit, limit + 2], 0.6)
        return self.draw.integers(values)

    def element_shape(self):
        if self.draw.chance(0.3):
            self.defaults["element_shape"] = np.array(-1)
            return {}
        wrong = self.draw.choice([self.draw.shape(0, 2), self.draw.shape(1, 2), [-2], -2, 2])
        shape = wrong if self.draw.chance(0.1) else self.partial_shape()
        return {"element_shape": self.draw.integers(shape)}

    def num_elements(self, usual):
        if self.draw.chance(0.3):
            self.defaults["num_elements"] = np.array(-1)
            return {}
        return {"num_elements": self.draw.integers(self.draw.choice([-1, -2, 0, 7, *[usual] * 6]))}

    def element_dtype(self):
        if self.draw.chance(0.5):
            self.defaults["element_dtype"] = self.dtype.name
            return {}
        dtype = self.draw.choice(DTYPES) if self.draw.chance(0.08) else self.dtype
        return {"element_dtype": dtype.name}

    def reading(self):
        """The arguments of every op that reads elements."""
        return {"input_handle": self.input_handle(), **self.element_shape(), **self.element_dtype()}

    def scattered(self):
        count = self.draw.randint(0, 4)
        return {"tensor": self.rows(count), "indices": self.positions((count,), 6)}


def stack(call):
    args = call.reading() | call.num_elements(call.length)
    call.defaults.pop("num_elements", None)
    # Here it is an attribute.
    return {name: int(x) if name == "num_elements" else x for name, x in args.items()}


def reserve(call):
    length = call.draw.integers(-1 if call.draw.chance(0.08) else call.length)
    return {"num_elements": length, "element_dtype": call.dtype.name, **call.element_shape()}


def set_item(call):
    flags = call.draw.flags("resize_if_index_out_of_bounds")
    index = call.positions((), call.length + 3 * any(flags.values()))
    return {"input_handle": call.input_handle(), "index": index, "item": call.rows(), **flags}


ARGUMENTS = {
    "TensorListScatterV2": lambda c: c.scattered() | c.element_shape() | c.num_elements(6),
    "TensorListScatterIntoExistingList": lambda c: (
        {"input_handle": c.input_handle()} | c.scattered()
    ),
    "TensorListGather": lambda c: (
        c.reading() | {"indices": c.positions(c.draw.randint(0, 4), c.length)}
    ),
    "TensorListStack": stack,
    "TensorListFromTensor": lambda c: {"tensor": c.rows(c.length), **c.element_shape()},
    "TensorListReserve": reserve,
    "TensorListGetItem": lambda c: c.reading() | {"index": c.positions((), c.length)},
    "TensorListSetItem": set_item,
    "TensorListPushBack": lambda c: {"input_handle": c.input_handle(), "tensor": c.rows()},
    "TensorListPopBack": ListCall.reading,
    "TensorListLength": lambda c: {"input_handle": c.input_handle()},
}


def list_op(draw, op):
    call = ListCall(draw)
    return Call(ARGUMENTS[op](call), without_accidents, call.defaults)


def without_accidents(op, args):
    """TensorFlow's list kernels check few of their integer arguments."""
    for name in ("index", "num_elements"):
        if np.ndim(args.get(name, 0)) != 0:
            raise oracle.Refused(f"{name} must be a scalar")
    if any(np.any(args.get(name, 0) < 0) for name in ("index", "indices")):
        raise oracle.Refused("a list index is negative")
    if op == "TensorListGather" and np.any(
        args["indices"] >= len(args["input_handle"]["elements"])
    ):
        raise oracle.Refused("an index is past the end, which goes unseen if elements are empty")
    shape = args.get("element_shape", np.array(-1))
    if np.any(shape < -1) or (shape.ndim == 0 and shape != -1):
        raise oracle.Refused("element_shape is malformed")
    results = oracle.run(op, args)
    if op == "TensorListScatterIntoExistingList":
        # Unlike the other list ops, it lets in rows that contradict the list's element_shape.
        declared = np.array(args["input_handle"]["element_shape"])
        oracle.run("TensorListFromTensor", {"tensor": args["tensor"], "element_shape": declared})
        # It fills the gaps with empty float32 tensors.
        elements = results["output_handle"]["elements"]
        for position in range(len(args["input_handle"]["elements"]), len(elements)):
            if position not in args["indices"]:
                elements[position] = None
    return results


MAKERS = dict.fromkeys(ARGUMENTS, list_op)

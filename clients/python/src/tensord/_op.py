"""Turns the generated signatures of `_ops` into methods that run."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypeVar, cast

from numpy.typing import ArrayLike

from tensord._handles import StoredList, Variable
from tensord._values import TensorList

VariableLike: TypeAlias = Variable | str
TensorLike: TypeAlias = ArrayLike | VariableLike
ListLike: TypeAlias = TensorList | StoredList | str
IfExists: TypeAlias = Literal["fail", "keep", "replace"]

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass(frozen=True, eq=False, slots=True)
class Op:
    name: str
    writes: bool
    kinds: Mapping[str, str]  # of its arguments, in order, as in GET /v1/ops


Arguments: TypeAlias = dict[str, Any]
Call: TypeAlias = tuple[Op, Arguments]

OPS: dict[str, Op] = {}


class OpRunner:
    """What the methods need of their object."""

    __slots__ = ()

    def _run(self, op: Op, arguments: Arguments, /) -> Any:
        raise NotImplementedError


def op(*, writes: bool, kinds: Mapping[str, str]) -> Callable[[Method], Method]:
    """Only the arguments that the caller gave travel. The server checks them and has defaults."""

    def implement(signature: Method) -> Method:
        declared = OPS[signature.__name__] = Op(signature.__name__, writes, kinds)

        @functools.wraps(signature)
        def method(self: OpRunner, /, **arguments: Any) -> Any:
            return self._run(declared, arguments)

        return cast(Method, method)

    return implement

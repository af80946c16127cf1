"""One server under `check_shards=False`, where a shard is shown as a table of its own rows."""

from collections.abc import Callable, Sequence
from typing import Any

from tensord._backend import Backend, names_in, variable_name
from tensord._decode import Converters, Document
from tensord._handles import Variable
from tensord._op import Arguments, Call, Op


class LoneShard(Backend):
    shows_shards = True

    def check_whole(self, name: str, shard: Document | None) -> None:
        """Any shard will do."""

    def call(self, op: Op, arguments: Arguments) -> Any:
        def prepare() -> Callable[[], Any]:
            ((_, routed),) = self._routed([(op, arguments)])
            return lambda: Backend.call(self, op, routed)

        return self._own_rows(self.refreshing(prepare, names_in([(op, arguments)])))

    def call_batch(self, calls: Sequence[Call], converters: Converters) -> list[Any]:
        def prepare() -> Callable[[], list[Any]]:
            routed = self._routed(calls)
            return lambda: Backend.call_batch(self, routed, converters)

        return [self._own_rows(result) for result in self.refreshing(prepare, names_in(calls))]

    def _routed(self, calls: Sequence[Call]) -> list[Call]:
        """Gives the layouts of the variables that are known to be shards."""
        routed, stored = [], set()
        for op, arguments in calls:
            own = arguments.copy()
            for argument, value in arguments.items():
                name = variable_name(op, argument, value)
                layout = self._layouts.get(name) if name and name not in stored else None
                if layout and layout.shard:
                    own[argument] = layout
            routed.append((op, own))
            stored.add(arguments.get("store_as"))
        return routed

    def _own_rows(self, result: Any) -> Any:
        """A reply describes a shard that the op wrote by the shape of its whole table."""
        if isinstance(result, Variable) and result.sharded:
            layout = self.layout(result.name)
            if layout is not None:
                result.shape, result.sharded = layout.shape, False
        return result

"""The way back from a block to the graph that it was sampled from."""

import uuid
import weakref

from longtail.graph.structure import Graph


class Origin:
    """Pickled as its name alone, so that a worker never sends the graph with a batch.

    The process that receives the batch has the sampler too, and finds the graph by that name.
    """

    def __init__(self, graph: Graph | None, is_weighted: bool, name: str | None = None) -> None:
        self.graph = graph  # None in a process that has never had the sampler.
        self.is_weighted, self._name = is_weighted, name or uuid.uuid4().hex
        _BY_NAME[self._name] = self

    def __reduce__(self) -> tuple[object, ...]:
        return _named, (self._name, self.is_weighted)


_BY_NAME: weakref.WeakValueDictionary[str, Origin] = weakref.WeakValueDictionary()


def _named(name: str, is_weighted: bool) -> Origin:
    return _BY_NAME.get(name) or Origin(None, is_weighted, name)

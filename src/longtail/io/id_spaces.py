"""Nodes of several kinds, whose ids may coincide: user 1 is not item 1."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.columns import loosely
from longtail.io.doubts import doubt
from longtail.io.nodes import EdgeList, distinct, positions

_PEOPLE = {"user", "customer", "member", "visitor", "reviewer", "buyer", "author", "session"}
_THINGS = {
    "item", "product", "sku", "asin", "movie", "film", "video", "song", "track", "artist", "book",
    "article", "paper", "ad", "business", "game",
}  # fmt: skip
_ONE_KIND = re.compile(r"src|source|from|head|dst|dest|target|to|tail|parent|child|follow|friend")


def of_kind(kind: str, ids: pa.Array) -> pa.Array:
    """As text, such as "user:1"."""
    prefix, nothing = (pa.scalar(text, pa.large_string()) for text in (f"{kind}:", ""))
    return pc.binary_join_element_wise(prefix, ids.cast(pa.large_string()), nothing)


def keep_apart(edges: EdgeList) -> None:
    edges.src = [of_kind(edges.sides[0], ids) for ids in edges.src]
    edges.dst = [of_kind(edges.sides[1], ids) for ids in edges.dst]
    edges.nodes = None


def doubt_one_space(file: str, edges: EdgeList) -> None:
    """If the ends are named as two kinds of thing, and an id is in both."""
    names = [loosely(name) for name in edges.sides]
    first, second = (re.sub(r"(id|idx|index|key)$", "", name) for name in names)
    is_sure = {first, second} & _PEOPLE and {first, second} & _THINGS
    are_ids = all(name.endswith("id") and not _ONE_KIND.match(name) for name in names)
    are_alike = first[:-1] == second[:-1] or first in second or second in first
    if "" in (first, second):  # As in userId,Id.
        are_alike = first + second not in _PEOPLE | _THINGS
    if not is_sure and (not are_ids or are_alike):
        return
    sources = distinct(edges.src)
    if len(both := sources.filter(positions([sources], distinct(edges.dst)) >= 0)):
        doubt(
            f"{file}: the id {both[0].as_py()!r} is in both {edges.sides[0]!r} and "
            f"{edges.sides[1]!r}. Pass --bipartite if those are two nodes, or --no-bipartite if "
            "they are one",
            refuse=bool(is_sure),
        )

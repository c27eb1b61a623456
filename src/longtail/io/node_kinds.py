"""Nodes of several kinds, whose ids may coincide: user 1 is not item 1."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from longtail.io.ambiguity import refuse_or_warn
from longtail.io.cells import canonical_integers, first_true
from longtail.io.columns import normalize_name
from longtail.io.edge_table import DESTINATION_NAMES, SOURCE_NAMES
from longtail.io.joining import warn_of_odd_ids
from longtail.io.nodes import EdgeList, distinct, positions

_PEOPLE = {"user", "customer", "member", "visitor", "reviewer", "buyer", "author", "session"}
_THINGS = {
    "item", "product", "sku", "asin", "movie", "film", "video", "song", "track", "artist", "book",
    "article", "paper", "ad", "business", "game",
}  # fmt: skip
_ONE_KIND = re.compile(r"src|source|from|head|dst|dest|target|to|tail|parent|child|follow|friend")


SOURCES, DESTINATIONS, NEITHER = 0, 1, -1


@dataclass(frozen=True)
class Kinds:
    """The two kinds of node of a bipartite graph."""

    names: tuple[str, str]  # Of the sources and of the destinations, after --reverse.
    # SOURCES or DESTINATIONS; NEITHER for a row of features whose id names no kind.
    of_node: np.ndarray

    @classmethod
    def of(cls, nodes: pa.Array, names: tuple[str, str]) -> "Kinds":
        """From ids such as "user:1"."""
        of_node = np.full(len(nodes), NEITHER, np.int8)
        for kind in sorted((SOURCES, DESTINATIONS), key=lambda kind: len(names[kind])):
            of_node[np.asarray(pc.starts_with(nodes, f"{names[kind]}:"))] = kind
        return cls(names, of_node)

    def nodes(self, kind: int) -> np.ndarray:
        return np.flatnonzero(self.of_node == kind)


def without_kind(kind: str, ids: pa.Array) -> pa.Array:
    """Ids such as "user:1" as the file had them: integers if all of them are, else text."""
    text = pc.utf8_slice_codeunits(ids, len(kind) + 1)
    return text if (values := canonical_integers(text)) is None else values


def with_kind(kind: str, ids: pa.Array) -> pa.Array:
    """As text, such as "user:1"."""
    prefix, nothing = (pa.scalar(text, pa.large_string()) for text in (f"{kind}:", ""))
    return pc.binary_join_element_wise(prefix, ids.cast(pa.large_string()), nothing)


def number_by_kind(file: str, edges: EdgeList) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The nodes, named by kind, and where each edge's ends are among them."""
    ends = edges.src, edges.dst
    ids_of_kind = [distinct(ids) for ids in ends]  # Only these become text, and not every edge's.
    named = list(map(with_kind, edges.sides, ids_of_kind))
    for kind, other in ((0, 1), (1, 0)):
        warn_of_odd_ids(file, ids_of_kind[kind])
        if edges.sides[other].startswith(f"{edges.sides[kind]}:"):
            row = first_true(pc.starts_with(named[kind], f"{edges.sides[other]}:"))
            if row is not None:
                raise ValueError(
                    f"{file}: the node {named[kind][row].as_py()!r} could be of either kind; "
                    "give the two columns names with no colon"
                )
    nodes = distinct(named)
    src, dst = (
        positions([named[at]], nodes)[positions(ends[at], ids_of_kind[at])] for at in (0, 1)
    )
    return nodes, src, dst


def require_kinds(file: str, keys: pa.Array | None, sides: tuple[str, ...]) -> None:
    """Rows of features or labels must say which kind of node they are of."""
    text = pa.array([], pa.string()) if keys is None else keys.cast(pa.large_string())
    if not any(pc.starts_with(text, f"{side}:").true_count for side in sides):
        problem, remedy = "its ids name no kind", "rename its column of ids to"
        if keys is None:
            problem, remedy = "its rows go by number", "give it a column of ids named"
        raise ValueError(
            f"{file}: {problem}, and with --bipartite each could be a {sides[0]!r} or a "
            f"{sides[1]!r}; {remedy} {sides[0]!r} or {sides[1]!r}, as in the edges, or write the "
            f"ids like '{sides[1]}:1'. If it has such a column already, pass that as --id-column"
        )


def kinds_named_in(ids: pa.Array) -> list[str]:
    """What the ids have before a colon, if every one is like "user:1" and none is a URL."""
    if pa.types.is_integer(ids.type):
        return []
    parts = pc.extract_regex(ids, r"^(?P<kind>[^:]+):(?:[^/]|/[^/]|/$)")
    return [] if parts.null_count else sorted(pc.unique(parts.field("kind")).to_pylist())


def likely_destinations(names: list[str]) -> str | None:
    """Which of two kinds is named as items are, or else is not named as users are."""
    for words, is_wanted in ((_THINGS | DESTINATION_NAMES, True), (_PEOPLE | SOURCE_NAMES, False)):
        if len(found := [name for name in names if (_stem(name) in words) == is_wanted]) == 1:
            return found[0]
    return None


def are_swapped(before: tuple[str, str], now: tuple[str, str]) -> bool:
    """Whether an end is now named as the other was: by its name, or as a person or a thing."""
    for meaning in (normalize_name, _person_or_thing):
        old, new = list(map(meaning, before)), list(map(meaning, now))
        if any(old[end] != new[end] == old[1 - end] for end in (SOURCES, DESTINATIONS)):
            return True
    return False


def _person_or_thing(name: str) -> str:
    stem = _stem(name)
    return "a person" if stem in _PEOPLE else "a thing" if stem in _THINGS else normalize_name(name)


def _stem(name: str) -> str:
    return re.sub(r"(id|idx|index|key)$", "", normalize_name(name))


def check_if_bipartite(file: str, edges: EdgeList) -> None:
    """Refuse or warn if the ends are named as two kinds of thing, and an id is in both."""
    names = [normalize_name(name) for name in edges.sides]
    first, second = map(_stem, names)
    is_sure = {first, second} & _PEOPLE and {first, second} & _THINGS
    are_ids = all(name.endswith("id") and not _ONE_KIND.match(name) for name in names)
    are_alike = first[:-1] == second[:-1] or first in second or second in first
    if "" in (first, second):  # As in userId,Id.
        are_alike = first + second not in _PEOPLE | _THINGS
    if not is_sure and (not are_ids or are_alike):
        return
    sources = distinct(edges.src)
    if len(both := sources.filter(positions([sources], distinct(edges.dst)) >= 0)):
        refuse_or_warn(
            f"{file}: the id {both[0].as_py()!r} is in both {edges.sides[0]!r} and "
            f"{edges.sides[1]!r}. Pass --bipartite if those are two nodes, or --no-bipartite if "
            "they are one",
            refuse=bool(is_sure),
        )

"""From the flags of `hash` and `inspect`, and a file's columns, to a plan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from longtail.hashing import Hasher
from longtail.io.columns import Columns, named_in
from longtail.io.tables import TableReader
from longtail.workflows.hash_plan import Field, HashPlan
from longtail.workflows.id_files import id_types


@dataclass(frozen=True)
class Hashing:
    """What to hash and how, as the flags say it."""

    columns: str | None = None
    cross: Sequence[str] = ()
    slots: int | None = None
    recipe: str | None = None
    seed: int | None = None
    per_field: bool = False
    fingerprints: bool = False
    integers: str | None = None
    hasher: str | None = None  # A file.


def expected_names(hashing: Hashing, saved: HashPlan | Hasher | None) -> list[str]:
    """Names that the file's header must hold."""
    names = named_in(hashing.columns, *hashing.cross)
    if isinstance(saved, HashPlan) and saved.header and not names:
        return [saved.columns[position] for position in saved.types()]
    return names


def make_plan(hashing: Hashing, saved: HashPlan | Hasher | None, reader: TableReader) -> HashPlan:
    if isinstance(saved, HashPlan):
        return _reused_plan(saved, hashing, reader.columns)
    return _new_plan(saved, hashing, reader)


def check_flags(hashing: Hashing, saved: HashPlan | Hasher | None) -> None:
    settled = [] if saved is None else ["slots", "recipe", "seed"]
    if isinstance(saved, HashPlan):
        settled += ["cross", "per_field", "fingerprints", "integers"]
    elif hashing.columns is None and not hashing.cross:
        raise ValueError("say which columns hold ids, as in --columns user,item or --columns 15-40")
    for name in settled:
        value = getattr(hashing, name)
        if value or type(value) is int:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{hashing.hasher} already settles {flag}; leave out one of the two")
    if saved is None and hashing.slots is None:
        raise ValueError(
            "give the number of slots, as in --slots 1048576; `longtail inspect` recommends one"
        )


def _new_plan(hasher: Hasher | None, hashing: Hashing, reader: TableReader) -> HashPlan:
    if hasher is None:
        assert hashing.slots is not None
        hasher = Hasher(hashing.slots, recipe=hashing.recipe or "fmix64", seed=hashing.seed)
    columns = reader.columns
    chosen = [] if hashing.columns is None else columns.select(hashing.columns, "--columns")
    groups = [[column] for column in chosen]
    for cross in hashing.cross:
        groups.append(columns.select(cross, "--cross"))
        if len(groups[-1]) < 2:
            raise ValueError(f"--cross {cross} is one column; give two or more, as in user,item")
    used = {column.position for group in groups for column in group}
    types = id_types(reader, used, hashing.integers, hasher.recipe)
    fields = [
        Field(
            "_x_".join(column.name for column in group),
            [column.position + 1 for column in group],
            [types[column.position] for column in group],
        )
        for group in groups
    ]
    return HashPlan(
        hasher, columns.names, columns.has_header, fields, hashing.per_field, hashing.fingerprints
    )


def _reused_plan(saved: HashPlan, hashing: Hashing, columns: Columns) -> HashPlan:
    """The saved plan, renumbered for this file's order of columns."""
    if hashing.columns is None:
        try:
            order = dict(enumerate(columns.matched_to(saved.columns, saved.header, "the hasher")))
        except ValueError as error:
            if not (saved.header and columns.has_header):
                raise
            raise ValueError(f"{error}. To hash it even so, name its ids in --columns") from None
        fields = saved.fields
    else:
        own = Columns(str(hashing.hasher), saved.columns, saved.header)
        wanted = {column.position for column in own.select(hashing.columns, "--columns")}
        fields = [f for f in saved.fields if all(number - 1 in wanted for number in f.inputs)]
        if unused := wanted - {number - 1 for field in fields for number in field.inputs}:
            raise ValueError(f"{hashing.hasher} does not hash {own.describe(min(unused))} alone")
        order = {i: columns.one([saved.columns[i]], "--columns") for i in wanted}
    fields = [replace(f, inputs=[order[number - 1] + 1 for number in f.inputs]) for f in fields]
    return replace(saved, columns=columns.names, header=columns.has_header, fields=fields)

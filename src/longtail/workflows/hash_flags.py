"""From the flags of `hash` and `inspect`, and a file's columns, to a plan."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from longtail.hashing import Hasher
from longtail.io.cells import is_list
from longtail.io.columns import Columns, format_names, names_in
from longtail.io.options import flag_name
from longtail.io.tables import TableReader
from longtail.workflows.hash_plan import Field, HashPlan
from longtail.workflows.id_columns import id_types

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class HashFlags:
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
    column_slots: Mapping[str, int] = field(default_factory=dict)  # In place of `slots`.


def expected_names(flags: HashFlags, saved: HashPlan | Hasher | None) -> list[str]:
    """Names that the file's header must hold."""
    names = names_in(flags.columns, *flags.cross)
    if isinstance(saved, HashPlan) and saved.header and not names:
        return [saved.columns[position] for position in saved.types()]
    return names


def make_plan(flags: HashFlags, saved: HashPlan | Hasher | None, reader: TableReader) -> HashPlan:
    if isinstance(saved, HashPlan):
        plan = _reused_plan(saved, flags, reader.columns)
    else:
        plan = _new_plan(saved, flags, reader)
    for number in (n for each in plan.fields if each.inputs[1:] for n in each.inputs):
        if is_list(reader.schema[number - 1].type):
            column = reader.columns.describe(number - 1)
            raise ValueError(f"{column} holds lists, and a cross takes one id from each column")
    return plan


def check_flags(flags: HashFlags, saved: HashPlan | Hasher | None) -> None:
    settled = [] if saved is None else ["slots", "recipe", "seed"]
    if isinstance(saved, HashPlan):
        settled += ["cross", "per_field", "fingerprints", "integers"]
    elif flags.columns is None and not flags.cross:
        raise ValueError("say which columns hold ids, as in --columns user,item or --columns 15-40")
    for name in settled:
        value = getattr(flags, name)
        if value or type(value) is int or (name == "slots" and flags.column_slots):
            flag = flag_name(name)
            raise ValueError(f"{flags.hasher} already settles {flag}; leave out one of the two")
    if saved is None and flags.slots is None and not flags.column_slots:
        raise ValueError(
            "give the number of slots, as in --slots 1048576; `longtail inspect` recommends one"
        )


def _new_plan(hasher: Hasher | None, flags: HashFlags, reader: TableReader) -> HashPlan:
    if hasher is None:
        slots = flags.slots or max(flags.column_slots.values())
        hasher = Hasher(slots, recipe=flags.recipe or "fmix64", seed=flags.seed)
    columns = reader.columns
    chosen = [] if flags.columns is None else columns.select(flags.columns, "--columns")
    groups = [[column] for column in chosen]
    for cross in flags.cross:
        groups.append(columns.select(cross, "--cross"))
        if len(groups[-1]) < 2:
            raise ValueError(f"--cross {cross} is one column; give two or more, as in user,item")
    used = {column.position for group in groups for column in group}
    types = id_types(reader, used, flags.integers, hasher.recipe)
    fields = [
        Field(
            "_x_".join(column.name for column in group),
            [column.position + 1 for column in group],
            [types[column.position] for column in group],
        )
        for group in groups
    ]
    if flags.column_slots:
        fields = _with_slots(fields, flags, columns)
    return HashPlan(
        hasher, columns.names, columns.has_header, fields, flags.per_field, flags.fingerprints
    )


def _with_slots(fields: list[Field], flags: HashFlags, columns: Columns) -> list[Field]:
    """A count is for a cross by its name, or for columns as `--columns` chooses them."""
    counts: dict[int, int] = {}
    inputs = [each.inputs for each in fields]
    for key, count in flags.column_slots.items():
        chosen = [i for i, each in enumerate(fields) if each.inputs[1:] and each.name == key]
        for column in () if chosen else columns.select([key], "--slots"):
            if [column.position + 1] not in inputs:
                name = columns.describe(column.position)
                raise ValueError(f"--slots names {name}, which is not in --columns")
            chosen.append(inputs.index([column.position + 1]))
        if twice := counts.keys() & set(chosen):
            raise ValueError(f"--slots gives {fields[min(twice)].name!r} two counts")
        counts |= dict.fromkeys(chosen, count)
    lacking = [each.name for i, each in enumerate(fields) if i not in counts]
    if lacking and flags.slots is None:
        raise ValueError(
            f"--slots has no count for {format_names(lacking)}; add one for all the other columns, "
            "as in --slots 1048576,country=256"
        )
    return [replace(each, slots=counts.get(i)) for i, each in enumerate(fields)]


def _reused_plan(saved: HashPlan, flags: HashFlags, columns: Columns) -> HashPlan:
    """The saved plan, renumbered for this file's order of columns."""
    fields = saved.fields
    if flags.columns is None:
        order = _same_columns(saved, columns)
    elif (moved := _moved_columns(saved, flags, columns)) is not None:
        order = moved
    else:
        saved_columns = Columns(str(flags.hasher), saved.columns, saved.header)
        wanted = {column.position for column in saved_columns.select(flags.columns, "--columns")}
        fields = [f for f in saved.fields if all(number - 1 in wanted for number in f.inputs)]
        if unused := wanted - {number - 1 for f in fields for number in f.inputs}:
            raise ValueError(
                f"{flags.hasher} does not hash {saved_columns.describe(min(unused))} alone"
            )
        order = {i: columns.one([saved.columns[i]], "--columns") for i in wanted}
    fields = [replace(f, inputs=[order[number - 1] + 1 for number in f.inputs]) for f in fields]
    return replace(saved, columns=columns.names, header=columns.has_header, fields=fields)


def _same_columns(saved: HashPlan, columns: Columns) -> dict[int, int]:
    # Release 1 did not see an index that pandas keeps as a range, so its plans lack that column.
    unseen = [columns.names[i] for i in columns.index if columns.names[i] not in saved.columns]
    try:
        return dict(
            enumerate(columns.matched_to(saved.columns + unseen, saved.header, "the hasher"))
        )
    except ValueError as error:
        if saved.header != columns.has_header:
            raise
        raise ValueError(f"{error}. To hash it even so, name its ids in --columns") from None


def _moved_columns(saved: HashPlan, flags: HashFlags, columns: Columns) -> dict[int, int] | None:
    """With no names to go by, a file of another width has its ids in the same order."""
    if saved.header or len(columns) == len(saved.columns) or flags.columns is None:
        return None
    before = sorted(saved.types())
    now = sorted(column.position for column in columns.select(flags.columns, "--columns"))
    if len(now) == len(before):
        return dict(zip(before, now, strict=True))
    logger.warning(
        f"{columns.file} has {len(columns)} columns and the hasher's file had "
        f"{len(saved.columns)}; their numbers are taken to be the same. If the ids have moved, "
        f"choose all {len(before)}"
    )
    return None

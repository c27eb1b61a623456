"""Ids to slots."""

import json
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np

from longtail.hashing.columns import as_column, column_on
from longtail.hashing.identity import identity_slots
from longtail.hashing.ids import refuse_missing
from longtail.hashing.recipes import IDENTITY, READ_DIGITS, RECIPES, key_of, takes_integers
from longtail.runtime import arrays, buffers, dispatch, profiling
from longtail.runtime.arrays import whole_number
from longtail.runtime.backend import Backend, Buffer, Hashing
from longtail.runtime.concurrency import cached_property
from longtail.runtime.id_columns import Column

_FORMAT, _VERSIONS = "longtail.Hasher", (1, 2)
_NAMES = (*RECIPES, IDENTITY)
_FEW_IDS = 1 << 13  # Up to here a second thread never pays.
_UINT32 = np.dtype(np.uint32)
_EXTRA_TYPES: dict[str, np.dtype] = {
    "fingerprints": np.dtype(np.uint16),
    "signs": np.dtype(np.int8),
}
_SEEDED = ", ".join(name for name, recipe in RECIPES.items() if recipe.takes_seed)


@dataclass(frozen=True)
class Hasher:
    """Maps integers or text to slots in `[0, num_slots)`, the same on every machine.

    `recipe` is "fmix64", "xxh64" or "murmur3", which take a `seed`, or one that matches another
    system: "tensorflow", "sklearn", "spark", "spark-xxhash64" or "spark-ml". Under "identity" an id
    is its own slot, and any other is an error. With `id_dtype`, narrower integers are refused.
    """

    num_slots: int
    _: KW_ONLY
    recipe: str = "fmix64"
    seed: int | None = None
    id_dtype: Any = None
    _rule: ClassVar[str]
    __prepare_scriptable__ = dispatch.refuse_script

    def __post_init__(self) -> None:
        if not isinstance(self.recipe, str) or self.recipe not in _NAMES:
            raise ValueError(f"recipe must be one of {', '.join(_NAMES)}, not {self.recipe!r}")
        rules, seed = RECIPES.get(self.recipe), self.seed
        if rules and rules.takes_seed:
            seed = whole_number(0 if seed is None else seed, "seed", 0, 2**rules.bits - 1)
        elif seed is not None:
            self._require_hash(f"seed={seed!r}")
            raise ValueError(
                f"the recipe {self.recipe!r} takes no seed, since its system has none; "
                f"omit seed={seed!r}, or use one of {_SEEDED}"
            )
        object.__setattr__(self, "num_slots", whole_number(self.num_slots, "num_slots", 1, 2**63))
        object.__setattr__(self, "seed", seed)
        object.__setattr__(self, "id_dtype", _integer_type_name(self.id_dtype))
        self._write_rule()

    def _write_rule(self) -> None:
        """The Hasher as text, for traced programs: a compiler may take numbers for sizes."""
        rule = f"({self.num_slots}, '{self.recipe}', {self.seed}, {self.id_dtype!r})"
        object.__setattr__(self, "_rule", rule)

    def __call__(self, ids: Any, *, out: Any = None) -> Any:
        """The slots, shaped like `ids`: int32, or int64 above 2^31 slots. -1 for a missing id."""
        if type(ids) is np.ndarray and out is None and ids.size <= _FEW_IDS:
            hash_small = self._plans.get(ids.dtype) or self._prepare_small(ids.dtype)
            flags = ids.flags
            if hash_small and flags.c_contiguous and flags.aligned and not profiling.active():
                slots = np.empty(ids.shape, self._slot_type)
                hash_small(ids.size, (ids, slots))
                return slots
        return self._hash({"ids": ids}, out=out)[0]

    def with_fingerprints(self, ids: Any) -> tuple[Any, Any]:
        """The slots, and uint16 fingerprints that tell apart most ids that share one."""
        self._require_hash("with_fingerprints")
        slots, fingerprints = self._hash({"ids": ids}, extra="fingerprints")
        return slots, fingerprints

    def with_signs(self, ids: Any) -> tuple[Any, Any]:
        """The slots, and int8 signs of 1 or -1, for signed feature hashing."""
        self._require_hash("with_signs")
        slots, signs = self._hash({"ids": ids}, extra="signs")
        return slots, signs

    def cross(self, *columns: Any) -> Any:
        """One slot for each row of two or more columns of one shape. Their order matters."""
        self._require_hash("a cross")
        if not takes_integers(self.recipe):
            raise ValueError(
                f"the recipe {self.recipe!r} has no cross, since its system has none; "
                "join the columns' text yourself, or use another recipe"
            )
        if len(columns) < 2:
            raise TypeError(f"cross takes two or more columns, as cross(a, b), not {len(columns)}")
        return self._hash(self._named(columns))[0]

    def for_field(self, name: str | int) -> "Hasher":
        """An independent Hasher for one field, so that equal ids of two fields do not collide."""
        self._require_hash("hashing by field")
        if self.seed is None:
            raise ValueError(
                f"the recipe {self.recipe!r} has no seed to vary by field; "
                f"put the field's name in the ids' text, or use one of {_SEEDED}"
            )
        if isinstance(name, bool) or not isinstance(name, (str, int, np.integer)):
            raise TypeError(f"name must be text or an integer, not {name!r:.60}")
        return replace(self, seed=_seed_of_field(self.recipe, f"{self.seed}", str(name)))

    def to_json(self) -> str:
        # Version 2 only adds a recipe, so the others stay readable by earlier releases.
        version = 2 if self.recipe == IDENTITY else 1
        return json.dumps({"format": _FORMAT, "version": version, **asdict(self)})

    @classmethod
    def from_json(cls, text: str | bytes) -> "Hasher":
        try:
            saved = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"text is not a saved Hasher: it is not JSON ({error})") from None
        if not isinstance(saved, dict) or saved.pop("format", None) != _FORMAT:
            raise ValueError(f'text is not a saved Hasher: it lacks "format": "{_FORMAT}"')
        if (version := saved.pop("version", None)) not in _VERSIONS:
            raise ValueError(
                f"the Hasher was saved in version {version!r} of its format, and this longtail "
                f"reads up to version {_VERSIONS[-1]}; upgrade longtail"
            )
        if odd := saved.keys() ^ {field.name for field in fields(cls)}:
            raise ValueError(f"the saved Hasher is damaged: {sorted(odd)} missing or unknown")
        try:
            return cls(**saved)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the saved Hasher is damaged: {error}") from None

    def __reduce_ex__(self, protocol: Any) -> Any:
        if self.recipe == IDENTITY:  # The first release checks nothing that it unpickles.
            return type(self).from_json, (self.to_json(),)
        return super().__reduce_ex__(protocol)

    def __getstate__(self) -> dict[str, Any]:
        return asdict(self)  # Without the cached properties, which hold this process's code.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._write_rule()

    @cached_property
    def _hashing(self) -> Hashing:
        key = 0 if self.recipe == IDENTITY else key_of(self.recipe, self.seed)
        return Hashing(self.recipe, (key,), self.num_slots)

    @cached_property
    def _slot_type(self) -> np.dtype:
        return arrays.index_type(self.num_slots)

    @cached_property
    def _plans(self) -> dict[Any, Any]:
        """For small calls: code by the ids' type, and `embedding_bag`'s lookup by its options."""
        return {}

    @dispatch.uncompiled
    def _prepare_small(self, dtype: np.dtype) -> Callable[..., object] | None:
        if dtype.kind not in "iu" or not dtype.isnative or self.recipe == IDENTITY:
            return None
        self._check_integers(dtype, "ids")
        hash_small = dispatch.host().plan_hash(self._hashing, dtype)
        return self._plans.setdefault(dtype, hash_small)

    def _require_hash(self, what: str) -> None:
        if self.recipe == IDENTITY:
            raise ValueError(
                f"{what} needs a hash, and under the recipe {IDENTITY!r} an id is its own slot; "
                f"do without it, or use one of {_SEEDED}"
            )

    def _check_integers(self, dtype: np.dtype, name: str) -> None:
        """Refuse integers of a type that this Hasher does not take."""
        if not takes_integers(self.recipe):
            raise TypeError(
                f"{name} is {dtype}, but the recipe {self.recipe!r} hashes only text; "
                "convert the ids to the text that its system was given"
            )
        if self.id_dtype and dtype.itemsize < np.dtype(self.id_dtype).itemsize:
            raise TypeError(
                f"{name} is {dtype}, narrower than this Hasher's id_dtype {self.id_dtype}; a cast "
                f"upstream may have changed the ids, so keep them {self.id_dtype} from their source"
            )

    def _read(self, on: Backend, ids: Any, name: str) -> Column:
        column = column_on(on, ids, name, mixed=self.recipe in READ_DIGITS)
        if column.dtype is not None:
            self._check_integers(column.dtype, name)
        return column

    @staticmethod
    def _named(columns: Sequence[Any]) -> dict[str, Any]:
        """The columns of a call or of a cross, by the names that errors give them."""
        if len(columns) == 1:
            return {"ids": columns[0]}
        return {f"columns[{i}]": ids for i, ids in enumerate(columns)}

    def _hash(self, named: dict[str, Any], out: Any = None, extra: str = "") -> list[Any]:
        """The slots of one column or of the cross of several, then the `extra` output."""
        front = dispatch.front_end("hashing", *named.values())
        if front and out is None and front.intercepts(named.values()):
            return front.hash_columns(self._rule, list(named.values()), extra)
        return self._compute(named, out, extra)

    @dispatch.uncompiled
    def _compute(self, named: dict[str, Any], out: Any, extra: str) -> list[Any]:
        on = dispatch.backend_of({**named, "out": out})
        columns = [self._read(on, ids, name) for name, ids in named.items()]
        shape = columns[0].shape
        for name, column in zip(named, columns, strict=True):
            if column.shape != shape:
                raise ValueError(f"{name} has the shape {column.shape}, but columns[0] has {shape}")
        if out is None:
            slots = on.empty(shape, self._slot_type)
        else:
            slots = self._as_output(on, out, named["ids"], columns[0])
        extras = {extra: on.empty(shape, _EXTRA_TYPES[extra])} if extra else {}
        results = [slots, *extras.values()]
        with on.record("hash", sum(values.nbytes for values in (*columns, *results))):
            flat = [extras[name].reshape(-1) if name == extra else None for name in _EXTRA_TYPES]
            if self.recipe == IDENTITY:
                slots[...] = identity_slots(on, columns[0], "ids", self.num_slots)
            else:
                is_reused = out is not None
                on.hash(self._hashing, columns, slots.reshape(-1), flat[0], flat[1], is_reused)
        passed = named.values()
        return [arrays.like(result, *passed) for result in results] if out is None else [out]

    def _as_output(self, on: Backend, out: Any, ids: Any, column: Column) -> Buffer:
        allowed = (self._slot_type, _UINT32) if self.num_slots <= 2**32 else (self._slot_type,)
        slots = buffers.as_output(on, out, column.shape, allowed, {"ids": ids})
        if not arrays.is_tensor(ids) and column.overlaps(slots):
            raise ValueError("out overlaps ids; pass a separate array")
        skips_missing = self.recipe in RECIPES and RECIPES[self.recipe].skips_missing
        if column.missing is not None and not skips_missing and on.dtype(slots) == _UINT32:
            advice = f"a uint32 out cannot hold its slot of -1, so pass an {self._slot_type} one"
            refuse_missing(column, "ids", advice)
        return slots


@dispatch.constant_to_compilers
@dispatch.uncompiled
def _seed_of_field(recipe: str, seed: str, name: str) -> int:
    (digest,) = dispatch.host().digests("xxh64", int(seed), as_column(name, "name"))
    return int(digest) % 2 ** RECIPES[recipe].bits


def _integer_type_name(dtype: Any) -> str | None:
    if dtype is None:
        return None
    is_tensors = type(dtype).__module__.partition(".")[0] in dispatch.FRONT_ENDS
    name = str(dtype).rpartition(".")[2].lower() if is_tensors else dtype
    try:
        if np.dtype(name).kind in "iu":
            return np.dtype(name).name
    except (TypeError, ValueError, SyntaxError):
        pass
    raise TypeError(f"id_dtype must be an integer type, such as 'int64', not {dtype!r:.60}")

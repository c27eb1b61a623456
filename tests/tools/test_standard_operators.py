"""The plain forms of our operators, in torch and, exported as decompositions, in onnxruntime."""

import itertools

import mpmath
import numpy as np
import pytest
import torch

import longtail as lt
from longtail.embedding.addressing import Addressing
from longtail.frontends.torch.decompositions import hashing, special
from longtail.runtime.dispatch import host
from longtail.special import reference
from support import onnx_session

RECIPES = ["fmix64", "xxh64", "murmur3", "spark", "spark-xxhash64"]
TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
SIZES = [1, 1000, 2**20, 2**31, 2**31 + 1, 2**32 + 15, 2**62 + 3, 2**63 - 25, 2**63]
ODD = np.float32([0, -0.0, np.inf, -np.inf, np.nan, 1e-45, -1e-45, 4e-45, -1e-40])


def exported(cases):
    """Runs `{name: (function, examples)}` in onnxruntime, each as one operator's decomposition."""
    counts = [len(examples) for _, examples in cases.values()]

    def compute(inputs, name):
        return cases[name][0](*inputs)

    def result_like(inputs, name):
        return inputs[0].new_empty(inputs[0].shape, dtype=dtypes[name])

    class Model(torch.nn.Module):
        def forward(self, flat):
            inputs = iter(flat)
            groups = [list(itertools.islice(inputs, count)) for count in counts]
            return list(map(operator, groups, cases))

    examples = {name: [torch.from_numpy(x) for x in case[1]] for name, case in cases.items()}
    dtypes = {name: compute(inputs, name).dtype for name, inputs in examples.items()}
    flat = list(itertools.chain(*examples.values()))
    shapes = [{0: torch.export.Dim.DYNAMIC} if x.ndim else {} for x in flat]
    with (
        torch.library._scoped_library("standard_test", "FRAGMENT") as library,
        pytest.MonkeyPatch.context() as patch,
    ):
        library.define("case(Tensor[] inputs, str name) -> Tensor")
        operator = torch.ops.standard_test.case.default
        torch.library.register_fake(operator, result_like, lib=library)
        patch.setitem(torch._decomp.decomposition_table, operator, compute)
        model = torch.onnx.export(
            Model().eval(), (flat,), dynamic_shapes=(shapes,), dynamo=True, verbose=False
        ).model_proto
    assert {node.domain for node in model.graph.node} == {""}
    session = onnx_session(model.SerializeToString())

    def run(name, *inputs):
        values = itertools.chain(*(inputs if n == name else case[1] for n, case in cases.items()))
        feeds = dict(zip((input.name for input in session.get_inputs()), values, strict=True))
        return session.run(None, feeds)[list(cases).index(name)]

    return run


def ids_of(dtype, shape, seed=0):
    info = np.iinfo(dtype)
    ids = np.random.default_rng(seed).integers(info.min, info.max, shape, dtype, endpoint=True)
    edges = np.array([info.max, info.min, 0, 1], dtype)[: ids.size]
    ids.reshape(-1)[: edges.size] = edges
    return ids


def hasher_of(recipe, num_slots):
    seeds = {"fmix64": 2**64 - 1, "xxh64": 2**64 - 3, "murmur3": 2**32 - 1}
    return lt.Hasher(num_slots, recipe=recipe, seed=seeds.get(recipe))


def hashed(hasher, output):
    """Our plain form, and the real one."""

    def real(*columns):
        if output == "slots":
            return hasher(*columns) if len(columns) == 1 else hasher.cross(*columns)
        return getattr(hasher, f"with_{output}")(*columns)[1]

    return lambda *columns: hashing.hash_columns(hasher, columns, output), real


def addressed(*args):
    addressing = Addressing(*args)
    return (
        lambda ids: hashing.slots(addressing, ids),
        lambda ids: addressing.slots(host(), ids, addressing.num_slots).astype(np.int64),
    )


def assert_same(result, expected):
    np.testing.assert_array_equal(result, expected, strict=True)


def check_in_torch(pair, *columns):
    plain, real = pair
    assert_same(plain(*map(torch.from_numpy, columns)).numpy(), real(*columns))


@pytest.mark.parametrize("recipe", RECIPES)
def test_hashes_keep_their_bits_in_torch(recipe):
    hasher, wide = hasher_of(recipe, 1000), ids_of("int64", 500, seed=1)
    for dtype in TYPES:
        check_in_torch(hashed(hasher, "slots"), ids_of(dtype, 500))
    for num_slots in SIZES:
        check_in_torch(hashed(hasher_of(recipe, num_slots), "slots"), wide)
    for ids in (wide, ids_of("int32", 500)):
        check_in_torch(hashed(hasher, "signs"), ids)
        check_in_torch(hashed(hasher, "fingerprints"), ids)
        check_in_torch(hashed(hasher, "slots"), ids, wide[::-1].copy(), ids)
        check_in_torch(addressed(hasher, None, 1), ids)
        if hasher.seed is not None:
            check_in_torch(addressed(hasher, 4, 0), ids.reshape(5, 25, 4))
            check_in_torch(addressed(hasher, ["user"]), ids.reshape(-1, 1))


@pytest.mark.parametrize("recipe", ["tensorflow", "sklearn", "spark-ml"])
def test_recipes_that_hash_text_are_refused(recipe):
    hasher, ids = lt.Hasher(9, recipe=recipe), torch.arange(3)
    for plain, _ in (hashed(hasher, "slots"), addressed(hasher)):
        with pytest.raises(ValueError, match=f"'{recipe}'.*ONNX.*ready slots"):
            plain(ids)


def test_wrong_ids_are_refused():
    with pytest.raises(TypeError, match="integers, not float32"):
        hashing.hash_columns(lt.Hasher(9), [torch.ones(3)], "slots")
    with pytest.raises(TypeError, match="narrower"):
        hashing.hash_columns(lt.Hasher(9, id_dtype="int64"), [torch.ones(3).int()], "slots")
    with pytest.raises(ValueError, match="3 fields"):
        hashing.slots(Addressing(lt.Hasher(9), 3), torch.ones(2, 1).long())


# Each has the plain and real forms, the ids' types, and their shape after the batch.
HASHES = {
    "cross": (hashed(hasher_of("fmix64", 2**63 - 25), "slots"), ["uint64", "int8"], ()),
    "fingerprints": (hashed(lt.Hasher(9), "fingerprints"), ["uint32"], ()),
    "signs": (hashed(hasher_of("spark", 9), "signs"), ["uint8"], ()),
    "spark": (hashed(hasher_of("spark", 2**40 + 1), "slots"), ["int16"], (2,)),
    "chain": (hashed(hasher_of("spark-xxhash64", 1000), "slots"), ["int64", "uint16"], ()),
    "fields": (addressed(hasher_of("xxh64", 2**63), 3, 2**64 - 1), ["uint64"], (3,)),
    "narrow fields": (addressed(hasher_of("murmur3", 1000), 2, 0), ["int32"], (2,)),
}
ONE_ID = addressed(hasher_of("fmix64", 1000), None, 1)


def test_hashes_keep_their_bits_in_onnxruntime():
    def columns(name, rows):
        _, dtypes, shape = HASHES[name]
        return [ids_of(dtype, (rows, *shape), seed) for seed, dtype in enumerate(dtypes)]

    cases = {name: (case[0][0], columns(name, 5)) for name, case in HASHES.items()}
    run = exported({**cases, "0-d": (ONE_ID[0], [np.array(0)])})
    for name, rows in itertools.product(HASHES, (0, 1, 5000)):
        assert_same(run(name, *columns(name, rows)), HASHES[name][0][1](*columns(name, rows)))
    for one in map(np.array, (1, -7, 2**62)):
        assert_same(run("0-d", one), ONE_ID[1](one))


@pytest.fixture(scope="module")
def run_special():
    def case(name, shape=5, dtype=np.float32):
        return lambda x: special.evaluate(name, x), [np.ones(shape, dtype)]

    def in_bfloat16(x):  # NumPy has no such type to pass.
        return special.evaluate("log10", x.bfloat16()).float()

    return exported(
        {
            **{name: case(name) for name in ("j0", "j1", "log10")},
            "0-d j1": case("j1", (), np.float16),
            "log10 in float16": case("log10", dtype=np.float16),
            "log10 in bfloat16": (in_bfloat16, [np.ones(5, np.float32)]),
        }
    )


def samples(count):
    random = np.random.default_rng(0)
    anywhere = random.integers(0, 2**32, count, np.uint32).view(np.float32)
    near = random.uniform(-30, 30, count).astype(np.float32)
    return np.concatenate([anywhere[np.isfinite(anywhere)], near, np.float32([8, 3.4028235e38])])


@pytest.mark.parametrize("order", [0, 1])
def test_bessel_functions_keep_their_bounds(run_special, order):
    zeros = np.float32([float(mpmath.besseljzero(order, k)) for k in (1, 2)])
    x = np.concatenate([samples(50_000), zeros, np.nextafter(zeros, 0), np.nextafter(zeros, 9)])
    assert reference.bessel_within_bounds(order, x, run_special(f"j{order}", x)).all()
    x = samples(50)
    with mpmath.workdps(60):
        exact = np.array([float(mpmath.besselj(order, value)) for value in x.tolist()])
    assert reference.of_envelope(run_special(f"j{order}", x), exact, x).max() < 1e-7


def test_log10_keeps_its_bounds(run_special):
    x = np.concatenate([samples(50_000), ODD])
    assert reference.ulps(run_special("log10", x), reference.log10(x)).max() < 0.501
    every = np.arange(2**16, dtype=np.uint16)
    x = every.view(np.float16)
    assert_same(run_special("log10 in float16", x), lt.special.log10(x))
    x = torch.from_numpy(every).view(torch.bfloat16)
    result = run_special("log10 in bfloat16", x.float().numpy())
    assert_same(result, lt.special.log10(x).float().numpy())


@pytest.mark.parametrize("name", ["j0", "j1", "log10"])
def test_odd_values_and_empty_input(run_special, name):
    result, expected = run_special(name, ODD), getattr(lt.special, name)(ODD)
    assert_same(result, expected)
    assert_same(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))
    assert_same(run_special(name, ODD[:0]), ODD[:0])


def test_one_float16_value(run_special):
    for x in np.float16([0, -6e-8, 2.5, -100, 65504, np.inf, np.nan]):
        assert_same(run_special("0-d j1", np.array(x)), lt.special.j1(x))

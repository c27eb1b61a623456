import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays as any_array

from longtail.embedding.quantized import LARGEST, Quantized, quantize, row_bytes

each_kind = pytest.mark.parametrize("kind", ["int8", "int4"])


def table(rows=300, dim=19):
    return np.random.default_rng(0).standard_normal((rows, dim), np.float32)


def scales_and_offsets(q):
    numbers = torch.tensor(q.rows[:, -q.bits :])
    return numbers.view(torch.float32 if q.bits == 8 else torch.bfloat16).double().numpy().T


def assert_within_half_a_step(weight, q):
    values, (scale, _) = weight.astype(np.float64), scales_and_offsets(q)
    found = q.expand()
    assert found.dtype == np.float32
    assert found.shape == q.shape == weight.shape
    rounding = np.spacing(np.abs(found)).astype(np.float64) / 2
    assert (np.abs(found - values) <= scale[:, None] * (0.5 + 1e-12) + rounding).all()
    # The step is no wider than the stored numbers' precision makes it.
    of_offset, of_scale, least = (
        (2**-23, 2**-15, 2**-141) if q.bits == 8 else (2**-7, 2**-7, 2**-133)
    )
    low, high = values.min(1), values.max(1)
    levels = np.where(low < high, 2**q.bits - 1, 1)
    widest = (high - low + np.abs(low) * of_offset + least) / levels * (1 + of_scale) + least
    assert (scale <= widest).all()


@each_kind
@pytest.mark.parametrize("dim", [1, 2, 7, 8, 9, 16, 19, 64, 100, 1001])
def test_the_error_is_at_most_half_a_step(kind, dim):
    sizes = 10.0 ** np.arange(-46, 37)[:, None]
    weight = (
        np.vstack([table(83, dim), table(83, dim) / 100 + 3]) * np.vstack([sizes] * 2)
    ).astype(np.float32)
    assert_within_half_a_step(weight, quantize(weight, kind))


@each_kind
@given(data=st.data())
def test_any_values_are_within_half_a_step(kind, data):
    width = data.draw(st.sampled_from([32, 64]))
    values = st.floats(-LARGEST, LARGEST, width=width)
    weight = data.draw(
        any_array(f"float{width}", (3, data.draw(st.integers(1, 20))), elements=values)
    )
    assert_within_half_a_step(weight, quantize(weight, kind))


def test_the_bytes_are_as_documented():
    row = np.float32([[-1, 0, 6.5, 2.4, -0.7]])
    assert quantize(row, "int4").rows.tobytes().hex() == "207f01" + "003f" + "80bf"
    assert quantize(row * 17, "int8").rows.tobytes().hex() == "0022ff740a" + "0000003f" + "000088c1"


def test_torch_reads_int8_rows_and_chooses_the_same_codes():
    weight, ops = table(dim=64), torch.ops.quantized
    q = quantize(weight, "int8")
    assert np.array_equal(ops.embedding_bag_byte_unpack(torch.tensor(q.rows)), q.expand())
    theirs = ops.embedding_bag_byte_prepack(torch.tensor(weight)).numpy()
    apart = q.rows[:, :64].astype(int) - theirs[:, :64]
    assert np.abs(apart).max() <= 1
    assert np.mean(apart != 0) < 0.01


def test_int4_is_about_as_close_as_torchs():
    weight, ops = table(dim=64), torch.ops.quantized
    theirs = ops.embedding_bag_4bit_unpack(ops.embedding_bag_4bit_prepack(torch.tensor(weight)))
    assert np.std(quantize(weight, "int4").expand() - weight) < 1.02 * np.std(
        theirs.numpy() - weight
    )


@pytest.mark.parametrize("dim", [1, 19])
def test_constant_rows_are_exact_or_nearly(dim):
    weight = np.repeat(table(dim=1), dim, axis=1)
    weight[0], weight[1, ::2], weight[1, 1::2] = 0.0, -0.0, 0.0
    assert np.array_equal(quantize(weight, "int8").expand(), weight)
    q = quantize(weight, "int4")
    np.testing.assert_allclose(q.expand(), weight, rtol=2**-14)
    assert not q.rows[:2].any()
    short = weight.astype(np.float16).astype(np.float32)
    assert np.array_equal(quantize(short, "int4").expand(), short)


@pytest.mark.parametrize(
    ("kind", "dtype"), [("int8", torch.float16), ("int4", torch.bfloat16), ("int4", torch.float64)]
)
def test_the_bytes_depend_on_the_values_and_not_their_type(kind, dtype):
    weight = torch.tensor(table()).to(dtype).requires_grad_()
    assert np.array_equal(quantize(weight, kind).rows, quantize(weight.float(), kind).rows)


@each_kind
def test_the_bytes_depend_on_neither_layout_nor_threads_nor_other_rows(kind, set_threads):
    weight = table(120_000)  # More than one piece.
    set_threads(1)
    wanted = quantize(weight, kind).rows
    set_threads(3)
    for form in (weight, np.asfortranarray(weight), weight.astype(">f4")):
        assert np.array_equal(quantize(form, kind).rows, wanted)
    assert np.array_equal(quantize(weight[::-7], kind).rows, wanted[::-7])
    assert quantize(weight[:0], kind).expand().shape == (0, 19)


def test_a_strided_table_is_not_copied_whole():
    weight = np.broadcast_to(table(1, 64), (400_000, 64))
    quantize(weight[:1], "int4")
    tracemalloc.start()
    q = quantize(weight, "int4")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - q.nbytes < weight.nbytes / 5


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, 1e38, -1e38])
@pytest.mark.parametrize(("dim", "column"), [(3, 0), (3, 2), (19, 0), (19, 9), (19, 18)])
def test_the_first_value_that_cannot_be_held_is_refused_by_its_place(bad, dim, column):
    weight = np.zeros((120_000, dim), np.float32)
    weight[[111_111, 119_000], column] = bad
    with pytest.raises(ValueError, match=rf"weight\[111111, {column}\] is .*finite"):
        quantize(weight, "int8")
    with pytest.raises(ValueError, match=rf"users\[42, {column}\]"):
        quantize(weight[111_110:111_112], "int4", name="users", numbers=[7, 42])


@pytest.mark.parametrize(
    ("weight", "kind", "error", "message"),
    [
        (table(), "int2", ValueError, "quantize must be .* not 'int2'"),
        (table(), ["int8"], ValueError, "quantize must be"),
        (np.ones((2, 2), np.int32), "int8", TypeError, "not int32"),
        (table()[0], "int8", ValueError, r"not \(19,\)"),
        (table()[:, :0], "int8", ValueError, "dim > 0"),
    ],
)
def test_what_is_no_table_is_refused(weight, kind, error, message):
    with pytest.raises(error, match=message):
        quantize(weight, kind)


@pytest.mark.parametrize(
    ("rows", "bits", "dim", "message"),
    [
        (np.zeros((2, 12), np.uint8), 8, 5, r"\(rows, 13\), not \(2, 12\)"),
        (np.zeros((2, 12), np.uint8), 4, 17, r"\(rows, 13\)"),
        (np.zeros(12, np.uint8), 8, 4, r"not \(12,\)"),
        (np.zeros((2, 12, 1), np.uint8), 8, 4, "shape"),
        (np.zeros((2, 12), np.int8), 8, 4, "uint8, not int8"),
        (bytes(12), 8, 4, "uint8, not bytes"),
        (np.zeros((4, 12), np.uint8)[::2], 8, 4, "contiguous"),
        (np.zeros((2, 12), np.uint8), 2, 40, "8 or 4, not 2"),
        (np.zeros((2, 12), np.uint8), 8.0, 4, "8 or 4, not 8.0"),
        (np.zeros((2, 8), np.uint8), 8, 0, "positive"),
        (np.zeros((2, 9), np.uint8), 8, True, "positive"),
    ],
)
def test_rows_that_do_not_fit_their_description_are_refused(rows, bits, dim, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Quantized(rows, bits, dim)


@each_kind
def test_expand_takes_any_index_of_rows(kind):
    q = quantize(table(), kind)
    assert (len(q), q.ndim, q.dtype, q.rows.shape[1]) == (300, 2, np.float32, row_bytes(19, q.bits))
    for rows in (3, slice(5, 90, 4), [7, 7, -1], np.array([[1, 2], [3, 4]]), np.arange(300) < 9):
        assert np.array_equal(q.expand(rows), q.expand()[rows])

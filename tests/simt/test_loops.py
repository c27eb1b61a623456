"""Loops whose length is known only at run time, and their cap."""

import itertools

import numpy as np
import pytest

import longtail as lt
from longtail import simt


def checksum(start, stop, step):
    """It tells apart the first few values of any two ranges."""
    total, count = np.uint64(0), 0
    for k in range(start, stop, step):
        count += 1
        if count == 2:
            continue
        total = total * np.uint64(31) + np.uint64(k & 0xFFFFFFF) + np.uint64(k < 0)
        if count == 5:
            break
    return total * np.uint64(8) + np.uint64(count)


@pytest.mark.parametrize("type", [np.int32, np.uint32, np.int64, np.uint64])
def test_a_range_does_not_wrap_at_the_ends_of_its_type(type, run_host_c):
    low, high = int(np.iinfo(type).min), int(np.iinfo(type).max)
    ends = [n for n in (low, low + 1, low + 4, -2, 0, 1, 7, high - 4, high - 1, high) if n >= low]
    rows = [row for row in itertools.product(ends, repeat=3) if row[2]]
    columns, function = list(np.array(rows, type).T.copy()), simt.function(checksum)
    expected = [checksum(*row) for row in rows]
    assert function(*columns).tolist() == expected
    assert run_host_c(function, columns, np.uint64).tolist() == expected


def test_constant_steps_near_the_ends():
    def walk(n):
        count = 0
        for _ in range(n, 2**31 - 1, 2**29 + 1):
            count += 1
        for _ in range(n, -(2**31), -(2**30)):
            count += 10
        for _ in range(0, 2**33, 2**31):
            count += 100
        return count

    n = [-(2**31), -(2**31) + 1, -1, 0, 2**31 - 2, 2**31 - 1]
    assert simt.function(walk)(np.int32(n)).tolist() == list(map(walk, n))


def test_bounds_are_read_once_and_hidden_names_are_not_the_authors(run_host_c):
    def tangled(n, k_next):
        k_stop = no_break = 0
        for k in range(n):
            n += 1
            k += 10
            k_stop += k + k_next
            if k_stop > 60:
                break
        else:
            no_break = 1000
        for k in range(3):
            for k in range(k + 1):  # noqa: B020
                k_stop += k
            k_stop *= k + 1
        for n in range(n, n + 2):  # noqa: B020
            k_stop += n
        return k_stop + no_break + k

    columns, function = [np.arange(-1, 9, dtype=np.int32)] * 2, simt.function(tangled)
    expected = [tangled(n, n) for n in range(-1, 9)]
    assert function(*columns).tolist() == expected
    assert run_host_c(function, columns, np.int32).tolist() == expected
    assert "k_next_2 < k_stop_2" in function.emit("c", np.int32, np.int32)


def test_what_is_assigned_on_every_way_out_can_be_read_after(run_host_c):
    def search(n):
        while True:
            root = n // 3
            if root < 5:
                break
            n = root
        while n > 1:
            n -= 2
            if n == 3:
                found = 1
                break
        else:
            found = 2
        for k in range(4):
            last = k * n
            for _ in range(n):
                pass
            else:
                if k == root:
                    break  # out of the outer loop
        return root + 10 * found + 100 * last + 1000 * k

    function, n, expected = simt.function(search), np.arange(70), list(map(search, range(70)))
    assert function(n).tolist() == run_host_c(function, [n], np.int64).tolist() == expected


def count_up(n):
    total = 0
    for _ in range(n):
        total += 1
    return total


def count_down(n):
    total = 0
    while n != 0:
        n, total = n - 1, total + 1
    return total


CAPPED = [simt.Function(scalar, max_iterations=50) for scalar in (count_up, count_down)]


def loop_line(function):
    return f"{__file__}:{function.__wrapped__.__code__.co_firstlineno + 2}:"


@pytest.mark.parametrize("function", CAPPED, ids=repr)
@pytest.mark.parametrize("size", [1, 31, 32, 33, 77])
def test_the_cap_itself_passes_and_one_more_raises(function, size):
    n = np.full(size, 50, np.int32)
    assert function(n).tolist() == n.tolist()
    n[-1] = 51
    for run in (function, function.analyze):
        with pytest.raises(
            ValueError, match=rf"50 iterations .*\(n=51\), at \[{size - 1}\]"
        ) as got:
            run(n)
        assert str(got.value).startswith(loop_line(function))


def test_the_host_c_has_the_same_cap(run_host_c):
    assert run_host_c(CAPPED[0], [np.int32([3, 50])], np.int32).tolist() == [3, 50]
    with pytest.raises(ValueError, match=r"cap at \[1\]"):
        run_host_c(CAPPED[0], [np.int32([3, 51])], np.int32)


def test_the_error_is_the_same_for_any_number_of_threads():
    n, messages, usual = np.full((400, 1001), 9, np.int32), set(), lt.get_num_threads()
    n[170, 5], n[170, 900], n[171:] = -1, -2, -3
    try:
        for threads in (1, 2, 3, 8):
            lt.set_num_threads(threads)
            with pytest.raises(ValueError, match=r"n=-1\), at \[170, 5\]") as caught:
                CAPPED[1](n)
            messages.add(str(caught.value))
    finally:
        lt.set_num_threads(usual)
    assert len(messages) == 1


def test_a_step_of_zero_is_reported():
    @simt.function
    def stride(stop, step):
        total = 0
        for k in range(0, stop, step):
            total += k
        return total

    for stop in (-5, 0, 5):
        with pytest.raises(ValueError, match="step=0"):
            stride(stop, 0)


def test_nested_endless_loops_stop_at_the_first_cap():
    @simt.function
    def endless(x: float):  # Each to its own cap would take 10**15 iterations.
        while x > 0:
            while x > 0:
                while x > 0:
                    x += 1
        return x

    line = endless.__wrapped__.__code__.co_firstlineno + 4
    with pytest.raises(ValueError, match=rf":{line}: .* 100,000 iterations"):
        endless(np.ones(100_000, np.float32))


def test_the_cap_counts_each_entry_and_belongs_to_the_loops_own_function():
    inner = CAPPED[1]

    @simt.function
    def outer(n):
        total = 0
        for _ in range(n):
            total += inner(n) if n <= 50 or n == 99 else 1
        return total

    assert outer(np.int32([50, 60, -1])).tolist() == [2500, 60, 0]
    with pytest.raises(ValueError, match=r"outer\(n=99\)") as caught:
        outer(np.int32([50, 99]))
    assert str(caught.value).startswith(loop_line(inner))

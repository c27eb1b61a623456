"""Several kernels in one native pass: each tile goes through all of them in turn."""

import functools
from array import array
from collections.abc import Sequence

from longtail.runtime import entry
from longtail.runtime.tiling import Plan

# The words are a count, and then for each kernel its entry, its number of words, and those.
_SOURCE = """
define void @entry(ptr %words, i64 %start, i64 %stop, i64 %worker) {
begin:
  %count = load i64, ptr %words
  %first = getelementptr i64, ptr %words, i64 1
  br label %next
next:
  %left = phi i64 [%count, %begin], [%fewer, %run]
  %step = phi ptr [%first, %begin], [%following, %run]
  %is.done = icmp eq i64 %left, 0
  br i1 %is.done, label %done, label %run
run:
  %code = load ptr, ptr %step
  %size.at = getelementptr i64, ptr %step, i64 1
  %size = load i64, ptr %size.at
  %own = getelementptr i64, ptr %step, i64 2
  call void %code(ptr %own, i64 %start, i64 %stop, i64 %worker)
  %following = getelementptr i64, ptr %own, i64 %size
  %fewer = sub i64 %left, 1
  br label %next
done:
  ret void
}"""


@functools.cache
def _entry() -> int:
    return entry.load_ir(_SOURCE)


def step_head(code: int, num_words: int) -> bytes:
    """What goes before a kernel's packed arguments, to make a step."""
    return array("Q", (code, num_words)).tobytes()


def run_steps(work: Plan | int, steps: Sequence[bytes]) -> None:
    """The caller keeps the steps' arrays alive."""
    entry.launch(_entry(), work, (), b"".join([array("Q", (len(steps),)).tobytes(), *steps]))

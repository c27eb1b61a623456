"""The native loop that hands a plan's tiles to workers.

Each block of tiles has an atomic cursor. A worker drains its own block and then the others', so a
thread that starts late, or never, costs time and nothing else. A queue is a single block. Workers
stop at a deadline and Python starts them again, which is when Ctrl-C gets through.
"""

import ctypes
import functools
import time
from array import array
from collections.abc import Callable
from typing import NamedTuple

from longtail.runtime import native, threads
from longtail.runtime.tiling import Plan

_SLICE_NS = 100_000_000

# A job is an array of 64-bit words: these fields, then a stripe for each worker.
(_ENTRY, _ARGUMENTS, _SIZE, _TILE, _TILES, _WORKERS, _BLOCKS, _DEADLINE) = range(8)
(_JOINED, _ACTIVE, _CLOSED, _PAUSED) = range(8, 12)
_STRIPE = 16  # Words: two cache lines, so that workers' cursors never share one.
_CURSOR, _BUSY = _STRIPE, _STRIPE + 1


def _field(name: str, index: int) -> str:
    return f"%{name}.at = getelementptr i64, ptr %job, i64 {index}"


def _read(name: str, index: int, kind: str = "i64") -> str:
    return f"{_field(name, index)}\n  %{name} = load {kind}, ptr %{name}.at"


_SOURCE = f"""
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i64 @llvm.smin.i64(i64, i64)

define internal i64 @now() {{
  %time = alloca [2 x i64]
  call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time)
  %fraction.at = getelementptr i64, ptr %time, i64 1
  %seconds = load i64, ptr %time
  %fraction = load i64, ptr %fraction.at
  %whole = mul i64 %seconds, 1000000000
  %ns = add i64 %whole, %fraction
  ret i64 %ns
}}

define void @work(ptr %job) {{
join:
  {_read("entry", _ENTRY, "ptr")}
  {_read("arguments", _ARGUMENTS, "ptr")}
  {_read("size", _SIZE)}
  {_read("tile", _TILE)}
  {_read("tiles", _TILES)}
  {_read("workers", _WORKERS)}
  {_read("blocks", _BLOCKS)}
  {_read("deadline", _DEADLINE)}
  {_field("joined", _JOINED)}
  {_field("paused", _PAUSED)}
  {_field("cursors", _CURSOR)}
  {_field("busy", _BUSY)}
  %began = call i64 @now()
  %worker = atomicrmw add ptr %joined.at, i64 1 monotonic
  %wanted = icmp slt i64 %worker, %workers
  br i1 %wanted, label %next.block, label %leave
next.block:
  %visited = phi i64 [0, %join], [%visited.next, %drained]
  %turn = add i64 %worker, %visited
  %block = urem i64 %turn, %blocks
  %low = mul i64 %block, %tiles
  %high = add i64 %low, %tiles
  %first = udiv i64 %low, %blocks
  %end = udiv i64 %high, %blocks
  %cursor = getelementptr [{_STRIPE} x i64], ptr %cursors.at, i64 %block
  br label %claim
claim:
  %taken = atomicrmw add ptr %cursor, i64 1 monotonic
  %index = add i64 %first, %taken
  %any.left = icmp slt i64 %index, %end
  br i1 %any.left, label %run, label %drained
run:
  %start = mul i64 %index, %tile
  %full = add i64 %start, %tile
  %stop = call i64 @llvm.smin.i64(i64 %full, i64 %size)
  call void %entry(ptr %arguments, i64 %start, i64 %stop, i64 %worker)
  %time = call i64 @now()
  %in.time = icmp slt i64 %time, %deadline
  br i1 %in.time, label %claim, label %pause
pause:
  store atomic i64 1, ptr %paused.at monotonic, align 8
  br label %account
drained:
  %visited.next = add i64 %visited, 1
  %more = icmp slt i64 %visited.next, %blocks
  br i1 %more, label %next.block, label %account
account:
  %ended = call i64 @now()
  %spent = sub i64 %ended, %began
  %mine = getelementptr [{_STRIPE} x i64], ptr %busy.at, i64 %worker
  atomicrmw add ptr %mine, i64 %spent monotonic
  br label %leave
leave:
  ret void
}}

; A pool thread. It may come after the caller has left, when only the job itself is still valid.
define void @help(ptr %job) {{
  {_field("active", _ACTIVE)}
  {_field("closed", _CLOSED)}
  atomicrmw add ptr %active.at, i64 1 seq_cst
  %closed = load atomic i64, ptr %closed.at seq_cst, align 8
  %open = icmp eq i64 %closed, 0
  br i1 %open, label %join, label %leave
join:
  call void @work(ptr %job)
  br label %leave
leave:
  atomicrmw sub ptr %active.at, i64 1 seq_cst
  ret void
}}

; The caller. It waits at most for the tiles that others have begun.
define void @lead(ptr %job) {{
  {_field("active", _ACTIVE)}
  {_field("closed", _CLOSED)}
  call void @work(ptr %job)
  store atomic i64 1, ptr %closed.at seq_cst, align 8
  br label %check
check:
  %active = load atomic i64, ptr %active.at seq_cst, align 8
  %alone = icmp eq i64 %active, 0
  br i1 %alone, label %leave, label %wait
wait:
  call i32 @sched_yield()
  br label %check
leave:
  ret void
}}
"""


class _Loops(NamedTuple):
    work: int
    help: Callable[[int], None]
    lead: Callable[[int], None]


@functools.cache
def loops() -> _Loops:
    find = native.load("scheduler", lambda: native.parse(_SOURCE))
    takes_job = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
    return _Loops(find("work"), takes_job(find("help")), takes_job(find("lead")))


def _help(job: "array[int]") -> None:
    loops().help(job.buffer_info()[0])


def run(entry: int, arguments: int, plan: Plan) -> "array[int]":
    """Call the function at `entry` on every tile. Gives each worker's busy nanoseconds."""
    code = loops()
    blocks = 1 if plan.queued else plan.workers
    fields = (entry, arguments, plan.size, plan.tile, plan.tiles, plan.workers, blocks)
    stripes = array("q", bytes(8 * _STRIPE * plan.workers))
    while True:
        # A new job for each slice: a late pool thread may still look at the last one.
        deadline = time.clock_gettime_ns(time.CLOCK_MONOTONIC) + _SLICE_NS
        job = array("q", (*fields, deadline, 0, 0, 0, 0, 0, 0, 0, 0)) + stripes
        address = job.buffer_info()[0]
        if plan.workers == 1:
            code.lead(address)
        elif not threads.run_on_torch_team(code.work, address, plan.workers):
            try:
                threads.pool.offer(functools.partial(_help, job), plan.workers - 1)
            finally:
                code.lead(address)  # Even after Ctrl-C: helpers must not outlive the arrays.
        if not job[_PAUSED]:
            return job[_BUSY::_STRIPE]
        stripes = job[_STRIPE:]

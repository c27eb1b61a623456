"""A rough measure of the work in statements, for choices that change only the speed."""

from collections.abc import Callable, Iterable

from longtail.simt import tree, walks
from longtail.simt.rewriting import cached_on_routine
from longtail.simt.tree import Op, Routine, Statement

USUAL_ITERATIONS = 16  # of a `while`
_SLOW = {"/": 4, "sqrt": 4, "//": 4, "%": 4}  # in additions


def cost(statements: Iterable[Statement], arms: Callable[[list[int]], int] = sum) -> int:
    """Roughly the operations of a warp that takes every branch, up to its handovers."""
    total = 0
    for statement in statements:
        inner = arms(
            [cost(block.statements, arms) for block in tree.inner_blocks(statement)] or [0]
        )
        if isinstance(statement, tree.For):
            inner *= len(statement.counter.values)
        outer = sum(
            _SLOW.get(expr.name, 1) if isinstance(expr, Op) else isinstance(expr, tree.Lookup)
            for expr in walks.expressions(statement)
        )
        if not isinstance(statement, tree.Handover):
            outer += sum(map(_cost_of, walks.callees(statement)))
        is_while = isinstance(statement, tree.While)
        total += USUAL_ITERATIONS * (outer + inner + 1) if is_while else outer + inner
    return total


@cached_on_routine
def _cost_of(routine: Routine) -> int:
    """A built-in function branches only for rare inputs."""
    return cost(routine.body.statements, min if routine.library_name else sum)

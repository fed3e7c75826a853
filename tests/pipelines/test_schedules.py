"""What a schedule orders, what it leaves free, and the memory it takes. None needs a device."""

import itertools

import pytest

from baracuda_actor import ops
from baracuda_actor.pipelines import arena
from baracuda_actor.pipelines.passes import optimise
from baracuda_actor.pipelines.schedule import BRANCHES, schedule
from baracuda_protocol.layout import storage_size
from tests.pipelines.programs import random_graph
from tests.pipelines.support import spec, traced

X = spec(64, 64)


def ancestors(plan):
    """For each task, all that it waits for."""
    found = []
    for task in plan.tasks:
        found.append(set(task.after).union(*(found[one] for one in task.after)))
    return found


def assert_sound(plan):
    nodes = [task.node for task in plan.tasks]
    sizes = {one.handle: storage_size(one.layout) for node in nodes for one in node.results}

    def overlap(a, b):
        if a not in plan.offsets or b not in plan.offsets:
            return a == b
        first, second = plan.offsets[a], plan.offsets[b]
        return max(first, second) < min(first + sizes[a], second + sizes[b])

    def conflict(writer, other):
        written = [x.handle for x in (*writer.results, *writer.targets())]
        used = [x.handle for x in (*other.reads(), *other.results)]
        is_heard = writer.status is not None and other.guard is not None
        return is_heard or any(overlap(a, b) for a in written for b in used)

    before = ancestors(plan)
    for (i, first), (j, second) in itertools.combinations(enumerate(nodes), 2):
        shares_workspace = plan.tasks[i].branch == plan.tasks[j].branch
        if shares_workspace or conflict(first, second) or conflict(second, first):
            assert i in before[j]
    lives = {key: [] for key in plan.offsets}
    for index, node in enumerate(nodes):
        for one in (*node.reads(), *node.results):
            lives.get(one.handle, []).append(index)
    for a, b in itertools.combinations(plan.offsets, 2):
        assert not overlap(a, b) or lives[a][-1] < lives[b][0] or lives[b][-1] < lives[a][0]
    assert all(at % 256 == 0 and at + sizes[x] <= plan.arena_size for x, at in plan.offsets.items())
    assert [i for segment in plan.segments for i in segment.tasks] == list(range(len(nodes)))


@pytest.mark.parametrize("large", [arena.LARGE, 0])
def test_tasks_that_share_memory_are_ordered(monkeypatch, large):
    monkeypatch.setattr(arena, "LARGE", large)
    for seed in range(15):
        assert_sound(schedule(optimise(random_graph(seed, parts=4))))


def chain(x, length=4, dim=0):
    for _ in range(length):
        x = ops.softmax(x, dim)
    return x


def test_independent_branches_do_not_wait_for_each_other():
    plan = schedule(optimise(traced(lambda *xs: sum(map(chain, xs)), *[X] * BRANCHES)))
    *branches, total = ancestors(plan)
    assert [len(before) for before in branches] == [0, 1, 2, 3] * BRANCHES
    assert len(total) == len(branches) and len(plan.segments) == 1


def test_a_long_chain_takes_two_blocks():
    assert schedule(optimise(traced(lambda x: chain(x, 300), X))).arena_size == 2 * X.nbytes


def test_a_wide_sum_takes_few_blocks():
    def function(x):
        return sum(ops.softmax(x * scale, 0) for scale in range(300))

    plan = schedule(optimise(traced(function, X)))
    assert plan.arena_size <= 32 * X.nbytes


def test_large_values_share_memory_across_branches():
    large = spec(2048, 2048)
    plan = schedule(optimise(traced(lambda *xs: [chain(x) for x in xs], *[large] * 6)))
    assert plan.arena_size == 2 * large.nbytes
    assert_sound(plan)


def test_a_solver_ends_a_segment():
    plan = schedule(optimise(traced(lambda x: chain(ops.eigh(chain(x))[1]), X)))
    assert plan.segments == [(range(5), True), (range(5, 6), False), (range(6, 11), True)]


def test_our_own_solver_kernels_are_captured():
    plan = schedule(optimise(traced(lambda x: chain(ops.inv(chain(x))), X)))
    assert plan.segments == [(range(len(plan.tasks)), True)]


def test_a_library_call_on_the_callers_memory_is_not_captured():
    plan = schedule(optimise(traced(lambda x: chain(x @ x), X)))
    assert plan.segments == [(range(1), False), (range(1, 5), True)]


def test_without_capture_everything_runs_in_order():
    plan = schedule(optimise(traced(lambda x, y: chain(x) + chain(y), X, X)), captures=False)
    assert plan.segments == [(range(9), False)]
    assert [task.after for task in plan.tasks[1:]] == [(index,) for index in range(8)]

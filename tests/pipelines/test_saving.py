"""A saved pipeline, once loaded, does what the original does."""

import asyncio
import threading
from collections import namedtuple
from pathlib import Path

import anyio
import numpy as np
import pytest
import safetensors.numpy

import baracuda_actor as ba
from baracuda_actor import ops
from baracuda_actor.pipelines.saved import container
from baracuda_protocol import dtypes

Pair = namedtuple("Pair", "first second")
GRID = np.arange(12, dtype="float32").reshape(3, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pipeline.safetensors"


async def reloaded(gpu, path, function, *examples):
    await gpu.pipeline(function).save(path, *examples)
    return await gpu.load_pipeline(path)


async def assert_holds(tensor, expected):
    np.testing.assert_allclose(await tensor.numpy(), expected, rtol=1e-5, atol=1e-6)


def stored_sizes(path):
    return sorted(array.size for array in safetensors.numpy.load_file(path).values())


async def test_each_example_is_served_by_one_copy_of_the_weights(gpu, path):
    weight = await gpu.upload(GRID)

    def layer(x):
        return ops.relu(x @ weight.T - 20)

    loaded = await reloaded(gpu, path, layer, GRID, GRID[:1])
    assert loaded.__name__ == "layer"
    assert stored_sizes(path) == [GRID.nbytes]
    for x in (GRID, GRID[:1]):
        await assert_holds(loaded(await gpu.upload(x)), np.maximum(x @ GRID.T - 20, 0))


async def test_it_opens_in_another_service_on_the_cpu(gpu, path):
    weight = await gpu.upload(GRID)
    await gpu.pipeline(lambda x: x * weight).save(path, GRID)
    async with ba.Service("cpu") as other:
        loaded = await other.load_pipeline(str(path))
        await assert_holds(loaded(await other.upload(GRID)), GRID**2)


async def test_nesting_constants_and_keywords_are_kept(gpu, path):
    def function(pair, table, *, mode):
        total = pair.first + pair.second + table["a"] - table[1, 2]
        return {"z": [total, None], 3: Pair(total[0], (mode, -0.0, 2j, np.True_))}

    x = await gpu.upload(GRID)
    pipeline = gpu.pipeline(function)
    pipeline(Pair(x, x), {"a": x, (1, 2): x}, mode="fast")
    await pipeline.save(path)
    loaded = await gpu.load_pipeline(path)
    other = namedtuple("Other", "first second")
    result = loaded(other(x, x), {(1, 2): x * 5, "a": x}, mode="fast")
    assert list(result) == ["z", 3] and result["z"][1:] == [None]
    assert type(result[3]).__name__ == "Pair"
    assert repr(result[3].second) == "('fast', -0.0, 2j, True)"
    await assert_holds(result["z"][0], -2 * GRID)
    await assert_holds(result[3].first, -2 * GRID[0])


async def test_numbers_still_change_with_each_call_and_promote_as_numbers(gpu, path):
    half = GRID.astype("float16")
    loaded = await reloaded(gpu, path, lambda x, a, n: x * (a / 2) + (n + a), (half, 1.0, 1))
    x = await gpu.upload(half)
    for a, n in ((4.0, 1), (-1.0, 7)):
        assert loaded(x, a, n).dtype == "float16"
        await assert_holds(loaded(x, a, n), GRID * a / 2 + n + a)


async def test_several_results_and_errors_in_data_survive(gpu, path):
    matrix = np.diag([4, 9]).astype("float32")
    loaded = await reloaded(gpu, path, lambda a: (ops.eigh(a), ops.cholesky(a)), matrix)
    spectrum, factor = loaded(await gpu.upload(matrix))
    await assert_holds(spectrum.eigenvalues, [4, 9])
    await assert_holds(factor, np.sqrt(matrix))
    with pytest.raises(ba.LinAlgError):
        await loaded(await gpu.upload(-matrix))[1]


async def test_it_can_be_nested_explained_and_saved_again(gpu, path):
    weight = await gpu.upload(GRID)
    loaded = await reloaded(gpu, path, lambda x, a: x[1:] * a + weight[2, 1:], (GRID[0], 1.0))
    assert loaded.explain(GRID[0], 1.0)

    def outer(x, a):
        return loaded(x[1], a) + loaded(weight[2], np.float32(3))

    expected = GRID[1, 1:] * 2 + GRID[2, 1:] * 5
    x = await gpu.upload(GRID)
    await assert_holds(gpu.pipeline(outer)(x, 2.0), expected)
    await assert_holds((await reloaded(gpu, path, outer, (x, 0.0)))(x, 2.0), expected)


async def test_it_can_be_batched(gpu, path):
    loaded = await reloaded(gpu, path, lambda x: x * 2, GRID[:1], GRID[:2])
    batched = gpu.batched(loaded, max_batch_size=2)
    np.testing.assert_array_equal(await asyncio.gather(*map(batched, GRID)), GRID * 2)


@pytest.mark.parametrize("step", [1, -2])
async def test_an_arguments_offset_does_not_matter(gpu, path, step):
    line = np.arange(40, dtype="float32")
    x = await gpu.upload(line)
    loaded = await reloaded(gpu, path, lambda x: x[1:] * x[0], x[3:13][::step])
    for start in (0, 1, 3, 22):
        part = line[start : start + 10][::step]
        await assert_holds(loaded(x[start : start + 10][::step]), part[1:] * part[0])


async def test_strides_that_are_never_used_do_not_matter(gpu, path):
    x = await gpu.upload(GRID)
    loaded = await reloaded(gpu, path, lambda x: x + 1, x[:1, ::2], x[:0])
    await assert_holds(loaded(x[0, ::2, None].T), GRID[:1, ::2] + 1)
    assert (await loaded(x[:0, ::-1]).numpy()).shape == (0, 4)


@pytest.mark.parametrize(
    ("arguments", "given"),
    [
        (lambda x: (x[:2], 1.0), "(float32[2, 4], float)"),
        (lambda x: (ops.cast(x, "int32"), 1.0), "(int32[3, 4], float)"),
        (lambda x: (x[::-1], 1.0), "(float32[3, 4] with strides [-4, 1], float)"),
        (lambda x: (x, 1), "(float32[3, 4], int)"),
        (lambda x: (x, True), "(float32[3, 4], True)"),
        (lambda x: (x, ops.cast(x[0, 0], "float64")), "(float32[3, 4], float64[])"),
        (lambda x: ([x], 1.0), "([float32[3, 4]], float)"),
        (lambda x: (), "()"),
    ],
)
async def test_other_arguments_are_refused_by_name(gpu, path, arguments, given):
    loaded = await reloaded(gpu, path, lambda x, a: x * a, (GRID, 1.0))
    with pytest.raises(ba.InvalidRequestError) as caught:
        loaded(*arguments(await gpu.upload(GRID)))
    assert f"given {given}, but was saved only for (float32[3, 4], float)" in str(caught.value)


@pytest.mark.parametrize("dtype", sorted(dtypes.STORABLE))
async def test_only_the_span_that_is_reached_is_stored(gpu, path, dtype):
    whole = await gpu.upload(np.arange(1000) % 7, dtype)
    part = whole[564:500:-3]
    loaded = await reloaded(gpu, path, lambda: part, ())
    assert (await loaded().numpy()).tobytes() == (await part.numpy()).tobytes()
    assert stored_sizes(path)[0] < 64 * dtypes.bits(whole.dtype) // 8 + 32


async def test_empty_and_large_weights(gpu, path):
    line = np.arange(2**21 + 3, dtype="int32")
    large, empty, unread = await gpu.upload(line), gpu.zeros(0, 3), gpu.ones(99)[50:50]
    results = (await reloaded(gpu, path, lambda: (large, empty, unread + 1), ()))()
    assert [(await x.numpy()).shape for x in results] == [line.shape, (0, 3), (0,)]
    assert np.array_equal(await results[0].numpy(), line)


async def test_a_borrowed_array_is_a_weight_like_any_other(path):
    async with ba.Service("cpu") as cpu:
        weight = cpu.from_dlpack(GRID.copy()[::-1, 1:])
        await assert_holds((await reloaded(cpu, path, lambda: weight + 0, ()))(), GRID[::-1, 1:])


async def test_state_is_shared_by_views_and_graphs_but_not_with_the_original(gpu, path):
    state = gpu.zeros(8)
    tail = state[5:]

    def add(x):
        state[4:] += ops.sum(x)
        return tail

    await gpu.pipeline(add)(gpu.ones(1))
    loaded = await reloaded(gpu, path, add, gpu.ones(2), gpu.ones(3))
    await assert_holds(loaded(gpu.ones(2)), [3] * 3)
    await assert_holds(loaded(gpu.ones(3)), [6] * 3)
    await assert_holds(tail, [1] * 3)


async def test_an_argument_can_be_written(gpu, path):
    def shift(x):
        x[1:] = x[:-1]

    loaded, x = await reloaded(gpu, path, shift, GRID[0]), await gpu.upload(GRID)
    assert loaded(x[1]) is None
    await assert_holds(x, [GRID[0], [4, 4, 5, 6], GRID[2]])


async def test_a_position_can_index_state(gpu, path):
    cache = gpu.zeros(3, 4)

    def step(row, position):
        cache[position] = row
        return cache[position - 1]

    loaded, x = await reloaded(gpu, path, step, (GRID[0], 0)), await gpu.upload(GRID)
    await assert_holds(loaded(x[1], 1), [0] * 4)
    await assert_holds(loaded(x[2], 2), GRID[1])


async def test_state_is_that_of_one_instant(gpu, path):
    counters = [gpu.zeros(1) for _ in range(8)]

    def count():
        for counter in counters:
            counter += 1
        return counters

    pipeline = gpu.pipeline(count)
    pipeline()
    saving = asyncio.create_task(pipeline.save(path))
    await asyncio.sleep(0)
    while not saving.done():
        await pipeline()[0]
        await asyncio.sleep(0)
    await saving
    assert [await x.item() for x in (await gpu.load_pipeline(path))()] == [2] * 8


async def test_what_cannot_be_saved_is_named_and_nothing_is_written(gpu, path):
    def mine(x):
        return x

    refused = {
        "`mine` is not a built-in": gpu.function(mine, out=mine),
        "`expression` is not a built-in": ba.elementwise("x", "x", cpu=mine),
        "type frozenset": lambda x: {frozenset(): x},
    }
    for cause, function in refused.items():
        with pytest.raises(ba.InvalidRequestError, match=cause):
            await gpu.pipeline(function).save(path, GRID)
    with pytest.raises(ba.InvalidRequestError, match="pass examples"):
        await gpu.pipeline(mine).save(path)
    assert not list(path.parent.iterdir())


async def test_a_failed_weight_raises_its_own_error(gpu, path):
    weight = ops.embedding(await gpu.upload([7]), await gpu.upload(GRID))
    with pytest.raises(ba.IndexOutOfRangeError, match="index 7"):
        await gpu.pipeline(lambda x: x + weight).save(path, GRID)
    assert not list(path.parent.iterdir())


def assert_only_the_old_file_is_left(path):
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"


async def test_a_failed_save_leaves_the_old_file(gpu, path, monkeypatch):
    def fill_disk(temporary, **contents):
        temporary.write_text("half")
        raise OSError("no space")

    monkeypatch.setattr(container, "write", fill_disk)
    path.write_text("old")
    with pytest.raises(OSError, match="no space"):
        await gpu.pipeline(ops.exp).save(path, GRID)
    assert_only_the_old_file_is_left(path)


@pytest.mark.parametrize("by", ["task", "scope"])
async def test_a_cancelled_save_leaves_the_old_file(gpu, path, monkeypatch, by):
    writing, release, scope = threading.Event(), threading.Event(), anyio.CancelScope()

    async def save():
        with scope:
            await gpu.pipeline(ops.exp).save(path, GRID)

    monkeypatch.setattr(container, "write", lambda _, **rest: (writing.set(), release.wait(10)))
    path.write_text("old")
    task = asyncio.create_task(save())
    assert await asyncio.to_thread(writing.wait, 10)
    (task if by == "task" else scope).cancel()
    await anyio.wait_all_tasks_blocked()
    release.set()
    await asyncio.wait([task])
    assert task.cancelled() or scope.cancelled_caught
    assert_only_the_old_file_is_left(path)


async def test_permissions_are_those_of_any_new_file_or_of_the_old_one(gpu, path):
    plain = path.with_name("plain")
    plain.touch()
    await gpu.pipeline(ops.exp).save(path, GRID)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    await gpu.pipeline(ops.exp).save(path, GRID)
    assert path.stat().st_mode & 0o777 == 0o640


async def test_a_missing_file_or_folder_raises_the_os_error(gpu, path):
    with pytest.raises(FileNotFoundError, match=path.name):
        await gpu.load_pipeline(path)
    with pytest.raises(FileNotFoundError, match=path.name):
        await gpu.pipeline(ops.exp).save(path / "inside", GRID)


async def test_a_file_of_version_1_opens(gpu):
    """That file stands for those that users have, so it must never be written again."""
    step = await gpu.load_pipeline(Path(__file__).parent / "saved" / "version-1.safetensors")
    table = np.arange(20, dtype="float32").reshape(5, 4) / 8
    total = np.full(3, 10.0)
    for ids, scale in (([4, 0], 0.5), ([1], -2.0)):
        result = step(await gpu.upload(ids), scale=scale, mode="plain")
        hidden = np.maximum(table[ids] @ table[:1:-1].T - 1, 0) * (scale / 2)
        total += hidden.sum(0)
        assert list(result) == ["scores", "rest"] and result["rest"][1:] == [("plain", None, 7)]
        await assert_holds(result["scores"].hidden, hidden)
        await assert_holds(result["scores"].shares, np.exp(hidden) / np.exp(hidden).sum(1)[:, None])
        await assert_holds(result["rest"][0], total)

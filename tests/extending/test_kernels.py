"""Users' kernels, expressions and messages, run on the backend."""

import numpy as np
import pydantic
import pytest

import baracuda_actor as ba
from baracuda_protocol import Add, Operand, Request, dtypes, message
from tests.extending import kernels
from tests.extending.kernels import SCALE, above, lerp, scale, scale_op


async def test_an_expression_broadcasts_and_promotes(gpu):
    a, b = np.arange(6, dtype=np.int32).reshape(2, 3), np.float32([8, 16])
    result = lerp((await gpu.upload(a)).T, await gpu.upload(b), t=0.25)
    expected = (a.T + 0.25 * (b - a.T)).astype(np.float32)
    np.testing.assert_array_equal(await result.numpy(), expected, strict=True)
    np.testing.assert_array_equal(await above(result, 5).numpy(), expected > 5, strict=True)
    assert await lerp(0.0, gpu.full((), 4.0), 0.5).item() == 2
    assert (await lerp(gpu.ones(0, 3), 1.0, 0.5).numpy()).shape == (0, 3)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
async def test_an_expression_computes_halves_in_float32(gpu, name):
    cancel = ba.elementwise("(x + big) - big", "x", "big", cpu=lambda x, big: (x + big) - big)
    result = cancel(gpu.ones(1, dtype=name), 1e6)
    assert (result.dtype, await result.item()) == (dtypes.named(name), 1)


async def test_an_expression_need_not_use_every_operand(gpu):
    second = ba.elementwise("y", "x", "y", cpu=lambda x, y: y)
    assert list(await second(gpu.ones(2), 3).numpy()) == [3, 3]


async def test_a_kernel_gets_its_tensors_row_major(gpu):
    host = np.arange(1200, dtype=np.float32).reshape(30, 40)
    x = await gpu.upload(host)
    for view in (np.s_[:], np.s_[::-1, 1::3], np.s_[0, 1:], np.s_[:0], np.s_[1, 1]):
        result = await scale(x[view], -2, host[view].size).numpy()
        np.testing.assert_array_equal(result, -2 * host[view], strict=True)


async def test_a_kernel_takes_numbers_of_each_kind(gpu):
    numbers = list(kernels.NUMBERS.values())
    assert list(await kernels.echo(gpu.ones(1), *numbers).numpy()) == numbers


async def test_other_numbers_need_no_new_plan(gpu):
    x = gpu.ones(1)
    assert await scale(x, 2.0, 1).item() == 2
    plans = gpu.statistics().plans
    assert await scale(x, by=3.0, n=1).item() == 3
    assert gpu.statistics().plans == plans


async def test_a_kernel_has_two_results_and_a_grid_of_two_dimensions(gpu):
    host = np.arange(11 * 19, dtype=np.int32).reshape(11, 19)
    turned, odd = kernels.flip(await gpu.upload(host), 11, 19)
    np.testing.assert_array_equal(await turned.numpy(), host.T, strict=True)
    np.testing.assert_array_equal(await odd.numpy(), host % 2 == 1, strict=True)


async def test_a_kernel_has_dynamic_shared_memory(gpu):
    host = np.arange(kernels.STAGED, dtype=np.float32)
    result = kernels.reverse(await gpu.upload(host), host.size)
    np.testing.assert_array_equal(await result.numpy(), host[::-1])


@pytest.mark.tma
async def test_any_view_can_be_a_tensor_map(gpu):
    host = np.arange(12 * 24, dtype=np.float32).reshape(12, 24)
    x = await gpu.upload(host)
    for view in (np.s_[:], np.s_[::3, 4:11], np.s_[::-1], np.s_[:, 1:10], np.s_[:, ::2]):
        expected = np.pad(host[view], (0, 8))[1:5, 4:12]
        np.testing.assert_array_equal(await kernels.tile_at(1, x[view], 4).numpy(), expected)


@pytest.mark.tma
async def test_a_replay_maps_its_new_arguments(gpu):
    hosts = np.arange(5 * 32, dtype=np.float32).reshape(5, 4, 8) ** 2
    weight, *arguments = [await gpu.upload(host) for host in hosts]

    def function(x):
        own, kept, made = (kernels.tile_at(0, one, 0) for one in (x, weight, x + 1.0))
        return own + 2 * kept + 4 * made

    step = gpu.pipeline(function)
    results = [step(x) for x in arguments]
    for host, result in zip(hosts[1:], results, strict=True):
        np.testing.assert_array_equal(await result.numpy(), 5 * host + 2 * hosts[0] + 4)


async def test_a_new_message_works_like_any_other(gpu):
    x = await gpu.upload([1, 2, 3], "float32")
    assert list(await kernels.scaled_tile(x[::2], 2, by=10).numpy()) == [10, 30, 10, 30]
    assert list(await (await gpu.fft.ask(kernels.ScaledTile(x, 1))).numpy()) == [1, 2, 3]
    with pytest.raises(ba.InvalidRequestError, match="scaled_tile: input must be"):
        kernels.scaled_tile(x[None], 2)
    with pytest.raises(pydantic.ValidationError):
        kernels.scaled_tile(x, "2")


async def test_a_kernel_is_ordered_against_other_ops(serve):
    gpu, latches = await serve()
    warm = scale(gpu.ones(4) + 0.0, 1.0, 4)
    warm += 1.0
    await warm
    with latches.holding(gpu.blas):
        x = gpu.blas.submit(Add(warm, 1.0))
        y = gpu.fft.submit(scale.message(x, 10.0, 4))
        x += 1.0
        assert not y.done()
    assert (list(await y.numpy()), list(await x.numpy())) == ([30] * 4, [4] * 4)


async def test_arguments_must_fit_the_declaration(gpu):
    x = gpu.ones(1)
    scale(x, 1.0, 1)
    refusals = [
        ((gpu.ones(1, dtype="float64"), 1.0, 1), "x is float64"),
        ((x, 1.0, 1.5), "n is declared as int32"),
        ((x, 1j, 1), "by is declared as float32"),
        ((x, 1.0, 2**31), "int32"),
    ]
    for arguments, words in refusals:
        with pytest.raises(ba.InvalidRequestError, match=words):
            scale(*arguments)
    for rule in (None, [], (x, x), ((-1,), "float32"), (2, None), (2, "int4")):
        with pytest.raises(ba.InvalidRequestError, match=r"`out` must give|negative|is int4"):
            scale_op(out=lambda x, rule=rule: rule)(x, 1.0, 1)


@pytest.mark.parametrize(
    "changes",
    [
        {"name": "a b"},
        {"source": b"bytes"},
        {"source": "\0"},
        {"out": None},
        {"grid": 4},
        {"inputs": {}},
        {"inputs": {"n": "int32"}},
        {"inputs": {"x": "float*"}},
        {"inputs": {"x": "int4*"}},
        {"inputs": {"x": "float32*", "by": "float16"}},
        {"inputs": {"x": ba.TensorMap("float", (4,))}},
        {"inputs": {"infer": "float32*"}},
    ],
    ids=str,
)
def test_a_bad_kernel_is_refused_when_it_is_defined(changes):
    with pytest.raises(ba.InvalidRequestError):
        scale_op(**changes)


@pytest.mark.parametrize("names", [(), ("x", "x"), ("T",), ("1x",), ("_x",), ("if",), (["x"],)])
def test_bad_operand_names_are_refused(names):
    with pytest.raises(ba.InvalidRequestError, match=r"name|operand"):
        ba.elementwise("x", *names)


@message
class Same(Request):
    input: Operand

    def infer(self):
        return [self.input.layout]


async def test_a_result_cannot_have_the_layout_of_a_view(gpu):
    class Copy(Same):
        on_host = staticmethod(lambda input: input)

    with pytest.raises(ba.InvalidRequestError, match=r"Layout\.dense"):
        gpu.submit(Copy(gpu.ones(8)[::2]))


async def test_a_message_with_no_plan_or_twin_says_so(gpu):
    with pytest.raises(ba.InvalidRequestError, match=r"kernels_cuda\.planner|ba\.twin"):
        gpu.submit(Same(gpu.ones(8)))


async def test_a_bad_cpu_function_fails_alone():
    async with ba.Service("cpu") as gpu:
        x = gpu.ones(2)
        with pytest.raises(ba.InvalidRequestError, match="cpu="):
            ba.elementwise("x", "x")(x)
        with pytest.raises(ZeroDivisionError):
            await ba.elementwise("x", "x", cpu=lambda x: 1 / 0)(x)
        for wrong in (None, np.ones(3), ["a", "b"], [None, None]):
            for out in (x, [x, x]):
                op = scale_op(out=lambda x, out=out: out, cpu=lambda *_, wrong=wrong: wrong)
                result = op(x, 1.0, 2)
                with pytest.raises(ba.InvalidRequestError, match=r"must return .*\(2,\)"):
                    await (result if out is x else result[0])
        assert gpu.statistics().actors["elementwise"].restarts == 0


@pytest.mark.cuda
async def test_a_kernel_that_cannot_run_fails_alone(gpu):
    x, bounded = gpu.ones(1), SCALE.replace("void", "void __launch_bounds__(64)")
    failures = [
        (scale_op(SCALE.replace("by * x", "typo * x")), ba.CompileError, r"scale\.cu\(4\)"),
        (scale_op(SCALE.replace("int n", "long n")), ba.CompileError, "scale must take"),
        (scale_op(bounded), ba.InvalidRequestError, "at most 64 threads"),
        (scale_op(shared=900_000), ba.InvalidRequestError, "shared memory"),
    ]
    for op, error, words in failures * 2:
        with pytest.raises(error, match=words):
            await (op(x, 1.0, 1) + 1.0)
    assert await scale(x, 2.0, 1).item() == 2
    assert gpu.statistics().actors["elementwise"].restarts == 0

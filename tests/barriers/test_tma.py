"""Loads and stores through tensor maps, against NumPy."""

import itertools

import numpy as np
import pytest

import baracuda_actor as ba
from tests.barriers.kernels import load_numbers, load_op, negate_by_tiles
from tests.extending.kernels import tile_at

pytestmark = [pytest.mark.cuda, pytest.mark.tma, pytest.mark.asyncio(loop_scope="session")]


def values(shape, dtype):
    """None is 0, which is what lies outside a tensor."""
    return np.random.default_rng(0).integers(1, 250, shape).astype(dtype)


async def load(gpu, x, declared, at):
    places = await gpu.upload([*at, *[0] * (8 - len(at))], "int32")
    return await load_op(declared)(x, places, *load_numbers(declared, x)).numpy()


def box_of(host, corner, box):
    margin = max(box)
    parts = (slice(margin + at, margin + at + n) for at, n in zip(corner, box, strict=True))
    return np.pad(host, margin)[tuple(parts)]


@pytest.mark.parametrize(
    ("dtype", "shape", "box", "inside", "over_the_end"),
    [
        ("uint8", (203,), (48,), (32,), (176,)),
        ("float16", (19, 40), (5, 16), (3, 8), (17, 32)),
        ("float32", (4, 7, 12), (2, 3, 8), (1, 2, 4), (3, 6, 8)),
        ("float64", (3, 1, 5, 6), (2, 1, 3, 4), (1, 0, 2, 2), (2, 0, 4, 4)),
        ("int32", (3, 4, 5, 6, 8), (2, 3, 1, 4, 4), (0, 1, 3, 2, 4), (2, 2, 4, 5, 4)),
    ],
)
async def test_a_tile_of_each_rank_is_filled_with_zeros_outside(
    gpu, dtype, shape, box, inside, over_the_end
):
    host = values(shape, dtype)
    x, before_the_start = await gpu.upload(host), (*[-1] * (len(shape) - 1), -16 // host.itemsize)
    for corner in (inside, over_the_end, before_the_start):
        tile = await load(gpu, x, ba.TensorMap(dtype, box), corner)
        np.testing.assert_array_equal(tile, box_of(host, corner, box), strict=True)


async def test_the_outer_strides_may_come_in_any_order_and_a_box_may_be_the_larger(gpu):
    host, box = values((5, 3, 16), "float32"), (4, 6, 8)
    x = ba.ops.transpose(await gpu.upload(host), 0, 1)[:, 1:, 4:]
    tile = await load(gpu, x, ba.TensorMap("float32", box), (0, 0, 0))
    np.testing.assert_array_equal(tile, box_of(host.swapaxes(0, 1)[:, 1:, 4:], (0, 0, 0), box))


@pytest.mark.parametrize("swizzle", [32, 64, 128])
async def test_swizzled_finds_each_byte_of_a_swizzled_tile(gpu, swizzle):
    host, box = values((40, 96), "float16"), (24, swizzle // 2)
    declared = ba.TensorMap("float16", box, swizzle=swizzle)
    tile = await load(gpu, await gpu.upload(host), declared, (3, 8))
    np.testing.assert_array_equal(tile, box_of(host, (3, 8), box))


@pytest.mark.parametrize(
    ("image", "window", "padding", "stride", "tap"),
    [
        ((11,), (3,), (1,), (2,), (2,)),
        ((5, 7), (3, 3), (1, 1), (1, 1), (0, 0)),
        ((6, 9), (2, 4), (0, 2), (1, 3), (1, 3)),
        ((3, 5, 4), (2, 3, 1), (1, 2, 0), (1, 2, 1), (1, 2, 0)),
    ],
)
async def test_im2col_gives_one_tap_of_each_window(gpu, image, window, padding, stride, tap):
    host, pixels = values((3, *image, 12), "float32"), 32
    padded = np.pad(host, [(0, 0), *((pad, pad) for pad in padding), (0, 0)])
    places = zip(padded.shape[1:-1], window, stride, strict=True)
    corners = [range(0, size - side + 1, step) for size, side, step in places]
    windows = list(itertools.product(range(len(host)), *corners))
    rows = [padded[(n, *np.add(corner, tap))][4:] for n, *corner in windows]
    rows = np.pad(rows, [(0, pixels), (0, 0)])

    x = await gpu.upload(host)
    declared = ba.TensorMap("float32", (pixels, 8), window=window, padding=padding, stride=stride)
    for first in (0, len(windows) // 3 - 2, len(windows) - 5):
        n, *corner = windows[first]
        tile = await load(gpu, x, declared, (n, *np.subtract(corner, padding), 4, *tap))
        np.testing.assert_array_equal(tile, rows[first : first + pixels])


async def test_a_planner_maps_its_input_and_its_result_anew_in_each_replay(gpu):
    hosts = values((4, 19, 20), "float32")
    arguments = [await gpu.upload(host) for host in hosts]
    for function in (negate_by_tiles, gpu.pipeline(lambda x: negate_by_tiles(x))):
        results = [function(x) for x in arguments]
        np.testing.assert_array_equal([await one.numpy() for one in results], -hosts)


async def test_the_portable_paths_have_no_tensor_maps(device):
    async with ba.Service(device, ba.Settings(portable_kernels=True)) as gpu:
        with pytest.raises(ba.InvalidRequestError, match="portable_kernels"):
            tile_at(0, gpu.ones(4, 8), 0)

"""What the samples cannot say of `conv1d` and `conv2d`."""

import numpy as np
import pytest
import torch

import baracuda_actor as ba
from baracuda_actor import InvalidRequestError, ops
from baracuda_protocol import Layout, Operand
from baracuda_protocol.blas_convolution import UngroupedConv2d
from kernels_cuda import planning
from kernels_cuda.calls import Launch
from kernels_cuda.compiler import Compiler
from tests.ops import oracle

LAYERS = {
    "64, 256, 8": ((11, 64, 56, 56), (64, 64, 3, 3), 1, 1),
    "128, 256, 4": ((85, 72, 14, 14), (512, 72, 1, 3), 1, "same"),
    "128, 128, 1": ((190, 128, 14, 14), (500, 128, 3, 1), 2, (1, 0)),
}
"""By the tile and the packs that they get. In each, some blocks take a second tile."""


def channels_last(shape):
    batch, channels, *plane = shape
    return Layout.dense((batch, *plane, channels), np.dtype("float16")).take([0, 3, 1, 2])


def row_major(shape):
    return Layout.dense(shape, np.dtype("float16"))


def plan(images, weight, *options, arranged=channels_last, is_hopper=True):
    tensors = Operand(arranged(images), 0), Operand(arranged(weight), 1)
    request = UngroupedConv2d(*tensors, None, *options)
    return planning.plan(request, request.infer(), is_hopper)


def steps(plan):
    return [
        call.kernel.struct.partition("<")[0] if isinstance(call, Launch) else type(call).__name__
        for call in plan.calls
    ]


@pytest.mark.parametrize("tile", LAYERS)
def test_hopper_reads_channels_that_are_last_where_they_lie(tile):
    planned = plan(*LAYERS[tile])
    (launch,) = planned.calls
    assert launch.kernel.struct.startswith(f"HopperConvolution<float16, {tile},")
    assert planned.scratch == 0 and launch.blocks > 132
    assert steps(plan(*LAYERS[tile], is_hopper=False))[-1] == "Gemm"


def test_the_widest_tile_passes_the_front_end():
    """No sample is large enough for it."""
    (kernel,) = plan(*LAYERS["128, 256, 4"]).kernels()
    Compiler("sm_90").check(kernel.source())


def test_few_channels_take_a_row_of_taps_in_each_step():
    planned = plan((8, 3, 224, 224), (64, 3, 7, 7), 2, 3, arranged=row_major)
    assert steps(planned) == ["TapsAsChannels", "TapsAsChannels", "HopperConvolution"]
    assert [one.shape for one in planned.calls[-1].maps] == [(64, 7, 1, 24), (8, 224, 112, 24)]


def test_images_that_are_their_own_windows_are_not_copied():
    assert steps(plan((8, 64, 28, 28), (256, 64, 1, 1), arranged=row_major)) == ["Gemm"]


@pytest.mark.parametrize(
    ("last", "beyond"),
    [((8, 0, 1), (9, 0, 1)), ((1, 127, 1), (1, 128, 1)), ((1, 0, 127), (1, 0, 128))],
    ids=["stride", "padding", "dilation"],
)
def test_what_no_map_can_express_has_its_windows_stored(last, beyond):
    shapes = (2, 32, 130, 130), (8, 32, 2, 2)
    assert steps(plan(*shapes, *last)) == ["HopperConvolution"]
    assert steps(plan(*shapes, *beyond))[-1] == "Gemm"


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (row_major((4, 6, 9)), "is not \\(N, C, H, W\\)"),
        (row_major((2, 8, 6, 9)), "does not fit 8 channels"),
        (Layout.dense((2, 4, 6, 9), np.dtype("float32")), "float32"),
    ],
)
def test_the_inner_step_checks_what_a_client_sends(images, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        UngroupedConv2d(Operand(images, 0), Operand(row_major((5, 4, 3, 3)), 1)).infer()


@pytest.mark.cuda
@pytest.mark.asyncio(loop_scope="session")
@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize("tile", LAYERS)
async def test_large_layers_of_small_integers_are_exact(device, portable, tile):
    images, weight, *options = LAYERS[tile]
    rng = np.random.default_rng(0)
    hosts = [rng.integers(-2, 3, shape).astype("float16") for shape in (images, weight, weight[:1])]
    expected = torch.conv2d(*(torch.from_numpy(x).float() for x in hosts), *options).half()
    async with ba.Service(device, ba.Settings(portable_kernels=portable)) as gpu:
        tensors = [await gpu.upload(host) for host in hosts]
        last = [x.permute(0, 2, 3, 1).clone().permute(0, 3, 1, 2) for x in tensors[:2]]
        for pair in tensors[:2], last:
            oracle.assert_same(await ops.conv2d(*pair, tensors[2], *options).numpy(), expected)

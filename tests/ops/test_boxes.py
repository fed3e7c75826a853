"""What the table cannot show of the ops on boxes."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from baracuda_actor import IndexOutOfRangeError, InvalidRequestError, ops, value_and_grad
from baracuda_protocol import Backward
from baracuda_protocol.vision_regions import RoiAlignBackward, RoiPoolBackward
from tests.ops import boxes as references
from tests.pipelines.support import floats

pytestmark = pytest.mark.asyncio(loop_scope="session")

PIXELS = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
WHERE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="module")
def torchvision():
    return pytest.importorskip("torchvision.ops")


def scattered(count, side):
    """Boxes in a square, over whose edges some reach."""
    rng = np.random.default_rng(0)
    starts = rng.uniform(-4, side, (count, 2))
    return np.hstack([starts, starts + rng.uniform(0, 20, starts.shape)])


@pytest.mark.parametrize(
    ("name", "options"),
    [("roi_pool", ()), ("roi_align", ()), ("roi_align", (-1, True)), ("roi_align", (2, True))],
)
async def test_regions_and_their_reference_match_torchvision(gpu, torchvision, name, options):
    rng, options = np.random.default_rng(1), ((7, 5), 0.5, *options)
    pixels, grad = rng.integers(-8, 8, (2, 8, 13, 15)) / 4, rng.standard_normal((40, 8, 7, 5))
    boxes = np.insert(scattered(40, 30), 0, rng.integers(0, 2, 40), axis=1)
    request = getattr(ops, name).message(
        await gpu.upload(pixels), await gpu.upload(boxes), *options
    )
    ours = gpu.submit(request), gpu.submit(Backward(request, await gpu.upload(grad))).input
    for module, device in ((torchvision, WHERE), (references, "cpu")):
        x, rows, g = (torch.tensor(one, device=device) for one in (pixels, boxes, grad))
        result = getattr(module, name)(x.requires_grad_(), rows, *options)
        for own, theirs in zip(ours, (result, *torch.autograd.grad(result, x, g)), strict=True):
            assert_allclose(await own.numpy(), theirs.detach().cpu().numpy(), rtol=0, atol=1e-12)


async def test_nms_and_its_reference_match_torchvision(gpu, torchvision):
    arrays = scattered(9000, 150), np.random.default_rng(1).standard_normal(9000)
    kept = await ops.nms(*[await gpu.upload(one) for one in arrays], 0.25)
    for module, device in ((torchvision, WHERE), (references, "cpu")):
        expected = module.nms(*(torch.tensor(one, device=device) for one in arrays), 0.25)
        assert_array_equal(await kept.numpy(), expected.cpu().numpy())


async def test_worked_cases(gpu):
    x, box = await gpu.upload(PIXELS), await floats(gpu, [[0, 0, 0, 2, 2]])
    assert_array_equal(await ops.roi_pool(x, box, 2).numpy(), [[[[5, 6], [9, 10]]]])
    assert_array_equal(await ops.roi_align(x, box, 2).numpy(), [[[[2.5, 3.5], [6.5, 7.5]]]])
    assert_array_equal(await ops.roi_align(x, box, 2, aligned=True).numpy(), PIXELS[..., :2, :2])
    # The second overlaps both others by a third, and so the third outlives it.
    boxes = await floats(gpu, [[0, 0, 2, 1], [1, 0, 3, 1], [2, 0, 4, 1]])
    for threshold, expected in ((0.3, [2, 0]), (0.4, [2, 1, 0])):
        kept = await ops.nms(boxes, await floats(gpu, [1, 2, 3]), threshold)
        assert_array_equal(await kept.numpy(), expected)


async def test_a_nan_spoils_only_the_bins_that_read_it(gpu):
    x = await gpu.upload(np.where(PIXELS == 0, np.nan, PIXELS))
    bins = await ops.roi_align(x, await floats(gpu, [[0, 0, 0, 3, 3]]), 3).numpy()
    assert np.flatnonzero(np.isnan(bins)).tolist() == [0]


async def test_the_largest_box_costs_no_more_than_its_image(gpu):
    x, box = await gpu.upload(PIXELS), await floats(gpu, [[0, 0, 0, 2**29, 2**29]])
    assert await ops.roi_pool(x, box, 1).item() == 15
    assert await ops.roi_align(x, box, 1).item() == pytest.approx(150 / 2**58, rel=1e-6, abs=0)


@pytest.mark.parametrize("kind", [RoiAlignBackward, RoiPoolBackward])
async def test_a_backward_checks_what_it_is_given(gpu, kind):
    x, box = await gpu.upload(PIXELS), await floats(gpu, [[1, 0, 0, 2, 2]])
    for grad in (gpu.ones(1, 1, 2, 1), gpu.ones(1, 1, 2, 2, dtype="float64")):
        with pytest.raises(InvalidRequestError, match="grad"):
            gpu.submit(kind(x, box, 2, grad=grad))
    with pytest.raises(IndexOutOfRangeError, match="box 0 names none of the 1 images"):
        await gpu.submit(kind(x, box, 2, grad=gpu.ones(1, 1, 2, 2)))


async def test_a_saved_pipeline_differentiates_a_list_of_boxes(gpu, tmp_path):
    def peaks(given):
        return ops.roi_pool(given[0], [given[1]], 1).sum()

    given = await gpu.upload(PIXELS), await floats(gpu, [[0, 0, 2, 2], [1, 1, 2, 2]])
    step = gpu.pipeline(lambda *given: value_and_grad(peaks)(given)[1])
    await step.save(path := tmp_path / "step.safetensors", given)
    by_pixels, by_boxes = (await gpu.load_pipeline(path))(*given)
    assert_array_equal(await by_pixels.numpy(), 2 * (PIXELS == 10))
    assert not (await by_boxes.numpy()).any()

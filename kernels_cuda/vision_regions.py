"""Plans the ops that pool boxes of images, and their backwards."""

from math import prod

from baracuda_protocol import RoiAlign
from baracuda_protocol.vision_regions import Regions, RoiAlignBackward, RoiPoolBackward
from kernels_cuda.calls import Word
from kernels_cuda.geometry import ceil_div, index_type, is_packable
from kernels_cuda.kernel import template
from kernels_cuda.map import dense_copy, fill
from kernels_cuda.plan import Buffer, Builder, planner

HEADERS = ("vision_regions.cuh",)
THREADS = 256
RESIDENT_BYTES = 16
"""Four blocks of float32 on a multiprocessor, or two of float64, have room not to spill."""
GROUP = 4
"""The channels of a thread."""
MIN_BINS_A_PIXEL = 2
"""With so many, it is worth copying the images so that one load reads a group."""
FLOPS_A_BIN = 500
"""As many as take the time of its scattered reads."""


@planner.register
def _forward(request: Regions, builder: Builder) -> None:
    _each_bin(request, builder, builder.results[0], None)


@planner.register(RoiAlignBackward)
@planner.register(RoiPoolBackward)
def _backward(request: RoiAlignBackward | RoiPoolBackward, builder: Builder) -> None:
    fill(builder, total := builder.results[0], 0)
    _each_bin(request, builder, builder.tensor(request.grad), _grouped(total))


def _grouped(images: Buffer) -> Buffer:
    """As `(N, groups, H, W, GROUP)`. The last group may reach past the channels."""
    layout = images.layout
    groups = layout.narrow(1, 0, ceil_div(layout.shape[1], GROUP), GROUP)
    return images.view(groups.insert(4, GROUP, layout.strides[1]))


def _readable(request: Regions, builder: Builder) -> tuple[Buffer, bool]:
    """The grouped input, and whether each group of a pixel is a pack."""
    images, size = _grouped(builder.tensor(request.input)), request.input.layout.size
    if isinstance(request, RoiAlignBackward) or request.input.shape[1] % GROUP:
        return images, False
    if not is_packable(images.layout, GROUP) and request.pooled().size >= MIN_BINS_A_PIXEL * size:
        images = dense_copy(builder, images)
    return images, is_packable(images.layout, GROUP)


def _method(request: Regions) -> tuple[str, list[Word]]:
    if isinstance(request, RoiAlign):
        return "regions::Align", [max(request.sampling_ratio, 0), request.aligned]
    return "regions::Pool", [0]


def _each_bin(request: Regions, builder: Builder, bins: Buffer, total: Buffer | None) -> None:
    """A launch for each tensor of boxes. With a `total` to add to, `bins` holds gradients."""
    (images, is_packed), (method, options) = _readable(request, builder), _method(request)
    written = total or images
    index = index_type(images.layout, written.layout, bins.layout)
    struct = template("regions::EachBin", method, bins.dtype, index, is_packed, total is not None)
    first, resident = 0, RESIDENT_BYTES // bins.dtype.itemsize
    for image, boxes in enumerate(map(builder.tensor, request.box_fields().values())):
        count, columns = boxes.layout.shape
        sizes = [count, images.layout.shape[1], *request.bins()]
        words: list[Word] = [prod(sizes), *sizes, *request.input.shape]
        words += boxes.view(boxes.layout.narrow(1, columns - 4, 4)).strided()
        words += [first, image if request.is_listed() else -1, float(request.spatial_scale)]
        words += bins.view(bins.layout.narrow(0, first, count)).strided()
        words += [*images.strided(), *written.strided(), builder.status(), *options]
        blocks = ceil_div(prod(sizes), THREADS)
        builder.launch(HEADERS, struct, words, blocks=blocks, threads=THREADS, resident=resident)
        first += count
    builder.flops = FLOPS_A_BIN * bins.layout.size

"""Plans copies of many dimensions and short rows, such as `unfold` and `pixel_shuffle` make.

The elementwise skeleton would divide by every size for each element. The pooling one does that
once for several planes.
"""

from baracuda_protocol import dtypes
from kernels_cuda.geometry import coalesced, is_packable, pack_width
from kernels_cuda.map import MIN_TILED, as_bits, tiling_of
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.pooling import Part, part, pool
from kernels_cuda.source import Source

MIN_RANK = 4


def suits_planes(out: Buffer, source: Buffer) -> bool:
    """`out` is dense, and has the source's shape and dtype."""
    if dtypes.name_of(out.dtype) not in dtypes.ALL or out.layout.size < MIN_TILED:
        return False
    target, _ = coalesced(out.layout, source.layout)
    if target.ndim < MIN_RANK or is_packable(target, pack_width(out.dtype)):
        return False
    return tiling_of(out, Source.plain(source, out.dtype), None) is None


def copy_by_planes(builder: Builder, out: Buffer, source: Buffer) -> None:
    (layout,) = coalesced(source.layout)
    axes = [Part(part("Same"), [stride]) for stride in layout.strides[1:]]
    pool(builder, layout, layout.shape[1:], axes, copying(source, out))


def copying(source: Buffer, out: Buffer) -> Part:
    return Part(part("Copied", as_bits(out).dtype), [source.pointer, out.pointer])

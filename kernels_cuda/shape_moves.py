"""Plans the ops that copy one tensor's elements to other places."""

from collections.abc import Sequence
from typing import NamedTuple

from baracuda_protocol import DiagEmbed, Flip, Pad, Repeat, Roll
from baracuda_protocol.layout import MAX_RANK, Layout, Shape, coalesce
from baracuda_protocol.shape_moves import Triangle
from kernels_cuda.assemble import assemble, in_packs, lengthened, lies_across, rank_for, view_words
from kernels_cuda.geometry import coalesced
from kernels_cuda.kernel import template
from kernels_cuda.map import copy_into, dense_copy, fill, map_into
from kernels_cuda.plan import Buffer, Builder, Constant, planner


@planner.register
def _walk(request: Flip | Repeat, builder: Builder) -> None:
    (out,), (layout,) = builder.results, coalesced(request.walk())
    source = builder.tensor(request.input).view(layout)
    if layout.ndim > MAX_RANK or lies_across(layout):
        copy_into(builder, out.view(Layout.dense(layout.shape, out.dtype)), source)
    else:
        _copy_view(builder, *in_packs([source]))


def _copy_view(builder: Builder, source: Buffer) -> None:
    layout = source.layout
    rule = template("ViewRule", rank_for(layout.ndim))
    assemble(builder, layout.shape, rule, view_words(source, layout.strides), [layout])


def _along_rows(builder: Builder, source: Buffer) -> Buffer:
    return dense_copy(builder, source) if lies_across(source.layout) else source


@planner.register
def _triangle(request: Triangle, builder: Builder) -> None:
    source = _along_rows(builder, builder.tensor(request.input))
    _band(builder, source, source.layout.strides, (-2, -1), *request.band())


@planner.register
def _diag_embed(request: DiagEmbed, builder: Builder) -> None:
    source, axes, offset = builder.tensor(request.input), request.axes(), request.offset
    if not source.layout.size:
        fill(builder, builder.results[0], 0)
        return
    *strides, step = source.layout.strides
    counted = axes[offset < 0]  # The diagonal starts at index 0 of this one.
    for axis in sorted(axes):
        strides.insert(axis, step if axis == counted else 0)
    _band(builder, source, tuple(strides), axes, offset, offset)


def _band(
    builder: Builder, source: Buffer, strides: Shape, axes: Shape, least: int, greatest: int
) -> None:
    """Zeros, but where the index along the second axis less that along the first is in bounds."""
    out = builder.results[0].layout
    signs = [0] * out.ndim
    signs[axes[0]], signs[axes[1]] = -1, 1
    shape, (strides, weights) = coalesce(out.shape, [strides, tuple(signs)])
    if weights[-1] < 0:
        weights, least, greatest = tuple(-weight for weight in weights), -greatest, -least
    words = [*view_words(source, strides), *lengthened(weights, 0), least, greatest]
    assemble(builder, shape, template("BandRule", rank_for(len(shape))), words, [source.layout])


@planner.register
def _roll(request: Roll, builder: Builder) -> None:
    source = _along_rows(builder, builder.tensor(request.input))
    if not request.dims:
        source = source if coalesced(source.layout)[0].ndim == 1 else dense_copy(builder, source)
        source = source.view(*coalesced(source.layout))
    _surround(builder, source, [(move, -move) for move in request.moves()], "circular")


@planner.register
def _pad(request: Pad, builder: Builder) -> None:
    (out,), source = builder.results, builder.tensor(request.input).view(request.kept())
    blank = builder.scalar("value", out.dtype) if request.mode == "constant" else None
    if blank is not None and not source.layout.size:
        map_into(builder, out, "Identity", [blank])
    else:
        _surround(builder, _along_rows(builder, source), request.margins(), request.mode, blank)


class _Side(NamedTuple):
    """One dimension of a source, and what is added to it."""

    size: int
    stride: int
    before: int
    after: int

    @property
    def is_bare(self) -> bool:
        return not (self.before or self.after)


def _surround(
    builder: Builder,
    source: Buffer,
    margins: Sequence[tuple[int, int]],
    mode: str,
    blank: Constant | None = None,
) -> None:
    sides = _sides(source.layout, margins, in_blocks=mode in ("constant", "circular"))
    sizes, strides, before, _ = zip(*sides, strict=True)
    words = [*view_words(source, strides), *lengthened(sizes, 1), *lengthened(before, 0)]
    rule = template("PadRule", f"PadMode::{mode}", rank_for(len(sides)))
    furthest = max(side.size + max(side.before, side.after, 0) for side in sides)
    reached = [source.layout, Layout.dense((furthest,), source.dtype)]
    assemble(builder, [x.before + x.size + x.after for x in sides], rule, words, reached, blank)


def _sides(layout: Layout, margins: Sequence[tuple[int, int]], in_blocks: bool) -> list[_Side]:
    """As few as can be. `in_blocks` says that a padded one may take in a bare one after it."""
    sides: list[_Side] = []
    for size, stride, margin in zip(layout.shape, layout.strides, margins, strict=True):
        side = _Side(size, stride, *margin)
        if side.is_bare and size == 1:
            continue
        adjoins = sides and side.is_bare and sides[-1].stride == size * stride
        if adjoins and (in_blocks or sides[-1].is_bare):
            outer = sides.pop()
            side = _Side(outer.size * size, stride, outer.before * size, outer.after * size)
        sides.append(side)
    return sides or [_Side(1, 1, 0, 0)]

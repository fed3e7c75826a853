"""The steps that make Householder reflectors, and that apply them."""

from typing import NamedTuple

from kernels_cuda.calls import Geqrf, Orgqr, Ormqr
from kernels_cuda.map import dense_copy
from kernels_cuda.plan import Buffer, Builder
from kernels_cuda.solver import small
from kernels_cuda.solver.matrices import ABSENT, Matrices, copy, fill_identity, screened


class Reflectors(NamedTuple):
    """R, with the vectors beneath it, and their factors."""

    packed: Matrices
    taus: Buffer

    def triangle(self) -> Matrices:
        """The square whose upper triangle is R, for a tall matrix."""
        return self.packed.corner(self.packed.sizes[1], self.packed.sizes[1])


def householder(
    builder: Builder, source: Matrices, infos: Buffer, target: Reflectors | None = None
) -> Reflectors:
    """The result is in scratch space, unless there is a target."""
    batch, sizes, dtype = source.batch, source.sizes, source.dtype
    builder.flops += 2 * source.layout.size * min(sizes)
    taus = target.taus if target else builder.scratch((*batch, min(sizes)), dtype)
    if small.suits_columns(source, sizes):
        packed = target.packed if target else Matrices.new(builder, batch, sizes, dtype)
        words = [*source.words(builder), *packed.words(builder), *sizes]
        words += [taus.pointer, infos.pointer]
        small.launch_each(builder, "householder", "Householder", source, words, sizes)
        return Reflectors(packed, taus)
    work = screened(builder, source, infos)
    if work.layout.size:
        builder.add(Geqrf(work.stack(builder), taus.pointer))
    if target is not None:
        copy(builder, target.packed, work)
    return target or Reflectors(work, taus)


def reflect(
    builder: Builder,
    target: Matrices,
    reflectors: Reflectors,
    source: Matrices | None,
    *,
    is_adjoint: bool = False,
) -> None:
    """Q, or its adjoint, times the source. With none, the first columns of Q itself."""
    if not target.layout.size:
        return
    rows, count = target.sizes[0], reflectors.taus.layout.shape[-1]
    builder.flops += 4 * target.layout.size * count
    packed = reflectors.packed.corner(rows, count).over(target.batch)
    taus = reflectors.taus.view(reflectors.taus.layout.broadcast_to((*target.batch, count)))
    if small.suits_columns(packed, packed.sizes, small.panel_of(target)):
        words = [*packed.words(builder), *Matrices.columns_of(taus).words(builder)]
        words += ABSENT if source is None else source.over(target.batch).words(builder)
        words += [*target.words(builder), *target.sizes, count, int(is_adjoint)]
        small.launch_panels(builder, "householder", "Reflect", target, words, packed.sizes)
        return
    work, factors = Matrices.new(builder, target.batch, target.sizes, target.dtype), taus.pointer
    if not taus.layout.is_contiguous:
        factors = dense_copy(builder, taus).pointer
    if source is not None:
        copy(builder, work, source)
        if count:
            vectors = packed.copied(builder).stack(builder)
            builder.add(Ormqr(vectors, factors, work.stack(builder), is_adjoint))
    elif count:
        copy(builder, work.corner(rows, count), packed)
        builder.add(Orgqr(work.stack(builder), factors, count))
    else:
        fill_identity(builder, work)
    copy(builder, target, work)

"""Factorisations on cuSOLVER, and on cuBLAS for batches of LU."""

from collections.abc import Iterator

from nvmath.bindings import cusolverDn

from baracuda_actor.cuda.libraries import data_type
from baracuda_actor.cuda.linker import Linker, emit
from baracuda_protocol import dtypes
from kernels_cuda.calls import Gesv, Potrf, Stack, Syev, Word

MAX_BATCH = 32_768
MAX_EIGH_ELEMENTS = 2**22
"""The batched eigensolver's workspace is many times its input, so it is fed in pieces."""

_LOWER, _UPPER = 0, 1
_NO_TRANSPOSE = 0
_WITH_VECTORS = 1
_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}


def _pieces(stack: Stack, limit: int = MAX_BATCH) -> Iterator[tuple[int, int]]:
    return ((first, min(limit, stack.batch - first)) for first in range(0, stack.batch, limit))


def _workspaces(linker: Linker, sizes: tuple[int, int]) -> tuple[Word, ...]:
    device, host = sizes
    return linker.workspace(device), device, linker.assembler.block([], host // 8 + 1), host


@emit.register
def _potrf(call: Potrf, linker: Linker) -> None:
    stack, (handle, params) = call.matrices, linker.handles.cusolver
    n, kind = stack.rows, data_type(stack.dtype)
    if stack.table is not None:
        name = f"cusolverDn{_LETTERS[dtypes.name_of(stack.dtype)]}potrfBatched"
        for first, count in _pieces(stack):
            table, info = stack.table.moved(8 * first), call.info.moved(4 * first)
            linker.call(name, handle, _LOWER, n, table, n, info, count)
        return
    head = (handle, params, _LOWER, n, kind)
    spaces = _workspaces(linker, cusolverDn.xpotrf_buffer_size(*head, 0, n, kind))
    for i in range(stack.batch):
        linker.call(
            "cusolverDnXpotrf", *head, stack.at(i), n, kind, *spaces, call.info.moved(4 * i)
        )


@emit.register
def _gesv(call: Gesv, linker: Linker) -> None:
    if call.matrices.table is None:
        _solve_each(call, linker)
    else:
        _solve_batched(call, linker)


def _solve_each(call: Gesv, linker: Linker) -> None:
    stack, sides, head = call.matrices, call.sides, linker.handles.cusolver
    n, kind = stack.rows, data_type(stack.dtype)
    spaces = _workspaces(linker, cusolverDn.xgetrf_buffer_size(*head, n, n, kind, 0, n, kind))
    for i in range(stack.batch):
        factors = (kind, stack.at(i), n, call.pivots.moved(8 * n * i))
        linker.call(
            "cusolverDnXgetrf", *head, n, n, *factors, kind, *spaces, call.info.moved(4 * i)
        )
        if sides.columns:  # Its own info can only be about the arguments, so it goes to scrap.
            solutions = (kind, sides.at(i), n, linker.workspace(4))
            sizes = (_NO_TRANSPOSE, n, sides.columns)
            linker.call("cusolverDnXgetrs", *head, *sizes, *factors, *solutions)


def _solve_batched(call: Gesv, linker: Linker) -> None:
    stack, sides, handle = call.matrices, call.sides, linker.handles.cublas
    assert stack.table is not None and sides.table is not None
    n, prefix = stack.rows, f"cublas{_LETTERS[dtypes.name_of(stack.dtype)]}"
    for first, count in _pieces(stack):
        factors = (stack.table.moved(8 * first), n, call.pivots.moved(4 * n * first))
        linker.call(f"{prefix}getrfBatched", handle, n, *factors, call.info.moved(4 * first), count)
        if sides.columns:
            solutions = (sides.table.moved(8 * first), n, linker.block(0))
            sizes = (_NO_TRANSPOSE, n, sides.columns)
            linker.call(f"{prefix}getrsBatched", handle, *sizes, *factors, *solutions, count)


@emit.register
def _syev(call: Syev, linker: Linker) -> None:
    stack, real = call.matrices, dtypes.real_of(call.matrices.dtype)
    n, kind, value_kind = stack.rows, data_type(stack.dtype), data_type(real)
    head = (*linker.handles.cusolver, _WITH_VECTORS, _UPPER if call.upper else _LOWER, n, kind)
    query = (*head, 0, n, value_kind, 0, kind)
    for first, count in _pieces(stack, min(max(MAX_EIGH_ELEMENTS // n**2, 1), MAX_BATCH)):
        values, info = call.values.moved(first * n * real.itemsize), call.info.moved(4 * first)
        problem = (*head, stack.at(first), n, value_kind, values, kind)
        if count == 1:
            spaces = _workspaces(linker, cusolverDn.xsyevd_buffer_size(*query))
            linker.call("cusolverDnXsyevd", *problem, *spaces, info)
        else:
            spaces = _workspaces(linker, cusolverDn.xsyev_batched_buffer_size(*query, count))
            linker.call("cusolverDnXsyevBatched", *problem, *spaces, info, count)

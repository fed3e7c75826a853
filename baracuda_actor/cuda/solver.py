"""Factorisations on cuSOLVER, and on cuBLAS for triangular solves and batches of LU."""

from collections.abc import Iterator

import numpy as np
from nvmath.bindings import cusolverDn

from baracuda_actor.cuda.libraries import data_type
from baracuda_actor.cuda.linker import Linker, emit
from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from kernels_cuda import calls
from kernels_cuda.calls import Pointer, Stack, Word

MAX_BATCH = 32_768
MAX_EIGH_ELEMENTS = 2**22
"""The batched eigensolver's workspace is many times its input, so it is fed in pieces."""

_LOWER = _LEFT = _NO_VECTORS = 0
_WITH_VECTORS = 1
_OPERATIONS = {"N": 0, "T": 1, "C": 2}
_LETTERS = {"float32": "S", "float64": "D", "complex64": "C", "complex128": "Z"}


def _pieces(stack: Stack, limit: int = MAX_BATCH) -> Iterator[tuple[int, int]]:
    return ((first, min(limit, stack.batch - first)) for first in range(0, stack.batch, limit))


def _table(stack: Stack, first: int) -> Pointer:
    assert stack.table is not None
    return stack.table.moved(8 * first)


def _letter(stack: Stack) -> str:
    return _LETTERS[dtypes.name_of(stack.dtype)]


def _operation(stack: Stack, letter: str) -> int:
    """Some routines refuse to conjugate real numbers."""
    return _OPERATIONS[letter if dtypes.is_complex(stack.dtype) else letter.replace("C", "T")]


def _workspaces(linker: Linker, sizes: tuple[int, int]) -> tuple[Word, ...]:
    device, host = sizes
    return linker.workspace(device), device, linker.assembler.block([], host // 8 + 1), host


def _scrap(linker: Linker, workspace: int) -> Pointer:
    """For an info that can only be about the arguments. It lies beyond the call's workspace."""
    start, skipped = linker.workspace(workspace + 8), workspace + -workspace % 4
    assert isinstance(start, Pointer)
    return start.moved(skipped)


@emit.register
def _potrf(call: calls.Potrf, linker: Linker) -> None:
    stack, (handle, params) = call.matrices, linker.handles.cusolver
    n, kind = stack.rows, data_type(stack.dtype)
    if stack.table is not None:
        for first, count in _pieces(stack):
            arguments = (_LOWER, n, _table(stack, first), n, call.info.moved(4 * first), count)
            linker.call(f"cusolverDn{_letter(stack)}potrfBatched", handle, *arguments)
        return
    head = (handle, params, _LOWER, n, kind)
    spaces = _workspaces(linker, cusolverDn.xpotrf_buffer_size(*head, 0, n, kind))
    for i in range(stack.batch):
        linker.call(
            "cusolverDnXpotrf", *head, stack.at(i), n, kind, *spaces, call.info.moved(4 * i)
        )


@emit.register
def _getrf(call: calls.Getrf, linker: Linker) -> None:
    stack = call.matrices
    m, n, kind = stack.rows, stack.columns, data_type(stack.dtype)
    if stack.table is not None:
        name, handle = f"cublas{_letter(stack)}getrfBatched", linker.handles.cublas
        for first, count in _pieces(stack):
            results = (call.pivots.moved(4 * n * first), call.info.moved(4 * first))
            linker.call(name, handle, n, _table(stack, first), n, *results, count)
        return
    head = (*linker.handles.cusolver, m, n, kind)
    spaces = _workspaces(linker, cusolverDn.xgetrf_buffer_size(*head, 0, m, kind))
    for i in range(stack.batch):
        factors = (stack.at(i), m, call.pivots.moved(8 * min(m, n) * i))
        linker.call("cusolverDnXgetrf", *head, *factors, kind, *spaces, call.info.moved(4 * i))


@emit.register
def _trsm(call: calls.Trsm, linker: Linker) -> None:
    stack, sides, prefix = call.triangles, call.sides, f"cublas{_letter(call.triangles)}trsm"
    linker.assembler.keep(one := np.ones(1, stack.dtype))
    modes = (not call.left, call.upper, _operation(stack, call.operation), call.unit)
    head = (linker.handles.cublas, *modes, sides.rows, sides.columns, one.ctypes.data)
    if stack.table is not None:
        for first, count in _pieces(stack):
            operands = (_table(stack, first), stack.rows, _table(sides, first), sides.rows)
            linker.call(f"{prefix}Batched", *head, *operands, count)
        return
    for i in range(stack.batch):
        linker.call(f"{prefix}_v2", *head, stack.at(i), stack.rows, sides.at(i), sides.rows)


@emit.register
def _geqrf(call: calls.Geqrf, linker: Linker) -> None:
    stack = call.matrices
    m, n, kind = stack.rows, stack.columns, data_type(stack.dtype)
    head = (*linker.handles.cusolver, m, n, kind)
    sizes = cusolverDn.xgeqrf_buffer_size(*head, 0, m, kind, 0, kind)
    tail = (kind, *_workspaces(linker, sizes), _scrap(linker, sizes[0]))
    for i in range(stack.batch):
        taus = call.taus.moved(i * min(m, n) * stack.dtype.itemsize)
        linker.call("cusolverDnXgeqrf", *head, stack.at(i), m, kind, taus, *tail)


def _orthogonal(linker: Linker, stack: Stack, verb: str, *query: int) -> tuple[str, list[Word]]:
    """The name of a routine that makes or applies Q, and its last arguments."""
    name = f"{_letter(stack)}{'un' if dtypes.is_complex(stack.dtype) else 'or'}{verb}"
    length = getattr(cusolverDn, f"{name.lower()}_buffer_size")(*query)
    if length < 0:
        raise InvalidRequestError(
            f"cuSOLVER's {name} counts in 32 bits; {stack.rows:,} rows overflow"
        )
    size = length * stack.dtype.itemsize
    return f"cusolverDn{name}", [linker.workspace(size), length, _scrap(linker, size)]


@emit.register
def _orgqr(call: calls.Orgqr, linker: Linker) -> None:
    stack, m = call.matrices, call.matrices.rows
    head = (linker.handles.cusolver[0], m, stack.columns, call.reflectors)
    name, tail = _orthogonal(linker, stack, "gqr", *head, 0, m, 0)
    for i in range(stack.batch):
        taus = call.taus.moved(i * call.reflectors * stack.dtype.itemsize)
        linker.call(name, *head, stack.at(i), m, taus, *tail)


@emit.register
def _ormqr(call: calls.Ormqr, linker: Linker) -> None:
    stack, m, k = call.matrices, call.matrices.rows, call.reflectors.columns
    operation = _operation(stack, "C" if call.adjoint else "N")
    head = (linker.handles.cusolver[0], _LEFT, operation, m, stack.columns, k)
    name, tail = _orthogonal(linker, stack, "mqr", *head, 0, m, 0, 0, m)
    for i in range(stack.batch):
        taus = call.taus.moved(i * k * stack.dtype.itemsize)
        linker.call(name, *head, call.reflectors.at(i), m, taus, stack.at(i), m, *tail)


@emit.register
def _syev(call: calls.Syev, linker: Linker) -> None:
    stack, real = call.matrices, dtypes.real_of(call.matrices.dtype)
    n, kind, value_kind = stack.rows, data_type(stack.dtype), data_type(real)
    head = (*linker.handles.cusolver, int(call.with_vectors), _LOWER, n, kind)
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


@emit.register
def _geev(call: calls.Geev, linker: Linker) -> None:
    stack, wide = call.matrices, dtypes.complex_of(call.matrices.dtype)
    n, kind = stack.rows, data_type(stack.dtype)

    def problem(matrix: Word, values: Word, vectors: Word) -> tuple[Word, ...]:
        head = (*linker.handles.cusolver, _NO_VECTORS, _WITH_VECTORS, n, kind, matrix, n)
        return (*head, data_type(wide), values, kind, 0, n, kind, vectors, n, kind)

    spaces = _workspaces(linker, cusolverDn.xgeev_buffer_size(*problem(0, 0, 0)))
    for i in range(stack.batch):
        own = problem(stack.at(i), call.values.moved(i * n * wide.itemsize), call.vectors.at(i))
        linker.call("cusolverDnXgeev", *own, *spaces, call.info.moved(4 * i))


@emit.register
def _gesvd(call: calls.Gesvd, linker: Linker) -> None:
    stack, real = call.matrices, dtypes.real_of(call.matrices.dtype)
    m, n, kind = stack.rows, stack.columns, data_type(stack.dtype)
    jobs = (b"AA" if call.vectors[0].columns == m else b"SA") if call.vectors else b"NN"

    def problem(matrix: Word, values: Word, u: Word = 0, vh: Word = 0) -> tuple[Word, ...]:
        head = (*linker.handles.cusolver, *jobs, m, n, kind, matrix, m, data_type(real), values)
        return (*head, kind, u, m, kind, vh, n, kind)

    spaces = _workspaces(linker, cusolverDn.xgesvd_buffer_size(*problem(0, 0)))
    for i in range(stack.batch):
        values = call.values.moved(i * n * real.itemsize)
        own = problem(stack.at(i), values, *(one.at(i) for one in call.vectors))
        linker.call("cusolverDnXgesvd", *own, *spaces, call.info.moved(4 * i))

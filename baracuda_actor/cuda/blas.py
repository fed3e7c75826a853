"""Matrix products on cuBLASLt. The algorithm is chosen once, when the plan is linked."""

import ctypes
from functools import partial
from typing import Any

import numpy as np
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from baracuda_actor.cuda import tuning
from baracuda_actor.cuda.libraries import ERRORS, data_type
from baracuda_actor.cuda.linker import Linker, emit
from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from kernels_cuda.calls import Gemm, Matrix, Pointer, Word

MAX_WORKSPACE = 32 * 2**20

_ACTIVATIONS = {"Identity": 0, "Relu": lt.Epilogue.RELU, "GeluTanh": lt.Epilogue.GELU}
_ALIGNED_ADDRESS = 256
"""Stands in for a bias or a scale while the algorithm is chosen, which depends on alignment."""


@emit.register
def _gemm(call: Gemm, linker: Linker) -> None:
    handle, operation = linker.handles.cublas_lt, _operation(call, linker)
    a, b, d = layouts = [_layout(call, matrix, linker) for matrix in (call.a, call.b, call.d)]
    choices = _candidates(call, handle, operation, layouts, linker.kernels.gemm_candidates)
    choice = choices[_quickest(call, linker, operation, layouts, choices) :]
    linker.assembler.keep(choices)
    size, (alpha, beta) = int(choice["workspace_size"][0]), _factors(call, linker)
    for attribute, pointer in _vectors(call).items():
        linker.call(
            "cublasLtMatmulDescSetAttribute", operation, attribute, linker.block(pointer), 8
        )
    linker.call(
        "cublasLtMatmul",
        *(handle, operation, alpha, call.a.pointer, a, call.b.pointer, b),
        *(beta, call.c or call.d.pointer, d, call.d.pointer, d),
        *(choice.ctypes.data, linker.workspace(size), size, linker.handles.stream),
    )


def _scale_dtype(call: Gemm) -> dtypes.DType:
    return dtypes.widened(call.d.dtype)


def _factors(call: Gemm, linker: Linker) -> tuple[Word, Word]:
    """The addresses of alpha and beta."""
    if isinstance(call.factors, Pointer):
        return call.factors, call.factors.moved(16)
    if call.factors is not None:
        return linker.block(*call.factors[:2]), linker.block(*call.factors[2:])
    linker.assembler.keep(one := np.ones(1, _scale_dtype(call)))
    return one.ctypes.data, linker.block(0, 0)


def _vectors(call: Gemm) -> dict[int, Pointer]:
    """The pointers that go into the operation's description, by their attributes."""
    names = lt.MatmulDescAttribute
    found = {} if call.bias is None else {names.BIAS_POINTER: call.bias}
    if call.scales is not None:
        found |= {names.A_SCALE_POINTER: call.scales.a, names.B_SCALE_POINTER: call.scales.b}
    return found


def _set(setter: Any, target: int, attribute: int, value: Any) -> None:
    setter(target, attribute, ctypes.addressof(value), ctypes.sizeof(value))


def _compute_type(call: Gemm) -> int:
    types, name = cublas.ComputeType, dtypes.name_of(dtypes.real_of(call.a.dtype))
    single = types.COMPUTE_32F_FAST_TF32 if call.tf32 else types.COMPUTE_32F
    special = {"float64": types.COMPUTE_64F, "int8": types.COMPUTE_32I, "float32": single}
    return int(special.get(name, types.COMPUTE_32F))


def _operation(call: Gemm, linker: Linker) -> int:
    operation = lt.matmul_desc_create(_compute_type(call), data_type(_scale_dtype(call)))
    linker.own(operation, lt.matmul_desc_destroy)
    epilogue = _ACTIVATIONS[call.activation] | (0 if call.bias is None else lt.Epilogue.BIAS)
    names = lt.MatmulDescAttribute
    attributes: dict[int, Any] = {
        names.TRANSA: ctypes.c_int32(call.a.transposed),
        names.TRANSB: ctypes.c_int32(call.b.transposed),
        names.EPILOGUE: ctypes.c_uint32(epilogue or lt.Epilogue.DEFAULT),
        **dict.fromkeys(_vectors(call), ctypes.c_uint64(_ALIGNED_ADDRESS)),
    }
    if isinstance(call.factors, Pointer):
        attributes[names.POINTER_MODE] = ctypes.c_int32(lt.PointerMode.DEVICE)
    if call.scales is not None and call.scales.are_vectors:
        mode = ctypes.c_int32(lt.MatmulMatrixScale.OUTER_VEC_32F)
        attributes |= {names.A_SCALE_MODE: mode, names.B_SCALE_MODE: mode}
    for attribute, value in attributes.items():
        _set(lt.matmul_desc_set_attribute, operation, attribute, value)
    return int(operation)


def _layout(call: Gemm, matrix: Matrix, linker: Linker) -> int:
    sizes = (matrix.rows, matrix.columns, matrix.leading)
    layout = lt.matrix_layout_create(data_type(matrix.dtype), *sizes)
    setter, names = lt.matrix_layout_set_attribute, lt.MatrixLayoutAttribute
    _set(setter, layout, names.BATCH_COUNT, ctypes.c_int32(call.batch))
    _set(setter, layout, names.STRIDED_BATCH_OFFSET, ctypes.c_int64(matrix.batch_stride))
    return linker.own(layout, lt.matrix_layout_destroy)


def _candidates(call: Gemm, handle: int, operation: int, layouts: list[int], count: int) -> Any:
    """In the order that the library expects of their speeds."""
    names = lt.MatmulPreferenceAttribute
    attributes: dict[int, Any] = {
        names.MAX_WORKSPACE_BYTES: ctypes.c_uint64(MAX_WORKSPACE),
        # Other schemes add up the parts of a split product in half precision.
        names.REDUCTION_SCHEME_MASK: ctypes.c_uint32(lt.ReductionScheme.COMPUTE_TYPE),
        names.MIN_ALIGNMENT_A_BYTES: ctypes.c_uint32(call.a.alignment),
        names.MIN_ALIGNMENT_B_BYTES: ctypes.c_uint32(call.b.alignment),
        names.MIN_ALIGNMENT_C_BYTES: ctypes.c_uint32(call.d.alignment),
        names.MIN_ALIGNMENT_D_BYTES: ctypes.c_uint32(call.d.alignment),
    }
    choices, found = np.zeros(count, lt.matmul_heuristic_result_dtype), ctypes.c_int()
    preference = lt.matmul_preference_create()
    try:
        for attribute, value in attributes.items():
            _set(lt.matmul_preference_set_attribute, preference, attribute, value)
        results = (count, choices.ctypes.data, ctypes.addressof(found))
        lt.matmul_algo_get_heuristic(handle, operation, *layouts, layouts[-1], preference, *results)
    finally:
        lt.matmul_preference_destroy(preference)
    if not found.value:
        raise InvalidRequestError(f"cuBLASLt has no algorithm for {call}")
    return choices[: found.value]


def _quickest(call: Gemm, linker: Linker, operation: int, layouts: list[int], choices: Any) -> int:
    """The index of a choice. They are timed on memory of their own, as the operands have none."""
    # Only the first choice is known to keep NaN through `Relu`.
    if len(choices) == 1 or call.activation == "Relu":
        return 0
    handles, (a, b, d) = linker.handles, layouts
    factors = np.array([1, 0], _scale_dtype(call))
    sizes = [_size(call, one) for one in (call.a, call.b, call.d)]
    sizes += [MAX_WORKSPACE, 16 * max(call.d.rows, call.d.columns)]

    def run(choice: int, left: int, right: int, out: int, workspace: int, vector: int) -> bool:
        alpha = vector if isinstance(call.factors, Pointer) else factors.ctypes.data
        for attribute in _vectors(call):
            _set(lt.matmul_desc_set_attribute, operation, attribute, ctypes.c_uint64(vector))
        try:
            lt.matmul(
                *(handles.cublas_lt, operation, alpha, left, a, right, b),
                *(alpha + factors.itemsize, out, d, out, d),
                *(choices[choice:].ctypes.data, workspace, MAX_WORKSPACE, handles.stream),
            )
        except ERRORS:
            return False
        return True

    trials = [partial(run, choice) for choice in range(len(choices))]
    return tuning.quickest(handles.stream, sizes, trials)


def _size(call: Gemm, matrix: Matrix) -> int:
    elements = (call.batch - 1) * matrix.batch_stride + matrix.leading * matrix.columns
    return elements * matrix.dtype.itemsize

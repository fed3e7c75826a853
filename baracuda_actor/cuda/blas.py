"""Matrix products on cuBLASLt. The algorithm is chosen once, when the plan is linked."""

import ctypes
from typing import Any

import numpy as np
from nvmath.bindings import cublas
from nvmath.bindings import cublasLt as lt

from baracuda_actor.cuda.libraries import data_type
from baracuda_actor.cuda.linker import Linker, emit
from baracuda_protocol import dtypes
from baracuda_protocol.errors import InvalidRequestError
from kernels_cuda.calls import Gemm, Matrix

MAX_WORKSPACE = 32 * 2**20

_ACTIVATIONS = {"Identity": 0, "Relu": lt.Epilogue.RELU, "GeluTanh": lt.Epilogue.GELU}
_ALIGNED_ADDRESS = 16
"""Stands in for the bias while the algorithm is chosen, which depends on its alignment."""


@emit.register
def _gemm(call: Gemm, linker: Linker) -> None:
    handle, operation = linker.handles.cublas_lt, _operation(call, linker)
    a, b, d = (_layout(call, matrix, linker) for matrix in (call.a, call.b, call.d))
    choice = _choose(call, handle, operation, (a, b, d, d))
    factors = np.array([1, 0], dtypes.widened(call.dtype))
    linker.assembler.keep((choice, factors))
    one, zero = factors.ctypes.data, factors[1:].ctypes.data
    size = int(choice["workspace_size"][0])
    if call.bias is not None:
        attribute = lt.MatmulDescAttribute.BIAS_POINTER
        linker.call(
            "cublasLtMatmulDescSetAttribute", operation, attribute, linker.block(call.bias), 8
        )
    linker.call(
        "cublasLtMatmul",
        *(handle, operation, one, call.a.pointer, a, call.b.pointer, b),
        *(zero, call.d.pointer, d, call.d.pointer, d),
        *(choice.ctypes.data, linker.workspace(size), size, linker.handles.stream),
    )


def _set(setter: Any, target: int, attribute: int, value: Any) -> None:
    setter(target, attribute, ctypes.addressof(value), ctypes.sizeof(value))


def _operation(call: Gemm, linker: Linker) -> int:
    types = cublas.ComputeType
    if dtypes.name_of(dtypes.real_of(call.dtype)) == "float64":
        compute = types.COMPUTE_64F
    else:
        fast = call.tf32 and dtypes.name_of(call.dtype) not in dtypes.HALVES
        compute = types.COMPUTE_32F_FAST_TF32 if fast else types.COMPUTE_32F
    scale = data_type(dtypes.widened(call.dtype))
    operation = linker.own(lt.matmul_desc_create(compute, scale), lt.matmul_desc_destroy)
    epilogue = _ACTIVATIONS[call.activation] | (0 if call.bias is None else lt.Epilogue.BIAS)
    names = lt.MatmulDescAttribute
    attributes: dict[int, Any] = {
        names.TRANSA: ctypes.c_int32(call.a.transposed),
        names.TRANSB: ctypes.c_int32(call.b.transposed),
        names.EPILOGUE: ctypes.c_uint32(epilogue or lt.Epilogue.DEFAULT),
        names.BIAS_POINTER: ctypes.c_uint64(0 if call.bias is None else _ALIGNED_ADDRESS),
    }
    for attribute, value in attributes.items():
        _set(lt.matmul_desc_set_attribute, operation, attribute, value)
    return operation


def _layout(call: Gemm, matrix: Matrix, linker: Linker) -> int:
    sizes = (matrix.rows, matrix.columns, matrix.leading)
    layout = lt.matrix_layout_create(data_type(call.dtype), *sizes)
    setter, names = lt.matrix_layout_set_attribute, lt.MatrixLayoutAttribute
    _set(setter, layout, names.BATCH_COUNT, ctypes.c_int32(call.batch))
    _set(setter, layout, names.STRIDED_BATCH_OFFSET, ctypes.c_int64(matrix.batch_stride))
    return linker.own(layout, lt.matrix_layout_destroy)


def _choose(call: Gemm, handle: int, operation: int, layouts: tuple[int, ...]) -> Any:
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
    choice, found = np.zeros(1, lt.matmul_heuristic_result_dtype), ctypes.c_int()
    preference = lt.matmul_preference_create()
    try:
        for attribute, value in attributes.items():
            _set(lt.matmul_preference_set_attribute, preference, attribute, value)
        results = (1, choice.ctypes.data, ctypes.addressof(found))
        lt.matmul_algo_get_heuristic(handle, operation, *layouts, preference, *results)
    finally:
        lt.matmul_preference_destroy(preference)
    if not found.value:
        raise InvalidRequestError(f"cuBLASLt has no algorithm for {call}")
    return choice

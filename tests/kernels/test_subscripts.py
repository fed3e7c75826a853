"""The kernels behind a subscript that holds a tensor compile. No op sample reaches them."""

from baracuda_protocol import Layout, Operand
from baracuda_protocol.dtypes import named
from baracuda_protocol.index import AssignAt, Select
from kernels_cuda.compiler import Compiler
from kernels_cuda.kernel import source_of
from kernels_cuda.planning import plan


def tensor(slot, dtype, *shape):
    return Operand(Layout.dense(shape, named(dtype)), slot)


def test_they_compile_and_check_their_index():
    cache, index = tensor(0, "bfloat16", 2, 9, 64), tensor(1, "int64")
    values = [0.5, tensor(2, "bfloat16", 2, 64), tensor(2, "float32", 64)]
    requests = [Select(cache, 1, index), *(AssignAt(cache, 1, index, value) for value in values)]
    requests.append(AssignAt(tensor(0, "int4", 9), 0, index, 1))
    rows, pairs = tensor(1, "int32", 5), tensor(1, "int64", 2, 5)
    requests += [AssignAt(cache, 1, rows, values[2]), AssignAt(tensor(0, "int4", 9), 0, rows, 1)]
    requests += [Select(cache, 0, pairs, stacked=True), AssignAt(cache, 1, pairs, 0, stacked=True)]
    plans = [plan(request, request.infer()) for request in requests]
    assert all(one.checked for one in plans)
    assert Compiler("sm_90").compile(source_of(k for one in plans for k in one.kernels()))

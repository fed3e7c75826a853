"""Result dtypes for every pair of operands. These come from the messages, so nothing is run."""

import itertools

import numpy as np
import pytest
import torch

import baracuda_protocol as messages
from baracuda_actor import InvalidRequestError
from baracuda_protocol import in_place
from baracuda_protocol.dtypes import named
from baracuda_protocol.elementwise import promoted
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from tests.ops.inputs import ALL, BOOL, FLOAT8, NUMBERS, Input
from tests.ops.oracle import name_of
from tests.ops.table import OPS

SCALARS = (True, 2, 2.5, 2j, np.int8(2), np.int64(2), np.float32(2), np.float64(2))
# PyTorch can compute in these.
COMMON = [dtype for dtype in NUMBERS + BOOL if dtype not in ("uint16", "uint32")]


def tensors(dtypes):
    return [Input(shape, dtype) for dtype in dtypes for shape in [(2,), ()]]


def pairs(dtypes):
    yield from itertools.product(tensors(dtypes), repeat=2)
    yield from itertools.product(tensors(dtypes), SCALARS)


def ours(rule, *operands):
    """The name of the dtype that `rule` gives, or None if it refuses."""
    try:
        return rule(*map(operand, operands)).name
    except InvalidRequestError:
        return None


def operand(x):
    return Operand(Layout.dense(x.shape, named(x.dtype)), None) if isinstance(x, Input) else x


def theirs(function, *operands):
    try:
        result = function(*map(torch_operand, operands))
    except (RuntimeError, TypeError):
        return None
    return name_of(getattr(result, "dtype", result)).replace("complex32", "complex64")


def torch_operand(x):
    return torch.ones(x.shape).to(getattr(torch, x.dtype)) if isinstance(x, Input) else x


def inferred(message):
    return lambda *operands: message(*operands).infer()[0].dtype


def disagreements(rule, function, cases):
    outcomes = ((case, ours(rule, *case), theirs(function, *case)) for case in cases)
    return [f"{' and '.join(map(str, case))}: {a}, not {b}" for case, a, b in outcomes if a != b]


def test_common_dtype_is_pytorchs():
    cases = [case for case in pairs(ALL) if not isinstance(case[1], np.generic)]
    assert disagreements(promoted, torch.result_type, cases) == []


def in_catalogue(name, case):
    """Leaves out what only PyTorch computes, and complex halves, which only it has."""
    common = name_of(torch.result_type(*map(torch_operand, case)))
    return common in OPS[name].dtypes or (name, common) == ("div", "bool")


@pytest.mark.parametrize(
    "message",
    [
        messages.Add,
        messages.Sub,
        messages.Mul,
        messages.Div,
        messages.FloorDivide,
        messages.Remainder,
        messages.Pow,
        messages.Eq,
        messages.Lt,
    ],
)
def test_result_dtype_and_refusals_are_pytorchs(message):
    name = message.op_name()
    cases = [case for case in pairs(COMMON) if in_catalogue(name, case)]
    assert disagreements(inferred(message), OPS[name].reference, cases) == []


@pytest.mark.parametrize(
    ("name", "message"),
    [("add", in_place.AddInPlace), ("mul", in_place.MulInPlace), ("div", in_place.DivInPlace)],
)
def test_in_place_refuses_a_result_of_a_higher_kind(name, message):
    cases = [case for case in pairs(COMMON) if case[0].shape and in_catalogue(name, case)]
    assert disagreements(inferred(message), getattr(torch.Tensor, f"{name}_"), cases) == []


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_is_never_promoted(dtype):
    with pytest.raises(InvalidRequestError, match="cast one of them"):
        messages.Add(operand(Input((2,), dtype)), operand(Input((2,)))).infer()

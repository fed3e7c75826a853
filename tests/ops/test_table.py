"""The table is complete, and its comparison can fail."""

import inspect

import numpy as np
import pytest

from baracuda_actor import ops
from baracuda_actor.creation import Creation
from tests.ops import oracle
from tests.ops.table import OPS, arrays_of, views_of


def public_functions(namespace):
    members = vars(namespace).items()
    return {name for name, value in members if inspect.isfunction(value) and name[0] != "_"}


def test_every_op_has_a_row():
    assert set(OPS) == public_functions(ops) | public_functions(Creation)


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_every_op_has_a_bad_request(op):
    assert any(sample.error for sample in op.samples())


@pytest.mark.parametrize("name", [name for name, op in OPS.items() if op.error])
def test_tolerance_rejects_one_value_off_by_a_thousandth(name):
    op = OPS[name]
    sample = next(iter(op.basic("float32" if "float32" in op.dtypes else op.dtypes[0])))
    arrays = views_of(sample, arrays_of(sample))
    dtypes, values = oracle.expected_results(op, sample, arrays)
    results = [x.numpy().astype(dtype) for x, dtype in zip(values, dtypes, strict=True)]
    oracle.assert_matches(op, sample, arrays, results)
    results[0].flat[np.nanargmax(abs(results[0]))] *= 1.001
    with pytest.raises(AssertionError, match="values are wrong"):
        oracle.assert_matches(op, sample, arrays, results)

"""Every built-in message crosses JSON unchanged."""

import json
import math
import struct

import numpy as np
import pytest

import baracuda_protocol as messages
from baracuda_actor import InvalidRequestError, Tensor, ops
from baracuda_actor.creation import Creation
from baracuda_actor.pipelines.traced import Place
from baracuda_protocol import Layout, Operand, encoding, in_place
from baracuda_protocol.attention import AttentionBackward
from baracuda_protocol.blas_convolution import DepthwiseConv2d, UngroupedConv2d
from baracuda_protocol.counting import FillBins
from baracuda_protocol.gguf import GgufPack
from baracuda_protocol.index import AssignAt, Select
from baracuda_protocol.index_backward import EmbeddingBackward
from baracuda_protocol.loss_classes import GatherTargets
from baracuda_protocol.loss_ctc import CtcLossBackward
from baracuda_protocol.loss_entropy import (
    IndexCrossEntropy,
    IndexCrossEntropyBackward,
    IndexNllLoss,
    LinearCrossEntropyBackward,
)
from baracuda_protocol.loss_margins import MarginTerms, MarginTermsBackward
from baracuda_protocol.norm_backward import (
    LayerNormBackward,
    LogSoftmaxBackward,
    RmsNormBackward,
    SoftmaxBackward,
)
from baracuda_protocol.quant import Rint
from baracuda_protocol.selection import MarkedIndices
from baracuda_protocol.views import Subscript
from baracuda_protocol.vision_pools import (
    AdaptiveAvgPoolBackward,
    AdaptiveMaxPoolBackward,
    FractionalMaxPoolBackward,
)
from baracuda_protocol.vision_regions import RoiAlignBackward, RoiPoolBackward
from baracuda_protocol.vision_sampling import GridSampleBackward, InterpolateBackward
from tests.ops.table import OPS, arrays_of, views_of


class Recorder(Creation):
    """An owner that keeps each message, and computes nothing but views."""

    def __init__(self):
        self.requests = []

    def submit(self, request):
        self.requests.append(request)
        views = request.views()
        return views and request.pack([self.tensor(layout) for layout in views])

    def tensor(self, layout):
        return Tensor(layout, Place(0), self)


def exactly(value):
    """Equal only for the same types and bits."""
    if isinstance(value, tuple):
        return tuple(map(exactly, value))
    if isinstance(value, float | complex):
        return type(value), struct.pack("dd", value.real, value.imag)
    return id(value) if isinstance(value, Operand) else (type(value), value)


def through_json(data):
    return json.loads(json.dumps(data, allow_nan=False))


def assert_round_trip(request):
    tensors = request.tensors()
    data = encoding.encode_request(request, lambda x: list(map(id, tensors)).index(id(x)))
    decoded = encoding.decode_request(**through_json(data), read=tensors.__getitem__)
    assert type(decoded) is type(request)
    assert exactly(tuple(vars(decoded).items())) == exactly(tuple(vars(request).items()))


X = Operand(Layout.dense((4, 4), np.dtype("float32")), 0)
WRITES = [in_place.Assign, *(x for n, x in vars(in_place).items() if n[1:].endswith("InPlace"))]


@pytest.mark.parametrize("op", OPS.values(), ids=OPS)
def test_every_sample_round_trips(op):
    recorder = Recorder()
    function = getattr(ops, op.name, None) or getattr(recorder, op.name)
    for sample in (one for one in op.samples() if not one.error):
        storages = [recorder.tensor(Layout.dense(x.shape, x.dtype)) for x in arrays_of(sample)]
        args, kwargs = sample.bind(views_of(sample, storages))
        function(*args, **kwargs)
    assert op.name in {request.op_name() for request in recorder.requests}
    for request in recorder.requests:
        assert_round_trip(request)


def test_the_messages_are_the_ops_the_writes_and_indexing():
    steps = (Rint, GatherTargets, GgufPack, FillBins, MarkedIndices, UngroupedConv2d)
    steps += (AdaptiveAvgPoolBackward, AdaptiveMaxPoolBackward, FractionalMaxPoolBackward)
    steps += (GridSampleBackward, InterpolateBackward)
    steps += (CtcLossBackward, RoiAlignBackward, RoiPoolBackward, MarginTerms, MarginTermsBackward)
    steps += (IndexCrossEntropy, IndexCrossEntropyBackward, LinearCrossEntropyBackward)
    steps += (SoftmaxBackward, LogSoftmaxBackward, LayerNormBackward, RmsNormBackward)
    steps += (EmbeddingBackward, AttentionBackward, DepthwiseConv2d, IndexNllLoss)
    others = (*WRITES, Subscript, Select, AssignAt, messages.Backward, *steps)
    assert set(encoding.built_in_messages()) == set(OPS) | {kind.op_name() for kind in others}


def test_writes_and_indexing_round_trip():
    for write in WRITES:
        assert_round_trip(write(X, 2))
    assert_round_trip(Subscript(X, (None, ..., -1, (None, 3, -2))))
    assert_round_trip(Select(X, 1, X.over(1)))
    assert_round_trip(AssignAt(X, 0, X.over(1), 2.5))


@pytest.mark.parametrize(
    "number",
    [1, 1.0, True, 1 + 0j, -0.0, 0.1, 5e-324, -(2**63), math.inf, math.nan, -math.nan],
    ids=repr,
)
def test_numbers_keep_their_type_and_bits(number):
    assert_round_trip(messages.Add(X, number, alpha=number))
    assert_round_trip(messages.Mul(X, complex(-0.0, number.real)))


def test_fields_at_their_defaults_are_left_out():
    data = encoding.encode_request(messages.Add(X, 2.0), lambda x: "x")
    assert data == {"op": "add", "fields": {"input": {"tensor": "x"}, "other": {"float": "2.0"}}}


def test_a_users_message_is_not_taken_for_ours_of_the_same_name():
    class Exp(messages.Exp):
        pass

    with pytest.raises(InvalidRequestError, match="`exp` is not a built-in op"):
        encoding.encode_request(Exp(X), id)


@pytest.mark.parametrize(
    ("op", "fields", "cause"),
    [
        ("binary", {}, "unknown op 'binary'"),
        ("fused", {}, "unknown op 'fused'"),
        ("backward", {"request": ["nothing", []], "grad": []}, "expected a message"),
        (
            "backward",
            {"request": ["clone", [["input", {"tensor": 0}]]], "grad": [{"tensor": 0}]},
            "`clone` is for the client",
        ),
        ("exp", {}, "exp: input: Field required"),
        ("exp", {"input": 1}, "should be a Tensor"),
        ("exp", {"input": {"tensor": 0}, "extra": 1}, "exp: extra"),
        ("zeros", {"size": [1], "dtype": {"dtype": "object"}}, "dtype object"),
        ("full", {"size": [], "fill_value": 1.5}, "not a well-formed"),
        ("full", {"size": [], "fill_value": {"float": "one"}}, "not a well-formed"),
        ("full", {"size": [], "fill_value": {"float": "1", "dtype": "int8"}}, "not a well-formed"),
    ],
)
def test_malformed_messages_are_refused(op, fields, cause):
    with pytest.raises(InvalidRequestError, match=cause):
        encoding.decode_request(op, fields, lambda data: X)

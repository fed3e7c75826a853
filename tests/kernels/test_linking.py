"""What the driver is asked to do for a launch with tensor maps. A recorder stands in for it."""

import ctypes
from types import SimpleNamespace

import pytest
from cuda.bindings.driver import CUlaunchAttribute, CUlaunchConfig

from baracuda_actor import _lane
from baracuda_actor.cuda import driver, linker
from baracuda_actor.cuda.graphs import Part
from baracuda_actor.program import Assembler, Slot
from baracuda_protocol import Clone, Layout, Operand
from baracuda_protocol.dtypes import named
from kernels_cuda import Builder

MULTIPROCESSORS = 7
Callee = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * 14)


def read(kind, address, count):
    return list((kind * count).from_address(address))


class Recorder(list):
    def __init__(self):
        self._callees = []

    def address_of(self, name):
        self._callees.append(Callee(lambda *arguments: self.append((name, arguments)) or 0))
        return ctypes.cast(self._callees[-1], ctypes.c_void_p).value


@pytest.fixture
def calls(monkeypatch):
    recorder = Recorder()
    monkeypatch.setattr(driver, "address_of", recorder.address_of)
    linker._driver_function.cache_clear()
    yield recorder
    linker._driver_function.cache_clear()


def builder_of(shape):
    """A builder for one float16 input and one result, and the buffers of both."""
    layout = Layout.dense(shape, named("float16"))
    builder = Builder(Clone(Operand(layout, 0)), [layout], is_hopper=True)
    return builder, builder.tensor(Operand(layout, 0)), builder.results[0]


def linked(builder, *addresses, is_hopper=True):
    """The plan's one call, with its operands at these addresses, and its table of values."""
    kernels = SimpleNamespace(
        function=lambda kernel: 1, multiprocessors=MULTIPROCESSORS, is_hopper=is_hopper
    )
    one = linker.Linker(
        builder.finish(), 2, SimpleNamespace(stream=0, destroy_dropped=int), kernels
    )
    part = Part(one.link(), one.kernel_node, one.mapped)
    table = [0] * _lane.VALUE_OPERANDS + list(addresses)
    Assembler(2).adopt(part.linked, table)
    return part, table


def test_maps_are_encoded_innermost_first_into_the_second_parameter(calls):
    builder, x, out = builder_of((3, 1, 40, 64))
    rows = x.view(x.layout.narrow(2, 1, 30).swap(0, 2))
    flat = out.view(out.layout.reshape((7680,)))
    maps = [builder.tensor_map(rows, (8, 1, 2, 32), swizzle=64), builder.tensor_map(flat, (16,))]
    builder.launch([], "K", [5], blocks=1, threads=32, maps=maps)
    part, _ = linked(builder, 4096, 2**40)
    assert part.linked.run() is None

    names, (first, second, launch) = zip(*calls, strict=True)
    assert names == ("cuTensorMapEncodeTiled", "cuTensorMapEncodeTiled", "cuLaunchKernelEx")
    assert first[1:4] == (1, 4, 4096 + 128) and second[1:4] == (1, 1, 2**40)
    assert read(ctypes.c_uint64, first[4], 4) == [64, 3, 1, 30]
    assert read(ctypes.c_uint64, first[5], 3) == [5120, 0, 128]
    assert read(ctypes.c_uint32, first[6], 4) == [32, 2, 1, 8]
    assert read(ctypes.c_uint32, first[7], 4) == [1, 1, 1, 1]
    assert first[8:12] == (0, 2, 2, 0)
    assert first[0] % 128 == 0 and second[0] == first[0] + 128
    assert read(ctypes.c_uint64, launch[2], 2)[1] == first[0]


def test_an_im2col_map_has_its_corners_and_steps_innermost_first(calls):
    builder, x, _ = builder_of((2, 9, 11, 16))
    windows = builder.tensor_map(x, (40, 8), window=(3, 6), padding=(1, 2), stride=(4, 5))
    builder.launch_source("", "k", [x, windows], grid=1)
    part, _ = linked(builder, 4096, 0)
    part.linked.run()

    (name, given), (_, launch) = calls
    assert (name, given[8:10]) == ("cuTensorMapEncodeIm2col", (8, 40))
    assert read(ctypes.c_int32, given[6], 2) == [-2, -1]
    assert read(ctypes.c_int32, given[7], 2) == [-3, -1]
    assert read(ctypes.c_uint32, given[10], 4) == [1, 5, 4, 1]
    assert read(ctypes.c_uint64, launch[2], 2)[1] == given[0]


def test_a_replay_encodes_only_the_maps_whose_address_varies(calls):
    builder, x, out = builder_of((8, 8))
    maps = [builder.tensor_map(one, (8, 8)) for one in (x, out)]
    builder.launch([], "K", [5], blocks=1, threads=32, maps=maps)
    part, table = linked(builder, Slot(_lane.VALUE_OPERANDS), 8192)
    once, each_time = part.split(table)
    assert once.run() is None and each_time.run() is None

    (_, fixed), (launch, _), (_, varying) = calls
    assert (fixed[3], launch, varying[0]) == (8192, "cuLaunchKernelEx", fixed[0] - 128)


@pytest.mark.parametrize(
    ("blocks", "options", "launched"),
    [
        (100, {}, 100),
        (100, {"persistent": True}, MULTIPROCESSORS),
        (100, {"persistent": True, "cluster": 2}, MULTIPROCESSORS - 1),
        (3, {"persistent": True}, 3),
    ],
)
def test_a_persistent_grid_has_at_most_a_block_for_each_multiprocessor(
    calls, blocks, options, launched
):
    builder, _, _ = builder_of((8,))
    builder.launch([], "K", [5], blocks=blocks, threads=32, **options)
    part, _ = linked(builder, 0, 0)
    part.linked.run()
    assert read(ctypes.c_uint32, calls[0][1][0], 7) == [launched, 1, 1, 32, 1, 1, 0]


@pytest.mark.parametrize("is_hopper", [False, True])
def test_only_our_own_kernels_start_early_and_only_on_hopper(calls, is_hopper):
    builder, x, _ = builder_of((8,))
    builder.launch([], "K", [5], blocks=1, threads=32)
    builder.launch_source("", "k", [x], grid=1)
    part, _ = linked(builder, 0, 0, is_hopper=is_hopper)
    part.linked.run()

    ours, users = (CUlaunchConfig(_ptr=arguments[0]) for _, arguments in calls)
    assert (ours.numAttrs, users.numAttrs) == (is_hopper, 0)
    early = CUlaunchAttribute(_ptr=read(ctypes.c_uint64, ours.getPtr(), 6)[5])
    assert early.id.name == "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION"
    assert early.value.programmaticStreamSerializationAllowed == 1

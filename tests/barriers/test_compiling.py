"""The library's kernels are planned and compiled, and its refusals made, with no GPU."""

import re

import pytest

import baracuda_actor as ba
from baracuda_actor.remote.operations import decode_op, encode_op
from baracuda_protocol import Clone, Layout, Operand, dtypes
from kernels_cuda import Builder, planning
from kernels_cuda.calls import Pointer
from kernels_cuda.compiler import Compiler
from kernels_cuda.status import guarded
from kernels_cuda.tensor_maps import is_mappable
from tests.barriers import kernels
from tests.barriers.test_barriers import EXPECTED
from tests.extending.kernels import TILE_AT, scale_op, tile_at, tile_op
from tests.extending.test_sources import tensor

FLOAT = dtypes.named("float32")
INTEGERS = tensor(kernels.SIZE, dtype="int32")
MATRIX = tensor(4, 8)
HEADERS = "".join(f"#include <baracuda/{one}.cuh>\n" for one in ("copy", "ring", "tma"))


def plan(op, *arguments, is_hopper=True):
    request = op.message(*arguments)
    return planning.plan(request, request.infer(), is_hopper)


def source(op, *arguments):
    return plan(op, *arguments).kernels()[-1].source()


def tensor_map(layout, box, **options):
    builder = Builder(Clone(Operand(layout, 0)), [], is_hopper=True)
    return builder.tensor_map(builder.tensor(Operand(layout, 0)), box, **options)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_the_portable_scenarios_compile(architecture):
    compiler = Compiler(architecture)
    assert b"scenario" in compiler.compile(source(kernels.PORTABLE.op, INTEGERS, 0))
    assert b"wait_in_vain" in compiler.compile(source(kernels.wait_in_vain, INTEGERS))


def test_the_kernels_for_hopper_compile():
    compiler, load = Compiler("sm_90"), kernels.load_op(ba.TensorMap("float32", (4, 8)))
    assert b"scenario" in compiler.compile(source(kernels.HOPPER.op, INTEGERS, 0))
    assert b"load" in compiler.compile(source(load, MATRIX, INTEGERS, 2, False, 0, 128))
    assert b"negate" in compiler.compile(source(kernels.negate_by_tiles, MATRIX))
    assert b"tile_at" in compiler.compile(source(tile_at, 0, MATRIX, 0))


def test_every_scenario_is_found():
    assert {*kernels.PORTABLE.names, *kernels.HOPPER.names} == EXPECTED.keys()


def test_a_kernel_of_ours_gets_its_maps_through_a_guard():
    struct = """struct Fetch {
        static constexpr int threads = 1;
        struct Params { long long index; };
        static void run(const Params& p, const baracuda::TensorMap* maps) { prefetch(maps[1]); }
    };"""
    builder = Builder(Clone(MATRIX), [MATRIX.layout], is_hopper=True)
    maps = [builder.tensor_map(builder.tensor(MATRIX), (rows, 8)) for rows in (1, 2)]
    builder.launch(
        ["baracuda/tma.cuh"], "Fetch", [0], blocks=1, threads=1, preamble=struct, maps=maps
    )
    (call,) = guarded(builder.finish(), Pointer(2), 1).calls
    assert list(call.maps) == maps
    assert call.kernel.name.encode() in Compiler("sm_90").compile(call.kernel.source())


def test_an_older_chip_is_told_of_each_operation_that_it_lacks():
    uses = {
        "expect": "b.expect(16)",
        "arrive_expecting": "b.arrive_expecting(16)",
        "copy_bulk": "copy_bulk(p, p, 16, b)",
        "prefetch": "prefetch(map)",
        "load_tile": "load_tile(p, map, b, 0)",
        "load_im2col": "load_im2col(p, map, b, {0, 0, 0}, {0})",
        "store_tile": "store_tile(p, map, 0)",
        "wait_for_stores": "baracuda::wait_for_stores()",
    }
    head = "void f(void* p, baracuda::Barrier& b, baracuda::TensorMap& map)"
    with pytest.raises(ba.CompileError) as caught:
        Compiler("sm_80").check(f"{HEADERS}{head} {{ {'; '.join(uses.values())}; }}")
    refused = re.findall(r'failed with "(\w+) needs compute capability 9.0', str(caught.value))
    assert sorted(refused) == sorted(uses)


def test_the_headers_leave_a_users_names_alone_and_need_no_hopper_until_used():
    names = "Barrier, Ring, TensorMap, copy, detail, int64, float16, same, load"
    own = f"enum {{ {names} }}; __global__ void own() {{}}"
    assert b"own" in Compiler("sm_80").compile(HEADERS + own)


def test_other_chips_plan_no_tensor_maps():
    with pytest.raises(ba.InvalidRequestError, match=r"compute capability 9\.0"):
        plan(tile_at, 0, MATRIX, 0, is_hopper=False)


def test_a_map_and_a_pointer_cannot_stand_for_each_other():
    head = "namespace baracuda { struct TensorMap {}; } __global__ void"
    by_reference = tile_op(f"{head} tile_at(int, const baracuda::TensorMap&, int, float*) {{}}")
    by_pointer = scale_op(f"{head} scale(const baracuda::TensorMap*, float, int, float*) {{}}")
    with pytest.raises(ba.CompileError, match=r"must take \(int32, baracuda::TensorMap, int32"):
        Compiler("sm_90").check(source(by_reference, 0, MATRIX, 0))
    with pytest.raises(ba.CompileError, match=r"must take \(float32\*"):
        Compiler("sm_90").check(source(by_pointer, MATRIX, 1.0, 1))


@pytest.mark.parametrize(
    "text",
    [
        TILE_AT.replace("__grid_constant__", "/* __grid_constant__ */"),
        TILE_AT + "void helper(baracuda::TensorMap map, int);",
        TILE_AT.replace("loaded.init", "baracuda::TensorMap own = x; loaded.init"),
    ],
    ids=["parameter", "helper", "variable"],
)
def test_a_copy_of_a_map_is_refused(text):
    with pytest.raises(ba.InvalidRequestError, match="would copy a tensor map"):
        plan(tile_op(text), 0, MATRIX, 0)


def test_references_comments_and_aliases_are_not_copies():
    more = "typedef baracuda::TensorMap Map; // A TensorMap here, say.\nvoid f(TensorMap& map);"
    assert len(plan(tile_op(TILE_AT + more), 0, MATRIX, 0).calls) == 1


def test_a_view_is_copied_only_if_tma_cannot_read_it():
    wide = Layout.dense((8, 32), FLOAT)
    (call,) = plan(tile_at, 0, Operand(wide.narrow(1, 4, 9), 0), 0).calls
    assert call.arguments[1].strides == (128,)
    _, call = plan(tile_at, 0, Operand(wide.narrow(1, 1, 9), 0), 0).calls
    assert (call.arguments[1].shape, call.arguments[1].strides) == ((8, 9), (48,))


def test_a_declaration_crosses_the_wire():
    declared = ba.TensorMap("float32", (4, 8), swizzle=32, window=(3,), padding=(1,), stride=(2,))
    x = tensor(2, 5, 8)
    sent = encode_op(tile_op(TILE_AT + "//", x=declared).message(0, x, 0), lambda _: {"tensor": 0})
    sent["fields"]["$source"] = sent["fields"]["$source"].replace("//", "// Only a client's.")
    assert decode_op(True, sent["op"], sent["fields"], lambda _: x).tensor_maps == {"x": declared}


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        (Layout.dense((4,), dtypes.named("complex128")), "1, 2, 4 or 8 bytes"),
        (Layout.dense((64,), dtypes.named("int4")), "1, 2, 4 or 8 bytes"),
        (Layout.dense((), FLOAT), "1 to 5 dimensions"),
        (Layout.dense((4,) * 6, FLOAT), "1 to 5 dimensions"),
        (Layout.dense((0, 4), FLOAT), "sizes from 1"),
        (Layout.dense((2**31 + 1,), FLOAT), "sizes from 1"),
        (Layout((4, 4), (16, 2), FLOAT), "last stride of 1"),
        (Layout((4, 4), (4, 1), FLOAT, 2), "aligned to 16"),
        (Layout((4, 4), (6, 1), FLOAT), "dimension 0 is 24 bytes"),
        (Layout((4, 4), (0, 1), FLOAT), "dimension 0 is 0 bytes"),
        (Layout((4, 4), (-4, 1), FLOAT), "dimension 0 is -16 bytes"),
        (Layout((4, 4), (2**38, 1), FLOAT), "under 2"),
    ],
)
def test_a_layout_that_tma_cannot_read_is_refused(layout, words):
    assert not is_mappable(layout)
    with pytest.raises(ba.InvalidRequestError, match=words):
        tensor_map(layout, (4,) * layout.ndim)


def test_a_dimension_of_one_element_may_have_any_stride():
    assert tensor_map(Layout((1, 3, 1), (-7, 4, 5), FLOAT), (1, 1, 4)).strides == (0, 16)


@pytest.mark.parametrize(
    ("box", "options", "words"),
    [
        ((4, 4), {}, "box must be 4 integers"),
        ((0, 1, 1, 4), {}, "box must be"),
        ((257, 1, 1, 4), {}, "box must be"),
        ((1.5, 1, 1, 4), {}, "box must be"),
        ((1, 1, 1, 6), {}, "multiples of 16 bytes"),
        ((1, 1, 256, 256), {}, "shared memory"),
        ((1, 1, 1, 4), {"swizzle": 16}, "swizzle must be"),
        ((1, 1, 1, 16), {"swizzle": 32}, "rows of that many bytes"),
        ((1, 1, 1, 4), {"padding": (1, 1)}, "has a window"),
        ((1025, 4), {"window": (1, 1)}, "box must be 2 integers"),
        ((8, 4), {"window": (3,)}, "window must be 2 integers"),
        ((8, 4), {"window": (129, 1), "padding": (100, 0)}, "window must be"),
        ((8, 4), {"window": (1, 1), "padding": (128, 0)}, "padding must be"),
        ((8, 4), {"window": (1, 1), "stride": (9, 1)}, "stride must be"),
        ((8, 4), {"window": (8, 1), "padding": (1, 0)}, "does not fit"),
    ],
)
def test_a_box_that_tma_cannot_load_is_refused(box, options, words):
    with pytest.raises(ba.InvalidRequestError, match=words):
        tensor_map(Layout.dense((2, 5, 6, 8), FLOAT), box, **options)


def test_a_matrix_has_no_windows():
    with pytest.raises(ba.InvalidRequestError, match="3 to 5 dimensions"):
        tensor_map(MATRIX.layout, (8, 4), window=(1,))

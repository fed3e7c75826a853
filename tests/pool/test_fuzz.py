"""Whatever a client sends, its worker refuses it or serves it, and goes on serving the others."""

import json
import os
import random
import re
import resource
import socket
from pathlib import Path

import numpy as np
import pytest

from baracuda_actor.remote import exportable
from baracuda_protocol.wire import messages as wire
from baracuda_protocol.wire.frames import MAX_DATA, MAX_MESSAGES, MAX_TEXT
from tests.latch import TIME_LIMIT, Latches
from tests.pool.hosting import CREDITS, MIB, descriptors_of
from tests.pool.raw_client import (
    ANSWERS,
    VALUES,
    RawClient,
    call,
    conversation,
    define_graph,
    define_neg,
    form,
    framed,
    header,
    read,
    upload,
)
from tests.waiting import until

MEMORY_CAP = 768 * MIB
"""How far the worker may grow."""
SECRET = np.full(16, 0x5EC2E7AB, np.int32)
ODD_VALUES = [
    *(-1, 0, 1, 2, 3, 7, 16, -16, 63, 65, 4096, 2**31, 2**40, 2**56, -(2**56), 2**62, 10**30),
    *(0.5, 1e308, True, None, "", "x" * 300, "int4", "complex128", "sum", "os:system", "\ud800"),
    *([], {}, [0], [[0, 0]], [1] * 9, {"float": "nan"}, {"tensor": form()}, {"dtype": "bool"}),
]


def bytes_of(pid, figure):
    status = Path(f"/proc/{pid}/status").read_text()
    return 1024 * int(re.search(rf"{figure}:\s*(\d+)", status)[1])


def peak_of(pid):
    """Some sandboxes keep no peak, and then this is the present size."""
    has_peak = "VmHWM" in Path(f"/proc/{pid}/status").read_text()
    return bytes_of(pid, "VmHWM" if has_peak else "VmRSS")


class Target:
    """A worker, and a client of it that keeps to the rules."""

    def __init__(self, hosted, gpu, secret):
        self.hosted, self.gpu, self._secret = hosted, gpu, secret

    def client(self):
        return RawClient(self.hosted)

    async def assert_serves(self):
        assert (await (self._secret - 1).numpy() == SECRET - 1).all()


@pytest.fixture
async def target(limited_pool, device):
    before = limited_pool.worker()
    pid, limits = before.pid, resource.prlimit(before.pid, resource.RLIMIT_DATA)
    async with limited_pool.session() as gpu:
        *_, secret = [await gpu.upload(SECRET) for _ in range(10)]
        target = Target(limited_pool, gpu, secret)
        await target.assert_serves()
        peak = peak_of(pid)
        if device == "cpu":  # A GPU's driver maps memory that it never touches.
            cap = bytes_of(pid, "VmData") + MEMORY_CAP
            resource.prlimit(pid, resource.RLIMIT_DATA, (cap, limits[1]))
        yield target
        await target.assert_serves()
    resource.prlimit(pid, resource.RLIMIT_DATA, limits)
    assert limited_pool.worker().generation == before.generation
    assert peak_of(pid) < peak + MEMORY_CAP


async def test_the_conversation_is_valid(target):
    with target.client() as client:
        client.send(*conversation())
        replies, goodbye = client.outcome()
    assert goodbye is None
    assert {n: replies[n][1] for n in ANSWERS} == {n: x.tobytes() for n, x in ANSWERS.items()}


def places_in(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places_in(inner)


def mutate(messages, index, chance):
    parent, key = chance.choice([*places_in(messages[index])])
    how = chance.random()
    if how < 0.08:
        messages.insert(chance.randrange(len(messages)), messages[index])
    elif how < 0.16:
        del messages[index]
    elif how < 0.24:
        del parent[key]
    elif how < 0.7 and type(parent[key]) is int:
        parent[key] = chance.choice([one for one in ODD_VALUES if type(one) is int])
    else:
        parent[key] = chance.choice(ODD_VALUES)


@pytest.mark.parametrize("seed", range(int(os.environ.get("BARACUDA_FUZZ_SEEDS", "2"))))
async def test_mutations_of_every_kind_of_message(target, seed):
    chance, endings = random.Random(seed), set()
    for index in [*range(len(conversation()))] * 5:
        messages = json.loads(json.dumps(conversation()))
        mutate(messages, index, chance)
        with target.client() as client:
            client.send(*messages)
            await target.assert_serves()
            replies, goodbye = client.outcome()
        failures = [one.error for one, _ in replies.values() if isinstance(one, wire.Failed)]
        for error in [*failures, goodbye] if goodbye else failures:
            assert error.text and error.type.endswith("Error"), messages[index]
        assert not any(SECRET[:1].tobytes() in data for _, data in replies.values())
        endings.add("goodbye" if goodbye else "served")
    assert endings == {"goodbye", "served"}


async def test_frames_that_are_cut_off_or_damaged(target):
    chance = random.Random(0)
    good = framed(json.dumps([upload(0), define_neg(0)]).encode(), VALUES.tobytes())
    cuts = [good[:cut] for cut in (*range(1, 18), *chance.sample(range(18, len(good)), 20))]
    places = [*range(16), *chance.sample(range(16, len(good) - VALUES.nbytes), 20)]
    damaged = [good[:at] + bytes([good[at] ^ 0x80]) + good[at + 1 :] for at in places]
    for data in [*cuts, *damaged, *(chance.randbytes(100) for _ in range(10))]:
        with target.client() as client:
            client.write(data)
            await target.assert_serves()
            client.socket.shutdown(socket.SHUT_WR)
            cause = "cut off" if data in cuts else "frame|protocol"
            assert re.search(cause, client.refusal()), data


def op_with(value):
    return framed(b'[{"kind":"define_op","routine":0,"op":"neg","fields":{"input":%b}}]' % value)


BAD_FRAMES = {
    "long text": (lambda: header(MAX_TEXT + 1), "over the limits"),
    "long data": (lambda: header(2, 2**32 - 1), "over the limits"),
    "data that nothing takes": (lambda: framed(b"[]", bytes(MAX_DATA)), "asks for 0"),
    "no text": (lambda: framed(b""), "malformed"),
    "no array": (lambda: framed(b"{}"), "malformed"),
    "a pickle": (lambda: framed(b"\x80\x04K\x01."), "malformed"),
    "a worker's message": (lambda: framed(b'[{"kind":"progress","done":1}]'), "malformed"),
    "a supervisor's message": (lambda: framed(b'[{"kind":"discard"}]'), "malformed"),
    "too many messages": (
        lambda: framed(json.dumps([{"kind": "release"}] * (MAX_MESSAGES + 1)).encode()),
        "at most 1024",
    ),
    "millions of mistakes": (lambda: framed(b"[%b0]" % (b"0," * 4_000_000)), "malformed"),
    "many unknown keys": (
        lambda: framed(json.dumps([dict.fromkeys(range(50_000), 0) | upload(0)]).encode()),
        "malformed",
    ),
    "endless nesting": (lambda: framed(b"[" * MAX_TEXT), "recursion limit"),
    "deep nesting": (lambda: op_with(b"[" * 300 + b"]" * 300), "recursion limit"),
    "an endless number": (lambda: op_with(b"9" * 5_000_000), "malformed"),
}


@pytest.mark.parametrize(("make", "cause"), BAD_FRAMES.values(), ids=BAD_FRAMES)
async def test_a_bad_frame(target, make, cause):
    with target.client() as client:
        client.write(make())
        assert cause in client.refusal()


def negated(place=(0, 0), **layout):
    return [define_neg(0, **layout), call(0, [place], 1), read(0, 1, length=4)]


def through_graph(place=(0, 0), **changes):
    return [define_graph(0, **changes), call(0, [place], 1), read(0, 1)]


def defined(op, **fields):
    return [define_neg(0) | {"op": op, "fields": fields}, call(0, [(0, 0)], 1), read(0, 1)]


OUTSIDE, X = "outside storage", {"tensor": form()}
FORGERIES = {
    "another client's storage": ([read(0, 9)], "no storage 9"),
    "another client's operand": (negated((9, 0)), "no storage 9"),
    "another client's weight": (through_graph(weight=((9, 0), 64)), "no storage 9"),
    "releasing another client's": ([{"kind": "release", "storages": [9]}], "no storage 9"),
    "another client's routine": ([call(0, [(0, 0)], 1)], "no routine 0"),
    "another client's request": ([{"kind": "withdraw", "request": 9}], "not made request 9"),
    "a released storage": ([{"kind": "release", "storages": [0]}, read(0, 0)], "no storage 0"),
    "a storage made twice": ([upload(0)], "made twice"),
    "a result over a storage": ([define_neg(0), call(0, [(0, 0)], 0)], "made twice"),
    "a routine defined twice": ([define_neg(0)] * 2, "defined twice"),
    "too few tensors": ([define_neg(0), call(0, [], 1)], "other numbers"),
    "too many results": ([define_neg(0), call(0, [(0, 0)], 1, results=2)], "other numbers"),
    "a number too many": ([define_neg(0), call(0, [(0, 0)], 1, [1])], "other numbers"),
    "a long shape": (negated(shape=[17]), OUTSIDE),
    "a long stride": (negated(strides=[2]), OUTSIDE),
    "a negative stride": (negated(strides=[-1], offset=14), OUTSIDE),
    "strides that wrap": (negated(shape=[257], strides=[2**56]), OUTSIDE),
    "a wider dtype": (negated(dtype="float64"), OUTSIDE),
    "an offset": (negated(offset=1), OUTSIDE),
    "a place after": (negated((0, 16)), OUTSIDE),
    "a place before": (negated((0, -16)), OUTSIDE),
    "a misaligned place": (negated((0, 4), shape=[1]), "multiple of 16"),
    "rank 9": (negated(shape=[1] * 9, strides=[1] * 9), "at most 8"),
    "a huge broadcast": (negated(shape=[2**50], strides=[0]), "no room"),
    "a huge upload": ([{"kind": "upload", "storage": 1, "length": 2**61}, read(0, 1)], "no room"),
    "a read after": ([read(0, 0, start=1)], OUTSIDE),
    "a read before": ([read(0, 0, start=-1)], OUTSIDE),
    "a write after": ([read(0, 0, start=16) | {"kind": "write", "size": 64}], OUTSIDE),
    "a write that is short": ([read(0, 0, length=8) | {"kind": "write", "size": 64}], "came with"),
    "a slot of no ring": ([read(0, 0, slot=0)], "no slot 0"),
    "a long read": (
        [{"kind": "upload", "storage": 1, "length": MIB}, read(0, 1, length=MIB)],
        "may carry",
    ),
    "a long export": (
        [{"kind": "export", "place": [0, 0], "form": form([17]), "files": 1}],
        OUTSIDE,
    ),
    "a long share": (
        [{"kind": "share", "question": 0, "name": "x", "place": [0, 16], "form": form()}],
        OUTSIDE,
    ),
    "a long import": (
        [
            {"kind": "import", "storage": 1, "form": form([17]), "length": 64, "files": 1},
            read(0, 1),
        ],
        "outside its allocation",
    ),
    "a long weight": (through_graph(weight=((0, 0), 80)), OUTSIDE),
    "a weight's place": (through_graph(weight=((0, 16), 64)), OUTSIDE),
    "a weight's strides": (through_graph(strides=[2]), OUTSIDE),
    "an argument's offset": (through_graph(offset=1), OUTSIDE),
    "an argument's place": (through_graph((0, 16)), OUTSIDE),
    "a view": (defined("transpose", input=X, dim0=0, dim1=0), "for the client"),
    "an unknown op": (defined("unheard_of", input=X), "unknown op"),
    "a function by name": (defined("os:system", input=X), "no message"),
    "one of the runtime's": (defined("baracuda_actor.transfers:Upload"), "no message"),
    "a nest at the limit": (defined("neg", input=json.loads("[" * 190 + "]" * 190)), "neg: input"),
}


@pytest.mark.parametrize(("messages", "cause"), FORGERIES.values(), ids=FORGERIES)
async def test_a_forgery(target, messages, cause):
    with target.client() as client:
        client.send(upload(0), *messages)
        assert cause in client.refusal()


async def test_a_failed_storage_never_comes_to_life(target):
    """It has no memory, and no bounds are checked, so even a failed write must not clear it."""
    fields = {"input": {"tensor": form(offset=2**30)}, "other": {"float": "1.0"}}
    with target.client() as client:
        client.send({"kind": "upload", "storage": 0, "length": 2**40})
        client.send({"kind": "define_op", "routine": 0, "op": "mul_in_place", "fields": fields})
        client.send(define_neg(1) | {"op": "unheard_of"})
        for write in (
            call(0, [(0, 0)], 1, [{"float": "1.0"}], results=0, target=0),
            call(0, [(0, 0)], 1, [{"float": "1.0"}], results=0, target=0, deadline=0),
            call(1, [], 1, results=0, target=0),
        ):
            client.send(write)
            for question in range(3):
                client.send(read(question, 0, start=2**32))
                assert re.search("no room|unknown op|not done", client.refusal())


async def test_wrong_descriptors(target, tmp_path):
    pid, measure = target.hosted.worker().pid, {"kind": "measure", "files": 1}
    bring = [{"kind": "import", "storage": 0, "form": form(), "length": 64, "files": 1}, read(0, 0)]
    _, short = exportable.create_on_host(8)
    before = descriptors_of(pid)
    with (
        (tmp_path / "plain").open("w+b") as plain,
        os.fdopen(os.memfd_create("x"), "r+b") as unsealed,
    ):
        plain.truncate(64)
        unsealed.truncate(64)
        for messages, files, cause in [
            ([measure], [], "no descriptor"),
            ([measure], [plain], "is not one"),
            ([], [plain], "no message took"),
            ([], [plain] * 200, "no message took"),
            (bring, [], "no descriptor"),
            *[(bring, [file], "memory|sealed|CUDA|cuMem") for file in (plain, short, unsealed)],
        ]:
            with target.client() as client:
                client.send_frame(messages, files=files)
                assert re.search(cause, client.refusal())
    await until(lambda: descriptors_of(pid) <= before)


@pytest.mark.parametrize("overrun", ["credits", "questions", "a repeated question"])
async def test_a_client_that_overruns_its_limits(target, overrun):
    flags = (await Latches.of(target.gpu)).memory[0]
    numbers = {"flags": flags.ctypes.data, "nanoseconds": int(TIME_LIMIT * 1e9)}
    hold = {"kind": "define_op", "routine": 0, "op": "tests.latch:Hold", "fields": numbers}
    with target.client() as client:
        waits = [{"kind": "wait", "question": n, "storage": 0} for n in range(2049)]
        messages, cause = {
            "credits": ([upload(1 + n) for n in range(CREDITS)], f"{CREDITS} unfinished"),
            "questions": (waits, "over 2048"),
            "a repeated question": (waits[:1] * 2, "repeated"),
        }[overrun]
        try:
            client.send(hold, call(0, [], 0, numbers.values(), actor="solver"), *messages)
            assert cause in client.refusal()
            await target.assert_serves()
        finally:
            flags[:] = 1


async def test_a_client_that_never_reads_is_no_longer_heard(target):
    with target.client() as client:
        size = client.hello.inline_size
        client.send({"kind": "upload", "storage": 0, "length": size})
        client.socket.setblocking(False)
        with pytest.raises(BlockingIOError):
            for first in range(0, 2 * MEMORY_CAP // size, 8):
                reads = [read(first + n, 0, length=size) for n in range(8)]
                client.socket.sendall(framed(json.dumps(reads).encode() + b" " * 4096))
                await target.assert_serves()
        await target.assert_serves()

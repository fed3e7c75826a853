"""Plans the choice of a few of each row, by the best keys of groups of neighbours."""

from math import isqrt

from baracuda_protocol.layout import ALIGNMENT
from kernels_cuda.geometry import ceil_div, is_packable, power_of_two_above
from kernels_cuda.kernel import template
from kernels_cuda.plan import Builder
from kernels_cuda.sort.rows import Sorted, Unsorted

SHORT_THREADS = 128
GROUP_THREADS = 128
LONG_THREADS = 256
"""A team chooses at most half as many as it has threads."""
SHORT_RESIDENT = 9
GROUP_RESIDENT = 8
"""Without these the compiler saves registers, and has only two loads of a thread in flight."""
MIN_SHORT = 129
MAX_SHORT = 4096
"""The lengths of row that one warp takes."""
MIN_LONG = 1025
"""A block for each row would be idle on a shorter one."""
MAX_LONG = 2**30
GROUP_SCALE = 1.0
"""Groups of `sqrt(length / k)` balance the two steps that one block takes for a long row."""
MAX_GROUP = 256
MIN_GROUPS = 2**16
"""Groups grow past `MAX_GROUP` only while this many are left to fill the device."""

_HEADERS = ["sort/best.cuh"]


def _smallest_group(source: Unsorted) -> int:
    return 4 * ALIGNMENT // source.dtype.itemsize


def _reach(source: Unsorted) -> int:
    """The length of a row from the multiple of 16 bytes before it, at most."""
    width = ALIGNMENT // source.dtype.itemsize
    return source.length + (0 if is_packable(source.buffer.layout, width) else width - 1)


def _is_short(source: Unsorted, k: int) -> bool:
    return k <= 16 and MIN_SHORT <= source.length <= MAX_SHORT


def suits(source: Unsorted, k: int) -> bool:
    """There must be enough groups that the best `k` leave much of a row out."""
    is_long = k <= LONG_THREADS // 2 and MIN_LONG <= source.length <= MAX_LONG
    return (is_long or _is_short(source, k)) and source.length >= 2 * k * _smallest_group(source)


def choose_few(builder: Builder, source: Unsorted, out: Sorted) -> None:
    (_by_warps if _is_short(source, out.kept) else _by_blocks)(builder, source, out)


def _by_warps(builder: Builder, source: Unsorted, out: Sorted) -> None:
    size = max(power_of_two_above(ceil_div(_reach(source), 32)), _smallest_group(source))
    builder.launch(
        _HEADERS,
        template("sorting::BestOfShort", source.keys, SHORT_THREADS),
        [*source.words(), *out.words(), source.rows, size.bit_length() - 1],
        blocks=ceil_div(32 * source.rows, SHORT_THREADS),
        threads=SHORT_THREADS,
        resident=SHORT_RESIDENT,
    )


def _by_blocks(builder: Builder, source: Unsorted, out: Sorted) -> None:
    balanced = int(GROUP_SCALE * isqrt(source.length // out.kept))
    limit = max(MAX_GROUP, source.rows * source.length // MIN_GROUPS)
    size = max(power_of_two_above(min(balanced, limit)), _smallest_group(source))
    groups = 32 * ceil_div(_reach(source), 32 * size)
    bests = builder.scratch((source.rows, groups), source.dtype)
    words = [*source.words(), bests.pointer, groups, size.bit_length() - 1]
    builder.launch(
        _HEADERS,
        template("sorting::GroupBests", source.keys, GROUP_THREADS),
        [*words, source.rows],
        blocks=ceil_div(source.rows * groups, GROUP_THREADS),
        threads=GROUP_THREADS,
        resident=GROUP_RESIDENT,
    )
    struct = template("sorting::BestOfLong", source.keys, LONG_THREADS)
    words += out.words()
    builder.launch(_HEADERS, struct, words, blocks=source.rows, threads=LONG_THREADS, resident=3)

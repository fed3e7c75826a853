"""Rows of the ops of a key-value cache. Whatever a sequence does not use is NaN or a wild page."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, NAN, Input, given, spread, varied
from tests.ops.rows import Op, call

# One dtype for the tensor-core kernel and one for the plain one.
KERNELS = ("bfloat16", "float32")
WILD_PAGES = (-1, 2**31 - 1, -(2**31), 10**6)


class Cache(NamedTuple):
    """Sequences of these lengths. With a `page_size`, their pages are shuffled among two more."""

    lengths: list[int]
    capacity: int
    page_size: int | None = None

    def pages(self):
        return -(-np.array(self.lengths, int) // self.page_size)

    def table(self):
        pages, width = self.pages(), -(-self.capacity // self.page_size)
        table = np.resize(WILD_PAGES, (len(pages), width))
        numbers = np.random.default_rng(1).permutation(pages.sum() + 2)
        table[np.arange(width) < pages[:, None]] = numbers[2:]
        return table

    def used(self):
        """For each token of each page, whether a sequence has it."""
        if self.page_size is None:
            return np.arange(self.capacity) < np.array(self.lengths, int)[:, None]
        used = np.zeros((self.pages().sum() + 2, self.page_size), bool)
        for row, length in zip(self.table(), self.lengths, strict=True):
            used[row[np.arange(length) // self.page_size], np.arange(length) % self.page_size] = (
                True
            )
        return used

    def input(self, dtype, heads, size, layout="dense", fill=varied):
        used = self.used()[:, None, :, None]

        def cached(rng, shape, dtype):
            return np.where(used[: shape[0]], fill(rng, shape, dtype), NAN)

        return Input((len(used), heads, used.shape[2], size), dtype, cached, layout)

    def options(self, index="int32", layout="dense"):
        return {} if self.page_size is None else {"page_table": given(self.table(), index, layout)}


def decode(dtype, lengths, capacity=None, page_size=None, heads=(4, 2), sizes=(64, 64), **options):
    cache = Cache(lengths, max(lengths) + 5 if capacity is None else capacity, page_size)
    layout, fill = options.pop("layout", "dense"), options.pop("fill", varied)
    index = options.pop("index", ("int32", "dense"))
    query = Input((len(lengths), heads[0], 1, sizes[0]), dtype, fill, options.pop("query", layout))
    caches = [cache.input(dtype, heads[1], size, layout, fill) for size in sizes]
    return call(query, *caches, given(lengths, *index), **cache.options(*index), **options)


def replaced(sample, place, value):
    """The sample with another argument, which `place` names or numbers."""
    if isinstance(place, str):
        return call(*sample.args, **sample.kwargs | {place: value})
    return call(*sample.args[:place], value, *sample.args[place + 1 :], **sample.kwargs)


def decode_basic(dtype):
    yield decode(dtype, [19, 0, 1, 111])
    yield decode(dtype, [989, 300, 0], 1000)


def decode_lengths(dtype):
    for page_size in (None, 16):
        yield decode(dtype, [15, 16, 17, 127, 128, 129, 255, 256, 257], 257, page_size)
        yield decode(dtype, [3, 0], 4096, page_size, sizes=(8, 8))
        # One sequence has more slots than the combining kernel takes at once.
        yield decode(dtype, [7, 6001], None, page_size, (2, 1), (8, 8))
        # So many sequences are not split, so each warp goes round its ring several times.
        yield decode(dtype, [1100] + [1] * 256, None, page_size, (1, 1), (8, 8))
        yield decode(dtype, [0, 0], 0, page_size)
        yield decode(dtype, [], 300, page_size)
    yield from (decode(dtype, [300, 5, 0], 320, size) for size in (1, 7, 256))
    yield decode(dtype, [*range(40), 2000, *range(30), 900], None, 16, (2, 1), (8, 8))
    yield decode(dtype, [2, 1] * 33_000, 2, None, (1, 1), (8, 8))


def decode_shapes(dtype):
    for heads in [(1, 1), (9, 3), (9, 1), (32, 2), (38, 2), (0, 2)]:
        yield decode(dtype, [300, 19], heads=heads)
    for layout in ("heads_inside", "batches_swapped", "padded", "upside_down"):
        yield decode(dtype, [300, 19], layout=layout)
    yield decode(dtype, [300, 19], None, 16, layout="heads_inside")
    yield decode(dtype, [300, 300], layout="broadcast")
    yield from (decode(dtype, [300, 19], layout=x) for x in ("offset", "transposed", "flipped"))
    yield from (decode(dtype, [111, 19], query=x) for x in ("offset", "stepped"))
    yield from (decode(dtype, [300, 19], scale=scale) for scale in (0.7, -0.2, 0.0))
    yield replaced(decode(dtype, [300, 19]), 0, Input((2, 4, 64), dtype))
    yield decode(dtype, [300, 19], None, 16, index=("int64", "stepped"))
    # These scores overflow both a half and a plain exponential.
    yield decode(dtype, [300, 19], fill=spread(0, 100))
    for sizes in [(19, 19), (64, 24), (80, 80), (32, 128), (256, 256), (200, 136), (320, 301)]:
        yield decode(dtype, [300, 19], sizes=sizes)


def decode_mistakes():
    for dtype in KERNELS:
        for capacity, length in [(33, 34), (33, -1), (320, 321)]:
            sample = replaced(decode(dtype, [5, 5], capacity), 3, given([5, length], "int32"))
            yield sample.raises(
                f"lengths holds {length}, .* {capacity} tokens", IndexOutOfRangeError
            )
        for page in (5, -1):
            table = given([[0, 1], [2, page]], "int32")
            sample = replaced(decode(dtype, [5, 17], 32, 16), "page_table", table)
            yield sample.raises(f"page_table holds {page}, .* 5 pages", IndexOutOfRangeError)
    good = decode("float32", [5, 5], 10)
    for place, value, cause in [
        (0, Input((2, 4, 2, 64)), "for several tokens"),
        (0, Input((4, 64)), "query has shape"),
        (0, Input((2, 4, 1, 32)), "32 features"),
        (0, Input((2, 3, 1, 64)), "cannot share"),
        (0, Input((2, 4, 1, 64), "float16"), "key_cache is float32"),
        (2, Input((2, 2, 9, 64)), "differ only in the last"),
        (3, given([5, 5]), "lengths is float32"),
        (3, given([5], "int32"), "lengths has shape"),
        ("page_table", given([0, 1], "int32"), "page_table has shape"),
        ("page_table", given([[0], [1]]), "page_table is float32"),
    ]:
        yield replaced(good, place, value).raises(cause)
    yield call(*decode("float32", [5, 5], 16, 16).args).raises("pass a page_table")


def decode_samples():
    for dtype in KERNELS:
        yield from decode_lengths(dtype)
        yield from decode_shapes(dtype)
    for page_size in (None, 16):
        yield decode("bfloat16", [4097, 111], None, page_size, (8, 2), (128, 128))
    yield from decode_mistakes()


def gathered(query, cache, lengths, page_table):
    """For each query head, its sequence's tokens in order and then zeros. Also which are tokens."""
    if page_table is not None:
        pages = cache[page_table.long().clamp(0, len(cache) - 1)]
        cache = pages.transpose(1, 2).flatten(2, 3)
    seen = (torch.arange(cache.shape[2]) < lengths[:, None])[:, None, None]
    return cache.where(seen.mT, 0).repeat_interleave(query.shape[1] // cache.shape[1], 1), seen


def decode_attention(query, key_cache, value_cache, lengths, scale=None, page_table=None):
    (key, seen), (value, _) = (
        gathered(query, cache, lengths, page_table) for cache in (key_cache, value_cache)
    )
    rows = query if query.ndim == 4 else query[:, :, None]
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        output = functional.scaled_dot_product_attention(rows, key, value, seen, scale=scale)
    return output if query.ndim == 4 else output[:, :, 0]


def decode_error(
    eps, expected, query, key_cache, value_cache, lengths, scale=None, page_table=None
):
    """A probability is off by the roundings of its score, and by one to the values' dtype."""
    key = gathered(query, key_cache, lengths, page_table)[0].abs()
    rows = (query if query.ndim == 4 else query[:, :, None]).abs()
    sizes = rows @ key.mT * abs(query.shape[-1] ** -0.5 if scale is None else scale)
    size = functional.pad(sizes, (0, 1)).amax(-1).reshape(*query.shape[:-1], 1)
    mean = decode_attention(query, key_cache, value_cache.abs(), lengths, scale, page_table)
    return (eps.stored + 8 * eps.computed * (4 + size)) * mean


def append(dtype, offsets, tokens=1, capacity=40, page_size=None, sizes=(64, 64), **options):
    """The caches are full of values, so that a stray write shows."""
    cache = Cache([offset + tokens for offset in offsets], capacity, page_size)
    layout, heads = options.get("layout", "dense"), options.get("heads", 3)
    index, (pages, rows) = options.get("index", ("int32", "dense")), cache.used().shape
    caches = [Input((pages, heads, rows, size), dtype, layout=layout) for size in sizes]
    layout = options.get("new", layout)
    new = [Input((len(offsets), heads, tokens, size), dtype, layout=layout) for size in sizes]
    return call(*caches, *new, given(offsets, *index), **cache.options(*index))


def append_basic(dtype):
    yield append(dtype, [5, 0, 39])
    yield append(dtype, [5, 0, 21], 19, page_size=16)


def append_samples():
    for page_size in (None, 1, 7):
        yield from (append("bfloat16", [7, 0, 13], n, 42, page_size) for n in (0, 1, 8, 29))
        # Too much for every block to check.
        yield append("bfloat16", [3, 0, 8] * 100, 2, 14, page_size, (8, 8))
    yield append("bfloat16", [0, 3], 1100, 1200, 4, (8, 8))
    yield append("bfloat16", [0, 1] * 33_000, 1, 2, sizes=(8, 8), heads=1)
    yield from (append("bfloat16", [], 1, page_size=size) for size in (None, 16))
    yield from (
        append("bfloat16", [5, 0], 3, sizes=x) for x in [(19, 19), (64, 24), (8, 0), (0, 8)]
    )
    for layout in ("heads_inside", "padded", "upside_down", "offset", "transposed", "flipped"):
        yield append("bfloat16", [5, 0], 19, layout=layout)
    yield from (append("bfloat16", [5, 0], 3, new=x) for x in ("broadcast", "stepped"))
    yield append("float32", [5, 0], 19, 40, 16, layout="offset", index=("int64", "stepped"))

    good, paged = append("bfloat16", [5, 0], 3), append("bfloat16", [5, 14], 3, 32, 16)
    for offset in (38, -1):
        sample = replaced(good, 4, given([5, offset], "int32"))
        yield sample.raises(f"3 tokens from offset {offset} .* 40", IndexOutOfRangeError)
    for page in (5, -1):
        sample = replaced(paged, "page_table", given([[0, 1], [2, page]], "int32"))
        yield sample.raises(f"page_table holds {page}, .* 5 pages", IndexOutOfRangeError)
    no_pages = [Input((0, 3, 16, 64), "bfloat16")] * 2
    yield call(*no_pages, *paged.args[2:], **paged.kwargs).raises("no pages", IndexOutOfRangeError)
    yield append("bfloat16", [0], 41).raises("41 tokens from offset 0", IndexOutOfRangeError)
    for place, value, cause in [
        (1, Input((2, 3, 40, 64), "bfloat16", layout="broadcast"), "share memory"),
        (2, Input((2, 3, 64), "bfloat16"), "key has shape"),
        (2, Input((2, 1, 3, 64), "bfloat16"), "key has shape"),
        (3, Input((2, 3, 2, 64), "bfloat16"), "value has shape"),
        (3, Input((2, 3, 3, 64)), "value is float32"),
        (4, given([5], "int32"), "offsets has shape"),
    ]:
        yield replaced(good, place, value).raises(cause)


def kv_cache_append(key_cache, value_cache, key, value, offsets, page_table=None):
    pages = torch.arange(len(key))[:, None]
    rows = offsets.long()[:, None] + torch.arange(key.shape[2])
    if page_table is not None:
        pages, rows = page_table[pages, rows // key_cache.shape[2]], rows % key_cache.shape[2]
    for cache, new in [(key_cache, key), (value_cache, value)]:
        cache[pages, :, rows] = new.transpose(1, 2)
    return key_cache, value_cache


OPS = [
    Op("decode_attention", decode_attention, FLOATS, decode_basic, decode_samples(), decode_error),
    Op("kv_cache_append", kv_cache_append, FLOATS, append_basic, append_samples(), writes=(0, 1)),
]

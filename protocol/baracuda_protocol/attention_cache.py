"""The ops of a key-value cache."""

from collections.abc import Sequence

from baracuda_protocol import dtypes
from baracuda_protocol.attention import MAX_LENGTH
from baracuda_protocol.errors import IndexOutOfRangeError, InvalidRequestError
from baracuda_protocol.in_place import check_writable
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import (
    MultiResult,
    Request,
    message,
    require_shape,
    require_tensor,
    shared_dtype,
)


class Cached(Request):
    """An op on two caches, with a number for each sequence that says how far into them it goes."""

    family = "attention"
    key_cache: Operand
    value_cache: Operand
    page_table: Operand | None

    def capacity(self) -> int:
        """The most tokens that a sequence can have."""
        pages = 1 if self.page_table is None else self.page_table.shape[1]
        return pages * self.key_cache.shape[2]

    def check_caches(self, sequences: int, name: str, counts: Operand) -> None:
        keys, values, table = self.key_cache.shape, self.value_cache.shape, self.page_table
        if len(keys) != 4 or len(values) != 4 or keys[:3] != values[:3]:
            raise InvalidRequestError(
                f"key_cache {keys} and value_cache {values} must both be "
                "(sequences or pages, heads, tokens, features), and differ only in the last"
            )
        require_tensor(name, counts, dtypes.INDICES, (sequences,))
        if table is not None:
            dtypes.require(table.dtype, dtypes.INDICES, "page_table")
            if table.ndim != 2 or table.shape[0] != sequences:
                raise InvalidRequestError(
                    f"page_table has shape {table.shape}, not ({sequences}, pages of a sequence)"
                )
        elif keys[0] != sequences:
            raise InvalidRequestError(
                f"the caches hold {keys[0]} sequences, not {sequences}; if those are pages, "
                "pass a page_table"
            )
        if max(self.capacity(), keys[2]) > MAX_LENGTH:
            raise InvalidRequestError("a sequence could be longer than 2**29")

    def data_error(self, status: int) -> IndexOutOfRangeError:
        """The status is twice the number at fault, plus 1 if that is a page's."""
        number, is_page = divmod(status, 2)
        return self.page_error(number) if is_page else self.count_error(number)

    def page_error(self, page: int) -> IndexOutOfRangeError:
        pages = self.key_cache.shape[0]
        return IndexOutOfRangeError(
            f"{self.op_name()}: page_table holds {page}, but there are {pages} pages"
        )

    def count_error(self, count: int) -> IndexOutOfRangeError:
        raise NotImplementedError


@message
class DecodeAttention(Cached):
    """The attention of one new token for each sequence, over the first `lengths[b]` of its cache.

    `query` is `(B, H, 1, D)` or `(B, H, D)`, and the result has its shape, with the values' last
    size. The caches are `(B, Hkv, L, D)`, and `H` is a multiple of `Hkv`. With a `page_table` of
    `(B, N)` they are `(pages, Hkv, page_size, D)`, and token `t` of sequence `b` lies in page
    `page_table[b, t // page_size]`. Nothing past a length is read, and a length of 0 gives zeros.
    """

    query: Operand
    key_cache: Operand
    value_cache: Operand
    lengths: Operand
    scale: float | None = None
    page_table: Operand | None = None

    def score_scale(self) -> float:
        return max(self.query.shape[-1], 1) ** -0.5 if self.scale is None else self.scale

    def infer(self) -> Sequence[Layout]:
        caches = {"key_cache": self.key_cache, "value_cache": self.value_cache}
        dtype, shape = shared_dtype(dtypes.FLOATS, query=self.query, **caches), self.query.shape
        if len(shape) < 3 or shape[2:-1] not in ((), (1,)):
            raise InvalidRequestError(
                f"query has shape {shape}, not (B, H, 1, D) or (B, H, D); for several tokens, "
                "use scaled_dot_product_attention"
            )
        self.check_caches(shape[0], "lengths", self.lengths)
        _, shared, _, depth = self.key_cache.shape
        if shape[-1] != depth:
            raise InvalidRequestError(f"query has {shape[-1]} features, but the keys have {depth}")
        if shape[1] and (not shared or shape[1] % shared):
            raise InvalidRequestError(f"{shape[1]} query heads cannot share {shared} heads evenly")
        return [Layout.dense((*shape[:-1], self.value_cache.shape[-1]), dtype)]

    def count_error(self, count: int) -> IndexOutOfRangeError:
        return IndexOutOfRangeError(
            f"decode_attention: lengths holds {count}, but the cache holds {self.capacity()} tokens"
        )


@message
class KvCacheAppend(Cached, MultiResult):
    """Writes the `T` tokens of sequence `b` into both caches from `offsets[b]` on, and gives both.

    `key` and `value` are `(B, Hkv, T, D)`. The caches and `page_table` are as `decode_attention`
    takes them. If any token would not fit, or its page does not exist, nothing is written.
    """

    in_place = True
    destinations = 2
    key_cache: Operand
    value_cache: Operand
    key: Operand
    value: Operand
    offsets: Operand
    page_table: Operand | None = None

    def infer(self) -> Sequence[Layout]:
        caches = {"key_cache": self.key_cache, "value_cache": self.value_cache}
        shared_dtype(dtypes.FLOATS, **caches, key=self.key, value=self.value)
        if self.key.ndim != 4:
            raise InvalidRequestError(f"key has shape {self.key.shape}, not (B, Hkv, T, D)")
        sequences, _, tokens, _ = self.key.shape
        self.check_caches(sequences, "offsets", self.offsets)
        for name, cache in zip(("key", "value"), caches.values(), strict=True):
            _, heads, _, depth = cache.shape
            require_shape((sequences, heads, tokens, depth), **{name: getattr(self, name)})
            check_writable(cache.layout)
        if tokens > self.capacity():
            raise self.count_error(0)
        if self.key.layout.size and not self.key_cache.shape[0]:
            raise IndexOutOfRangeError("the caches have no pages")
        return [cache.layout for cache in caches.values()]

    def count_error(self, count: int) -> IndexOutOfRangeError:
        return IndexOutOfRangeError(
            f"kv_cache_append: {self.key.shape[2]} tokens from offset {count} do not fit in a "
            f"cache of {self.capacity()}"
        )

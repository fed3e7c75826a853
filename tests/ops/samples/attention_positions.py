"""Rows of `rope` and `alibi`."""

import itertools

import torch
from pydantic import ValidationError

from baracuda_actor import IndexOutOfRangeError
from tests.ops.inputs import FLOATS, VIEWS, WIDTHS, Input, below, given, not_finite
from tests.ops.rows import Op, call

PAIRINGS = ("half", "adjacent")
# Sequences, heads, tokens and features. With the second, a thread takes packs of several heads.
SMALL, LARGE = (2, 3, 19, 64), (2, 7, 150, 64)


def turn(dtype, sizes=SMALL, layout="bhsd", view="dense", **options):
    b, h, s, d = sizes
    shape = {"bhsd": sizes, "bshd": (b, s, h, d), "thd": (b * s, h, d)}[layout]
    return call(Input(shape, dtype, layout=view), layout=layout, **options)


def places(*shape, limit=2_000_000, dtype="int32", layout="dense"):
    return Input(shape, dtype, below(limit), layout)


def tables(*shape, dtype="float32", layout="dense"):
    return dict.fromkeys(("cos", "sin"), Input(shape, dtype, layout=layout))


def rope_basic(dtype):
    yield turn(dtype)
    yield turn(dtype, LARGE, positions=places(2, 150), base=500_000)


def rope_samples():
    for sizes, pairing in itertools.product((SMALL, LARGE), PAIRINGS):
        b, _, s, _ = sizes
        for layout, tokens in [("bhsd", (b, s)), ("bshd", (b, s)), ("thd", (b * s,))]:
            given_rows = {"positions": places(*tokens, limit=400), **tables(400, 32)}
            for options in ({}, {"positions": places(*tokens)}, given_rows, tables(*tokens, 32)):
                yield turn("bfloat16", sizes, layout, pairing=pairing, **options)
        yield from (turn("bfloat16", sizes, view=view, pairing=pairing) for view in VIEWS)
        yield turn("bfloat16", sizes, pairing=pairing, **tables(400, 32, layout="offset"))
        yield turn("float64", sizes, pairing=pairing, **tables(1, s, 32, dtype="float16"))
    yield turn("bfloat16", LARGE, **tables(150, 32, dtype="bfloat16", layout="padded"))
    yield turn("float32", LARGE, "bshd", pairing="adjacent", positions=places(150))
    yield turn("float32", positions=places(1, 19, limit=2**33, dtype="int64", layout="stepped"))
    yield turn("float32", (1, 2, 3, 128), positions=given([-7, 100_000, 2**31 - 1], "int32"))
    for sizes in [(2, 3, 5, 2), (2, 7, 150, 70), (66_000, 1, 1, 2), (0, 3, 5, 8), (2, 3, 0, 8)]:
        yield turn("bfloat16", sizes)
    yield from rope_mistakes()


def rope_mistakes():
    for position in (9, -1):
        sample = turn(
            "bfloat16", (1, 1, 2, 8), positions=given([0, position], "int32"), **tables(9, 4)
        )
        yield sample.raises(f"position {position} .* 9 rows", IndexOutOfRangeError)
    yield turn("int32").raises("int32")
    yield turn("float32", (2, 3, 5, 7)).raises("do not make pairs")
    yield call(Input((3, 5, 8))).raises("not of layout 'bhsd'")
    yield turn("float32", pairing="odd").raises("pairing", ValidationError)
    for options, cause in [
        ({"base": 0.0}, "not a positive number"),
        ({"positions": Input((19,))}, "positions is float32"),
        ({"positions": places(2)}, "positions has shape"),
        ({"cos": Input((19, 32))}, "go together"),
        ({"base": 100.0, **tables(19, 32)}, "base has no effect"),
        (tables(19, 64), "a column for each pair"),
        ({"positions": places(19), **tables(2, 19, 32)}, "without positions"),
        (tables(18, 32), "only 18 rows"),
        ({"positions": places(19), **tables(0, 32)}, "only 0 rows"),
    ]:
        yield turn("float32", **options).raises(cause)


def factors(x, positions=None, base=10000.0, cos=None, sin=None, layout="bhsd", **options):
    """The complex number that multiplies each pair, and its angle if that is computed."""
    tokens, heads = (-2, -3) if layout == "bhsd" else (-3, -2)
    positions = torch.arange(x.shape[tokens]) if positions is None else positions.long()
    if cos is not None:
        return torch.complex(cos.double(), sin.double())[..., positions, :].unsqueeze(heads), 0
    frequencies = base ** -(torch.arange(0, x.shape[-1], 2).double() / x.shape[-1])
    angles = (positions[..., None] * frequencies).unsqueeze(heads)
    return torch.polar(torch.ones_like(angles), angles), angles


def as_complex(x, pairing="half", **options):
    x = x.double()
    return torch.complex(*(x.chunk(2, -1) if pairing == "half" else (x[..., ::2], x[..., 1::2])))


def as_features(first, second, pairing="half", **options):
    return torch.stack([first, second], -2 if pairing == "half" else -1).flatten(-2)


def rope(x, **options):
    turned = as_complex(x, **options) * factors(x, **options)[0]
    return as_features(turned.real, turned.imag, **options).to(x.dtype)


def rope_error(eps, expected, x, **options):
    """Whatever the dtype, an angle is off by only some roundings of a float64."""
    factor, angles = factors(x, **options)
    drift = 4 * eps.computed + 32 * torch.finfo(torch.float64).eps * abs(angles)
    error = (as_complex(x, **options) * factor).abs() * drift
    return as_features(error, error, **options)


def bias(dtype, shape, layout="dense", slopes="float32"):
    return call(Input(shape, dtype, layout=layout), Input(shape[-3:-2], slopes))


def alibi_basic(dtype):
    yield bias(dtype, (2, 3, 19, 64))


def alibi_samples():
    yield from (bias("float32", (2, 3, 5, width)) for width in (0, *WIDTHS))
    yield from (bias("float32", (2, 3, 19, 64), layout) for layout in VIEWS)
    yield from (bias("float32", shape) for shape in [(3, 1, 8), (2, 2, 1, 5, 8), (66_000, 2, 2)])
    yield bias("bfloat16", (2, 3, 300, 989), slopes="bfloat16")
    yield call(Input((5, 4, 8), "float32", not_finite), Input((5,), "float64", layout="flipped"))
    yield call(Input((5, 8)), Input((5,))).raises("no heads")
    yield call(Input((3, 5, 8)), Input((5,))).raises("slopes has shape")
    yield bias("int32", (3, 5, 8)).raises("scores is int32")
    yield bias("float32", (3, 5, 8), slopes="int32").raises("slopes is int32")


def biases(scores, slopes):
    queries, keys = scores.shape[-2:]
    return slopes[:, None, None] * (torch.arange(keys) - torch.arange(queries)[:, None])


def alibi(scores, slopes):
    return (scores + biases(scores, slopes)).to(scores.dtype)


def alibi_error(eps, expected, scores, slopes):
    return 2 * eps.computed * (scores.abs() + biases(scores, slopes).abs())


OPS = [
    Op("rope", rope, FLOATS, rope_basic, rope_samples(), rope_error),
    Op("alibi", alibi, FLOATS, alibi_basic, alibi_samples(), alibi_error),
]

"""Rows of the losses that compare elements, or inputs with each other."""

from torch.nn import functional

from tests.ops.inputs import FLOATS, INF, Input, given, not_finite, positive, small, spread, varied
from tests.ops.rows import Op, call

SHAPE = (6, 7)


def error(precision, expected, *args, **kwargs):
    """Terms of about 10 may cancel."""
    return 8 * precision.computed * (10 + expected.abs())


def loss(name, basic, extra):
    return Op(name, getattr(functional, name), FLOATS, basic, extra, error)


def chances(rng, shape, dtype):
    return rng.uniform(0.01, 0.99, shape)


def certain(rng, shape, dtype):
    return rng.choice([0, 0.5, 1], shape)


def signs(rng, shape, dtype):
    return rng.choice([-1, 1], shape)


def of(*fills, dtype="float32"):
    return [Input(SHAPE, dtype, fill) for fill in fills]


def basic(*fills):
    return lambda dtype: [call(*of(*fills, dtype=dtype))]


def unreduced(*fills, **options):
    return call(*of(*fills), reduction="none", **options)


def regressions():
    yield call(*of(small, small), weight=Input(SHAPE, fill=positive))
    yield call(*of(varied), Input((5,))).refused("do not broadcast")
    yield call(*of(varied, varied), weight=Input((7,))).refused("weight has shape")


def squared_errors():
    yield call(Input((6, 7), "float16"), Input((7,), layout="flipped"), reduction="sum")
    yield call(Input((0, 7)), Input((0, 7)))
    yield call(given([300.0] + [0.0] * 41, "float16"), given([0.0] * 42, "float16"))
    yield call(*of(varied, varied, dtype="int32")).refused("dtype is int32")
    yield call(*of(varied), Input(SHAPE, "complex64")).raises("target is complex64")
    yield call(*of(varied, varied), reduce=False).raises("reduce is not supported")
    yield from regressions()


def hubers():
    yield unreduced(not_finite, small, delta=2)
    yield call(*of(varied, varied), delta=0).refused("delta=0")
    yield from regressions()


def smooth_l1s():
    yield from (unreduced(small, small, beta=beta) for beta in (0, 2))
    yield call(*of(varied, varied), beta=-1).refused("beta=-1")


def binaries():
    yield call(*of(certain, certain), Input((7,), fill=positive), reduction="none")
    yield call(*of(chances), Input((7,), fill=chances)).refused("target has shape")
    yield call(*of(chances, chances), Input((2, *SHAPE))).refused("does not broadcast")


def binaries_with_logits():
    weights = {"weight": Input((6, 1), fill=positive), "pos_weight": Input((7,), fill=positive)}
    yield unreduced(small, certain, **weights)
    extremes = given([-INF, -1e4, -25, 25, 1e4, INF] * 2), given([0] * 6 + [1] * 6)
    yield call(*extremes, reduction="none")
    yield call(*of(varied, chances), pos_weight=Input((6,))).refused("does not broadcast")


def soft_margins():
    yield call(*of(spread(0, 40), certain), Input((7,), fill=positive), reduction="none")
    yield call(Input(()), Input(())).refused("no classes")


def divergences():
    yield call(*of(varied, certain), reduction="batchmean")
    yield unreduced(varied, varied, log_target=True)
    yield call(*of(varied), Input((6,))).refused("do not broadcast")


def poissons():
    counts = Input(SHAPE, "int64", lambda rng, shape, dtype: rng.poisson(1.5, shape))
    yield call(*of(certain), counts, False, True, eps=1e-3, reduction="none")
    yield call(*of(varied), Input((6,))).refused("do not broadcast")


def gaussians():
    yield call(*of(varied, varied), Input((6,), fill=certain), True, 0.25, "none")
    yield call(*of(varied, varied), 2.0)
    yield call(*of(varied, varied), -2.0).refused("var=-2.0")
    yield call(*of(varied, varied), Input((7,), fill=positive)).refused("does not fit")


def hinges():
    yield call(*of(small), Input((7,), "int64", signs), 2, reduction="none")
    yield call(*of(varied), Input((6,))).refused("do not broadcast")


def rankings():
    yield unreduced(small, small, signs, margin=1)
    yield call(*of(varied, varied), Input((7,))).refused("one rank")


def cosine_basic(dtype):
    yield call(*of(varied, varied, dtype=dtype), Input((6,), "int64", signs))


def cosines():
    rows = given([[0, 0, 0], [1, 2, 3], [1, 2, 3], [3, -1, 0]])
    yield call(rows, Input((1, 3)), given([1, -1, 0, -1]), -0.5, reduction="none")
    yield call(*of(varied, varied, signs)).refused("a vector of targets")


def triplets():
    yield unreduced(varied, varied, varied, swap=True, p=1)
    same = given([[1, 2, 3], [0, 0, 1]])
    yield call(same, same, Input((1, 3)), 9, 3, 0)
    yield call(*of(varied, varied, varied), margin=0).refused("margin=0")
    yield call(*of(varied, varied, varied), p=-1).raises("p=-1")
    yield call(*of(varied, varied), Input((7,))).refused("one rank")


OPS = [
    loss("l1_loss", basic(varied, varied), regressions()),
    loss("mse_loss", basic(varied, varied), squared_errors()),
    loss("huber_loss", basic(varied, varied), hubers()),
    loss("smooth_l1_loss", basic(varied, varied), smooth_l1s()),
    loss("binary_cross_entropy", basic(chances, chances), binaries()),
    loss("binary_cross_entropy_with_logits", basic(varied, chances), binaries_with_logits()),
    loss("multilabel_soft_margin_loss", basic(varied, certain), soft_margins()),
    loss("kl_div", basic(varied, positive), divergences()),
    loss("poisson_nll_loss", basic(varied, positive), poissons()),
    loss("gaussian_nll_loss", basic(varied, varied, positive), gaussians()),
    loss("hinge_embedding_loss", basic(varied, signs), hinges()),
    loss("margin_ranking_loss", basic(varied, varied, signs), rankings()),
    loss("cosine_embedding_loss", cosine_basic, cosines()),
    loss("triplet_margin_loss", basic(varied, varied, varied), triplets()),
]

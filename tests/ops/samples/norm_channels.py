"""Rows of the norms that work by channel."""

from torch.nn import functional

from tests.ops.inputs import FLOATS, Input, positive, spread
from tests.ops.rows import Op, call

IMAGES = (3, 6, 5, 8)


def images(dtype="float32", shape=IMAGES, layout="dense"):
    return Input(shape, dtype, spread(3, 2), layout)


def vectors(dtype="float32", count=2):
    return [Input((6,), dtype, positive) for _ in range(count)]


def error(precision, expected, *args, **kwargs):
    """Values are within ten deviations of zero, and weights are under 7."""
    return 4 * precision.computed * (70 + expected.abs())


def group_basic(dtype):
    yield call(images(dtype), 2, *vectors(dtype))


def group_norms():
    shapes = [(3, 6, 7), (3, 6, 4), (2, 6, 9000), (4, 6), (0, 6, 5)]
    yield from (call(images("bfloat16", shape), 2, *vectors()) for shape in shapes)
    yield from (call(images(layout=layout), 3) for layout in ("heads_inside", "offset"))
    yield call(images(), 6, bias=vectors()[0], eps=0.5)
    yield call(images(), 4).refused("4 groups")
    yield call(images(), 2, Input((3,))).refused("weight has shape")
    yield call(Input((6,)), 2).refused("no channels")


def batch_basic(dtype):
    yield call(images(dtype), *vectors(dtype, 4))
    yield call(images(dtype), None, None, *vectors(dtype), True)


def batch_norms():
    yield call(images("float16", layout="heads_inside"), *vectors(count=4))
    yield call(images(shape=(9, 6)), None, None, training=True, eps=0.5)
    yield call(images(shape=(0, 6)), *vectors())
    yield call(images(), None, None).refused("running_mean")
    yield call(images(shape=(1, 6)), None, None, training=True).refused("one value")
    yield call(images(), Input((5,)), Input((6,))).refused("running_mean has shape")


def instance_basic(dtype):
    yield call(images(dtype), None, None, *vectors(dtype))


def instance_norms():
    yield call(images(shape=(2, 6, 111)))
    yield call(images(), *vectors(), use_input_stats=False)
    yield call(images(), use_input_stats=False).refused("running_mean")
    yield call(images(shape=(2, 6, 1))).refused("one value")


OPS = [
    Op("group_norm", functional.group_norm, FLOATS, group_basic, group_norms(), error),
    Op("batch_norm", functional.batch_norm, FLOATS, batch_basic, batch_norms(), error),
    Op("instance_norm", functional.instance_norm, FLOATS, instance_basic, instance_norms(), error),
]

"""Random functions of tensors, which make the same choices whether they are traced or not."""

import contextlib
import operator
import random

import numpy as np

from baracuda_actor import InvalidRequestError, ops
from baracuda_actor.creation import Creation
from baracuda_protocol.dtypes import named
from tests.pipelines.support import spec, traced

DTYPES = ("float32",) * 4 + ("float16", "bfloat16", "float64", "int32", "int64", "uint8", "bool")
UNARY = (ops.neg, ops.abs, ops.relu, ops.sqrt, ops.tanh, ops.sigmoid, ops.gelu, ops.clone)
BINARY = (ops.add, ops.sub, ops.mul, ops.div, ops.maximum, ops.floor_divide, ops.lt, ops.ne)
WRITES = (operator.iadd, operator.isub, operator.imul)
MAX_SIZE = 2000


def shapes_of(seed):
    """The shapes and dtypes of two arguments, a weight, and bound state."""
    rng = random.Random(seed)
    a, b, c = (rng.choice((1, 2, 3, 4, 4, 6, 8)) for _ in range(3))
    shapes = [(a, b), (a, b), (a, b), (b, a), (b, b), (b,), (a, 1), (c, a, b), (), (0, b)]
    return [(rng.choice(shapes), rng.choice(DTYPES)) for _ in range(4)]


def arrays_of(seed, call):
    rng = np.random.default_rng([seed, call])
    return [
        np.asarray(rng.uniform(-4 * (dtype != "uint8"), 4, shape) * (rng.random(shape) < 0.8))
        .astype(np.float32)
        .astype(named(dtype))
        for shape, dtype in shapes_of(seed)
    ]


class Program:
    """Sums and products are of small whole numbers, so that their order changes nothing.

    What cannot be exact is kept apart in `rounded`, and nothing reads it.
    """

    def __init__(self, seed, gpu, tensors, numbers):
        self.rng = random.Random(seed)
        self.gpu = gpu
        self.values = list(tensors)
        self.outside = list(tensors)
        self.numbers = numbers
        self.rounded = []

    def run(self, length):
        steps = [self.unary, self.binary, self.binary, self.binary, self.cast, self.choose]
        steps += [self.viewed, self.viewed, self.write, self.write, self.repeat, self.create]
        steps += [self.reduce, self.norm, self.product, self.look_up, self.at_position]
        for _ in range(length):
            with contextlib.suppress(InvalidRequestError):
                value = self.rng.choice(steps)()
                if value is not None and value.layout.size <= MAX_SIZE:
                    self.values.append(value)
        others = self.rng.choices(self.values, k=self.rng.randrange(3))
        return [self.values[-1], *others], self.rounded

    def pick(self):
        return self.rng.choice(self.values[-2:] if self.rng.random() < 0.7 else self.values)

    def number(self):
        count, scale = self.numbers
        return self.rng.choice([2, 0.3, 1, 1.0, count, scale, scale * count + 1, count / 7])

    def partner(self, x):
        """Something that broadcasts to `x`."""
        views = [self.view(one) for one in self.rng.choices(self.values, k=4)]
        fitting = [one for one in (*self.values, *views) if _fits(one.shape, x.shape)]
        return self.rng.choice(fitting) if fitting and self.rng.random() < 0.75 else self.number()

    def view(self, x):
        rng = self.rng
        if not x.ndim:
            return rng.choice([x, x[None], ops.broadcast_to(x, (2, 3))])
        dim, other = rng.randrange(x.ndim), rng.randrange(x.ndim)
        size, before = x.shape[dim], (slice(None),) * dim
        factor = rng.choice([n for n in (1, 2, 3, 4) if x.layout.size % n == 0])
        views = [
            lambda: x,
            lambda: ops.transpose(x, dim, other),
            lambda: x[(*before, slice(None, None, rng.choice([-1, -2, 2])))],
            lambda: x[(*before, slice(rng.randint(0, size), None, rng.choice([1, -1])))],
            lambda: x[(*before, slice(max(size - 1, 1)))],
            lambda: x[(*before, rng.randrange(size))] if size else x,
            lambda: ops.reshape(x, (x.layout.size // factor, factor)),
            lambda: ops.reshape(x, (x.layout.size,)),
            lambda: ops.diagonal(x, rng.randint(-1, 1), dim, other) if dim != other else x,
            lambda: ops.sliding_window(x, dim, min(size, 2), rng.randint(1, 2)),
            lambda: ops.broadcast_to(x, (2, *x.shape)),
            lambda: ops.unsqueeze(x, dim),
        ]
        return rng.choice(views)()

    def viewed(self):
        return self.view(self.view(self.pick()))

    def unary(self):
        return self.rng.choice(UNARY)(self.view(self.pick()))

    def binary(self):
        x = self.pick()
        return self.rng.choice(BINARY)(*self.rng.sample([x, self.partner(x)], 2))

    def cast(self):
        x, dtype = self.pick(), self.rng.choice(DTYPES)
        if "int" in dtype and x.dtype.kind not in "iub":
            x = ops.where(ops.abs(x) < 100, ops.abs(x), 7)  # The rest have no defined result.
        return ops.cast(x, dtype)

    def choose(self):
        x = self.pick()
        return ops.where(x > 0.5, self.partner(x), self.partner(x))

    def repeat(self):
        """The same op twice, and at times a write between the two."""
        x, function = self.pick(), self.rng.choice(UNARY)
        first = function(x)
        if self.rng.random() < 0.5:
            self.write(self.rng.choice([x, first]))
        return first - 2 * function(x)

    def create(self):
        shape, dtype = self.pick().shape, self.rng.choice(DTYPES)
        kind = self.rng.randrange(4)
        if kind == 0:
            return self.gpu.full(shape, self.rng.randrange(4), dtype=dtype)
        if kind == 1:
            made = self.gpu.empty(shape, dtype=dtype)
            made[...] = self.numbers[0]
            return made
        return self.gpu.zeros(shape, dtype=dtype) if kind == 2 else self.gpu.arange(sum(shape))

    def write(self, whole=None):
        if whole is None:
            whole = self.rng.choice([self.pick(), self.rng.choice(self.outside)])
        target = self.view(whole)
        source = self.partner(target)
        if self.rng.random() < 0.5:
            source = source * 2
        if self.rng.random() < 0.3 and target.dtype.kind not in "iu":
            target[...] = source
        else:
            target[...] = self.rng.choice(WRITES)(target, source)

    def whole_numbers(self, x, dtype="float32"):
        return ops.cast(ops.where(x > 0.5, 2, -1), dtype)

    def reduce(self):
        x = self.view(self.whole_numbers(self.pick(), self.rng.choice(["float32", "int32"])))
        dims = self.rng.sample(range(x.ndim), self.rng.randint(0, x.ndim))
        return self.rng.choice([ops.sum, ops.mean])(x, dims, self.rng.random() < 0.5)

    def norm(self):
        x = self.view(self.whole_numbers(self.pick()) * 0.5)
        if not x.ndim or not x.layout.size or self.rng.random() < 0.4:
            self.rounded.append(ops.softmax(x, self.rng.randrange(max(x.ndim, 1))))
        else:
            weight = self.rng.choice([None, x[(0,) * (x.ndim - 1)], self.gpu.ones(x.shape[-1])])
            norm = self.rng.choice([ops.layer_norm, ops.rms_norm])
            self.rounded.append(norm(x, x.shape[-1:], weight, eps=0.1))

    def product(self):
        x = self.view(self.whole_numbers(self.pick()))
        if not x.ndim:
            return None
        others = [one for one in self.values if one.ndim == 2 and one.shape[1] == x.shape[-1]]
        weight = self.whole_numbers(self.rng.choice([*others, x]))
        if weight.ndim != 2:
            weight = ops.reshape(weight, (-1, x.shape[-1]))[:5]
        y = ops.linear(x, weight) if self.rng.random() < 0.5 else x @ weight.T
        if self.rng.random() < 0.2:
            x[...] = 1
        if self.rng.random() < 0.7:
            bias = self.gpu.arange(y.shape[-1] + 1, dtype="float32")
            y = ops.add(*self.rng.sample([y, self.rng.choice([bias[1:], bias[:-1]])], 2))
        if self.rng.random() < 0.2:
            self.rounded.append(ops.gelu(y, "tanh"))
            return None
        return ops.relu(y) if self.rng.random() < 0.5 else y

    def look_up(self):
        table = ops.reshape(self.gpu.arange(6, dtype="float32"), (3, 2))
        return ops.embedding(ops.where(self.pick() > 0.5, 2, 1), table)

    def at_position(self):
        x = self.view(self.rng.choice([self.pick(), *self.outside]))
        if not x.ndim or not len(x) or x.layout.may_overlap:
            return None
        position = self.numbers[0] % len(x)
        if self.rng.random() < 0.5:
            x[position] = x[-1] * 2 if self.rng.random() < 0.5 else x[0]
        return ops.clone(x[position])


def _fits(shape, target):
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


class Maker(Creation):
    """Gives a trace the ops that take no tensor."""

    def __init__(self, owner):
        self.submit = owner.submit


def random_graph(seed, parts=1):
    def function(count, scale, *tensors):
        program = Program(seed, Maker(count.owner), tensors, (count, scale))
        return [program.run(10) for _ in range(parts)]

    return traced(function, int, float, *(spec(*x, dtype=dtype) for x, dtype in shapes_of(seed)))

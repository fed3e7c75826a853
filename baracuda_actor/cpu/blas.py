"""Twins of the blas family."""

from collections.abc import Callable
from typing import Any

import numpy as np

from baracuda_actor.cpu.arrays import convert, values, widened
from baracuda_actor.cpu.elementwise import apply, array_of
from baracuda_actor.cpu.functors import FUNCTIONS
from baracuda_actor.cpu.twin import prepared, twin
from baracuda_actor.staging import Array
from baracuda_protocol import Asum, Dot, Ger, Linear, Matmul, Nrm2, ScaledMatmul, dtypes
from baracuda_protocol.blas import Update, function_of
from baracuda_protocol.blas_vectors import Extreme
from baracuda_protocol.operand import Operand


@twin.register
def _matmul(request: Matmul) -> Any:
    return widened(request.input) @ widened(request.other)


@twin.register
def _linear(request: Linear) -> Any:
    result = widened(request.input) @ widened(request.weight).T
    if request.bias is not None:
        result = result + widened(request.bias)
    return FUNCTIONS[function_of(request.activation)](result)


@twin.register
def _update(request: Update) -> Any:
    left, right, addend = request.terms()
    product = (widened(left) @ widened(right)).reshape(request.product_shape())
    alpha, beta = (convert(array_of(x), product.dtype) for x in (request.alpha, request.beta))
    result = FUNCTIONS["Add"](0, product, alpha)
    return result if addend is None or beta == 0 else result + beta * widened(addend)


@prepared.register
def _ger(outline: Ger) -> Callable[[Any], Array]:
    """Its operands are not its fields, as those of other elementwise ops are."""
    function, dtype = outline.function(), outline.result_dtype()
    return lambda request: apply(
        function, [(array_of(x), dtype) for x in request.operands().values()], dtype
    )


@twin.register
def _scaled_matmul(request: ScaledMatmul) -> Any:
    # float64 holds any total of 8-bit integers exactly, and NumPy multiplies it quickly.
    result = widened(request.a).astype(np.float64) @ widened(request.b).astype(np.float64)
    bias = np.zeros((), np.float32) if request.bias is None else values(request.bias)
    early, late = (bias, 0) if dtypes.is_exact(bias.dtype) else (0, bias)
    result = (result + early).astype(np.float32)
    for name in ("scale_a", "scale_b"):
        if isinstance(scale := getattr(request, name), Operand):
            scale = Operand(request.scale_layout(name), scale.handle)
        result = result * array_of(scale).astype(np.float32)
    return FUNCTIONS[function_of(request.activation)](result + late)


def _taxicab(x: Operand) -> Array:
    sizes: Array = abs(widened(x).real) + abs(widened(x).imag)
    return sizes


@twin.register
def _dot(request: Dot) -> Any:
    x = widened(request.x)
    return np.sum((x.conj() if request.conjugate else x) * widened(request.y))


@twin.register
def _asum(request: Asum) -> Any:
    return _taxicab(request.x).sum()


@twin.register
def _nrm2(request: Nrm2) -> Any:
    sizes = abs(widened(request.x)).astype(np.float64)
    largest = sizes.max(initial=0)
    return largest * np.sqrt(np.square(sizes / largest).sum()) if 0 < largest < np.inf else largest


@twin.register
def _extreme(request: Extreme) -> Any:
    return np.argmax(request.sign * _taxicab(request.x))

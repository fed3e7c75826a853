"""Gradients of the activation functions. At a kink, each takes the side that PyTorch does."""

import math
from collections.abc import Callable
from typing import Any

from baracuda_actor import ops
from baracuda_actor.gradients.elementwise import only, unless
from baracuda_actor.gradients.rules import POINTWISE
from baracuda_actor.tensor import Tensor

_CUBIC = 0.044715


def _relu(g: Tensor, x: Tensor) -> Tensor:
    return unless(x <= 0, g)


def _hardtanh(g: Tensor, x: Tensor, low: Any, high: Any) -> Tensor:
    return unless((x <= low) | (x >= high), g)


def _shrink(g: Tensor, x: Tensor, lambd: Tensor) -> Tensor:
    return unless(abs(x) <= lambd, g)


def _elu(g: Tensor, x: Tensor, alpha: Any) -> Tensor:
    return ops.where(x > 0, g, g * alpha * ops.exp(x))


def _silu(g: Tensor, x: Tensor) -> Tensor:
    return g * ops.sigmoid(x) * (1 + x * ops.sigmoid(-x))


def _mish(g: Tensor, x: Tensor) -> Tensor:
    gate = ops.tanh(ops.softplus(x, threshold=40))
    return g * (gate + x * ops.sigmoid(x) * (1 - gate * gate))


def _hardswish(g: Tensor, x: Tensor) -> Tensor:
    return unless(x <= -3, ops.where(x < 3, g * (x / 3 + 0.5), g))


def _softplus(g: Tensor, x: Tensor, beta: Tensor, threshold: Tensor) -> Tensor:
    return ops.where(x * beta > threshold, g, g * ops.sigmoid(x * beta))


def _gelu(g: Tensor, x: Tensor) -> Tensor:
    density = ops.exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    return g * (0.5 * ops.erfc(x * -math.sqrt(0.5)) + x * density)


def _gelu_tanh(g: Tensor, x: Tensor) -> Tensor:
    scale, squares = math.sqrt(2 / math.pi), x * x
    gate = ops.tanh(scale * x * (1 + _CUBIC * squares))
    return 0.5 * g * (1 + gate + x * (1 - gate * gate) * scale * (1 + 3 * _CUBIC * squares))


def _gated(activation: Callable[..., Tensor], backward: Callable[..., Tensor]) -> Any:
    return lambda g, x, gate: (g * activation(gate), backward(g * x, gate))


POINTWISE.update(
    Relu=_relu,
    Relu6=lambda g, x: _hardtanh(g, x, 0, 6),
    Hardtanh=_hardtanh,
    Threshold=lambda g, x, threshold, value: unless(x <= threshold, g),
    LeakyRelu=lambda g, x, slope: ops.where(x > 0, g, g * slope),
    Elu=_elu,
    Selu=lambda g, x: 1.0507009873554805 * _elu(g, x, 1.6732632423543772),
    Silu=_silu,
    Mish=_mish,
    Hardsigmoid=lambda g, x: only(abs(x) < 3, g / 6),
    Hardswish=_hardswish,
    Softsign=lambda g, x: g / ops.square(1 + abs(x)),
    Tanhshrink=lambda g, x: g * ops.square(ops.tanh(x)),
    Hardshrink=_shrink,
    Softshrink=_shrink,
    Softplus=_softplus,
    Gelu=_gelu,
    GeluTanh=_gelu_tanh,
    Swiglu=_gated(ops.silu, _silu),
    Geglu=_gated(ops.gelu, _gelu),
    Reglu=_gated(ops.relu, _relu),
)

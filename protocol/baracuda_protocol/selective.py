"""What the messages of backward kernels share."""

from collections.abc import Sequence
from typing import Any

from baracuda_protocol.errors import InvalidRequestError
from baracuda_protocol.layout import Layout
from baracuda_protocol.operand import Operand
from baracuda_protocol.request import MultiResult


class Selective(MultiResult):
    """It gives the gradients of the fields that `wrt` names, in that order."""

    wrt: tuple[str, ...]

    def gradient_layouts(self, *differentiable: str) -> list[Layout]:
        tensors = {name: x for name in differentiable if (x := getattr(self, name)) is not None}
        if not 0 < len(self.wrt) == len(tensors.keys() & self.wrt):
            raise InvalidRequestError(f"wrt is {self.wrt}, but must be some of {tuple(tensors)}")
        return [Layout.dense(tensors[name].shape, tensors[name].dtype) for name in self.wrt]

    def pack(self, results: Sequence[Any]) -> Any:
        return tuple(results)


def check_grad(grad: Operand, result: Layout) -> None:
    if (grad.shape, grad.dtype) != (result.shape, result.dtype):
        raise InvalidRequestError(
            f"grad is {grad.dtype} {grad.shape}, but must be {result.dtype} {result.shape}"
        )

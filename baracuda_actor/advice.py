"""What to write in place of the names that PyTorch and NumPy have, and this package lacks.

Each such name is a descriptor that raises `AttributeError`, so `hasattr` stays false. A class with
`__getattr__` would need no list of them, but every attribute that it does have would be slower.
"""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from baracuda_protocol import dtypes


def _each(table: Mapping[str, str]) -> dict[str, str]:
    """A key may be several names, each of which takes the place of `{}` in the advice."""
    return {x: advice.replace("{}", x) for names, advice in table.items() for x in names.split()}


_GRADIENTS = "gradients come from `ba.value_and_grad(fn)`, which needs no marks on tensors"
_OPS = _each(
    {
        "max": "use `ops.amax`, `ops.argmax`, or for two tensors `ops.maximum`",
        "min": "use `ops.amin`, `ops.argmin`, or for two tensors `ops.minimum`",
        "mm bmm mv": "use `@`, or `ops.matmul`",
        "einsum tensordot": "use `@` with `permute` and `reshape`",
        "outer": "use `a[:, None] * b`",
        "concat concatenate hstack vstack": "use `ops.cat`",
        "chunk": "use `ops.split`, which takes the size of a piece",
        "unbind": "iterate over the tensor, after `transpose` for another dimension",
        "clip clamp_min clamp_max": "use `ops.clamp`",
        "norm": "use `ops.vector_norm`",
        "power": "use `**`, or `ops.pow`",
        "expand_dims": "use `ops.unsqueeze`",
        "swapaxes": "use `ops.transpose`",
        "movedim moveaxis": "use `ops.permute`",
        "tile": "use `ops.repeat`",
        "repeat_interleave": "use `unsqueeze`, `broadcast_to` and then `flatten`",
        "take_along_dim take_along_axis": "use `ops.gather`",
        "multinomial": "`ops.sample_tokens` draws from logits",
        "inverse": "use `ops.inv`",
        "allclose equal": "compare on the host, after `await x.numpy()`",
    }
)
_CREATION = _each(
    {
        "tensor as_tensor from_numpy array asarray": "use `await gpu.upload(data)`",
        "zeros_like": "use `gpu.zeros(x.shape, dtype=x.dtype)`",
        "ones_like": "use `gpu.ones(x.shape, dtype=x.dtype)`",
        "empty_like": "use `gpu.empty(x.shape, dtype=x.dtype)`",
        "full_like": "use `gpu.full(x.shape, value, dtype=x.dtype)`",
        "rand_like": "use `gpu.rand(x.shape, dtype=x.dtype)`",
        "randn_like": "use `gpu.randn(x.shape, dtype=x.dtype)`",
        "randint": 'use `(gpu.rand(size) * high).to("int64")`',
        "randperm": "use `gpu.rand(n).argsort()`",
        "manual_seed": "each random op takes its own `seed=`",
    }
)
_OF_A_SERVICE = "empty zeros ones full eye arange linspace rand randn upload from_dlpack pipeline"
_MODULES = _each(
    {
        _OF_A_SERVICE: "it is a method of the service: `gpu.{}(...)`",
        " ".join(dtypes.STORABLE): 'a dtype is NumPy\'s, or a name such as "{}"',
        "grad no_grad autograd": _GRADIENTS,
        "linalg nn": "every op is directly in `ops`",
    }
)
_CASTS = {"float": "float32", "double": "float64", "half": "float16", "bfloat16": "bfloat16"}
_CASTS |= {"long": "int64", "int": "int32", "bool": "bool"}
_TENSORS = {name: f'use `x.to("{dtype}")`' for name, dtype in _CASTS.items()} | _each(
    {
        "max": "use `x.amax(dim)` for the values, and `x.argmax(dim)` for their indices",
        "min": "use `x.amin(dim)` for the values, and `x.argmin(dim)` for their indices",
        "size": "use `x.shape`, `x.shape[dim]` or `x.numel()`",
        "dim": "use `x.ndim`",
        "stride": "use `x.strides`",
        "nbytes itemsize element_size": "use `x.dtype.itemsize` and `x.numel()`",
        "view view_as reshape_as unflatten": "use `x.reshape(shape)`, a view where possible",
        "expand expand_as": "use `x.broadcast_to(shape)`",
        "ravel": "use `x.flatten()`",
        "t": "use `x.T`",
        "type type_as": "use `x.to(dtype)`",
        "copy": "use `x.clone()`",
        "unfold": "use `ops.sliding_window(x, ...)`",
        "where": "use `ops.where(condition, x, other)`",
        "cpu get": "`await x.numpy()` copies it to the host",
        "cuda": "it is on its service's device already",
        "detach data": "it holds no graph; to `ba.value_and_grad`, later arguments are constants",
        "backward grad requires_grad requires_grad_": _GRADIENTS,
        "copy_ fill_ fill zero_": "assign to `x[...]`",
        "add_ sub_ mul_ div_ addcmul_ addcdiv_": "use `+=`, `-=`, `*=` or `/=`",
        "masked_fill_": "use `x[mask] = number`",
        "clamp_ relu_ scatter_ scatter_add_ index_add_": "assign the op's result to `x[...]`",
        "new_zeros new_ones new_empty new_full": "use `gpu.zeros(shape, dtype=x.dtype)` or its kin",
    }
)
_CLOSING = {
    "close": "use `await aclose()`, or `async with`",
    "__enter__": "use `async with`; synchronous code has `ba.blocking()`",
}


class _Absent:
    def __init__(self, name: str, advice: str) -> None:
        self._name = name
        self.__doc__ = advice

    def __get__(self, instance: object, kind: type) -> NoReturn:
        raise AttributeError(f"{kind.__name__} has no attribute {self._name!r}; {self.__doc__}")


class _Unsettable(_Absent):
    def __set__(self, instance: object, value: object) -> NoReturn:
        self.__get__(instance, type(instance))


class _Advising:
    __slots__ = ()

    def __dir__(self) -> Iterable[str]:
        names = super().__dir__()
        return [x for x in names if not isinstance(inspect.getattr_static(self, x, 0), _Absent)]


class NotOfTensors(_Advising):
    """Names that a tensor does not have."""

    __slots__ = ()

    @classmethod
    def __torch_function__(cls, function: Any, *args: Any, **kwargs: Any) -> NoReturn:
        """PyTorch's own words are "must be Tensor, not Tensor"."""
        raise TypeError(
            "PyTorch was given a tensor of baracuda_actor; use `ops`, share it by "
            "`torch.from_dlpack(await x)`, or run PyTorch's code in `gpu.function`"
        )

    def __deepcopy__(self, memo: object) -> NoReturn:
        raise TypeError("a tensor's values are on the device; `x.clone()` copies them there")


class NotOfServices(_Advising):
    """Names that a service or a session does not have."""


class NotOfPools(_Advising):
    """Names that a pool does not have."""


class NotOfPortals(_Advising):
    """Names that a portal does not have."""


def _advise(kind: type, table: Mapping[str, str], absent: type[_Absent] = _Absent) -> None:
    for name, advice in table.items():
        setattr(kind, name, absent(name, advice))


_advise(NotOfServices, _CREATION | _CLOSING | {"download": "use `await x.numpy()`"})
_advise(NotOfPools, _CLOSING | _each({_OF_A_SERVICE: "use `async with pool.session() as gpu`"}))
_advise(NotOfPortals, _each({_OF_A_SERVICE: "`portal.call(fn)` gives the service to `fn`"}))


def advise_on_ops(namespace: dict[str, Any]) -> None:
    """Completes the module of ops, and points to it from the methods that a tensor lacks."""
    names = (name for name in namespace if name[0] != "_")
    functions = {name: f"use `ops.{name}(x, ...)`" for name in names}
    _advise(NotOfTensors, functions | _OPS | _TENSORS, _Unsettable)

    def refuse(name: str) -> NoReturn:
        raise not_in_module(namespace["__name__"], name, "docs/ops.md lists the ops")

    namespace["__getattr__"] = refuse


def not_in_module(module: str, name: str, otherwise: str | None) -> AttributeError:
    advice = (_OPS | _CREATION | _MODULES).get(name, otherwise)
    return AttributeError(
        f"module {module!r} has no attribute {name!r}" + (f"; {advice}" if advice else "")
    )

"""Plans `interpolate` and its gradient."""

from baracuda_protocol.vision_sampling import Interpolate, InterpolateBackward
from kernels_cuda.geometry import ceil_div
from kernels_cuda.plan import Builder, planner
from kernels_cuda.pooling import Part, as_planes, part, pool
from kernels_cuda.pooling_copies import copying


@planner.register
def _interpolate(request: Interpolate, builder: Builder) -> None:
    x, (out,) = as_planes(builder, builder.tensor(request.input), 2), builder.results
    struct = part("Resized", request.taps(), request.coordinate_dtype())
    axes = [
        Part(struct, [stride, axis.length, axis.step, axis.half])
        for axis, stride in zip(request.axes(), x.layout.strides[1:], strict=True)
    ]
    action = Part(part("Summed", x.dtype), [x.pointer, out.pointer])
    action = copying(x, out) if request.taps() == 1 else action
    pool(builder, x.layout, out.layout.shape[2:], axes, action)


@planner.register
def _interpolate_backward(request: InterpolateBackward, builder: Builder) -> None:
    grad, (out,) = as_planes(builder, builder.tensor(request.grad), 2), builder.results
    struct = part("Unresized", taps := request.taps(), request.coordinate_dtype())
    axes = [
        Part(
            struct,
            [stride, length, step, half, count, 1 / step if step else 0.0],
            ceil_div(taps * count, length),
            2 * count,
        )
        for (length, count, step, half), stride in zip(
            request.axes(), grad.layout.strides[1:], strict=True
        )
    ]
    action = Part(part("Summed", grad.dtype), [grad.pointer, out.pointer])
    pool(builder, grad.layout, request.lengths, axes, action)

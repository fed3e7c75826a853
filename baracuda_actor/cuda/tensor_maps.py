"""The driver's calls that encode a tensor map. They take every array innermost first."""

import struct
from collections.abc import Callable, Sequence

from cuda.bindings import driver

from baracuda_actor.program import Word
from kernels_cuda.calls import TensorMap

SIZE = 128

_TYPES = driver.CUtensorMapDataType
_BY_ITEMSIZE = {  # Copying needs only the size.
    1: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT8,
    2: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT16,
    4: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT32,
    8: _TYPES.CU_TENSOR_MAP_DATA_TYPE_UINT64,
}
_SWIZZLES = {
    0: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_NONE,
    32: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_32B,
    64: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_64B,
    128: driver.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
}
_INTERLEAVE = driver.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE
_PROMOTION = driver.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_128B
_ZERO_FILL = driver.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE


def encoding(
    described: TensorMap, address: Word, block: Callable[..., int]
) -> tuple[str, list[Word]]:
    """The function, and its arguments after the first. `block` gives an address for words."""

    def array(kind: str, values: Sequence[int]) -> int:
        packed = struct.pack(f"{len(values)}{kind}0Q", *reversed(values))
        return block(*struct.unpack(f"{len(packed) // 8}Q", packed))

    rank = len(described.shape)
    tensor = [int(_BY_ITEMSIZE[described.itemsize]), rank, address]
    tensor += [array("Q", described.shape), array("Q", described.strides)]
    modes = map(int, (_INTERLEAVE, _SWIZZLES[described.swizzle], _PROMOTION, _ZERO_FILL))
    if described.windows is None:
        walk = [array("I", described.box), array("I", (1,) * rank)]
        return "cuTensorMapEncodeTiled", [*tensor, *walk, *modes]
    (lower, upper, steps), (pixels, channels) = described.windows, described.box
    walk = [array("i", lower), array("i", upper), channels, pixels, array("I", (1, *steps, 1))]
    return "cuTensorMapEncodeIm2col", [*tensor, *walk, *modes]

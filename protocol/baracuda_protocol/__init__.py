"""The messages of baracuda-actor: one frozen pydantic type for each op."""

# isort: skip_file
# fmt: off
from baracuda_protocol.attention import ScaledDotProductAttention
from baracuda_protocol.attention_cache import DecodeAttention, KvCacheAppend
from baracuda_protocol.attention_positions import Alibi, Rope
from baracuda_protocol.backward import Backward
from baracuda_protocol.blas import Geam, Gemm, Gemv, Ger, Linear, Matmul, ScaledMatmul, Syrk, Trsm
from baracuda_protocol.blas_vectors import (
    Asum, Axpy, Copy, Dot, Iamax, Iamin, Nrm2, Rot, Scal, Swap,
)
from baracuda_protocol.counting import Bincount, OneHot
from baracuda_protocol.elementwise import (
    Abs, Add, Cast, Cube, Div, FloorDivide, Fmod, Mul, Neg, Pow, Reciprocal, Remainder, Square, Sub,
)
from baracuda_protocol.elementwise_activations import (
    Elu, Geglu, Gelu, Glu, Hardshrink, Hardsigmoid, Hardswish, Hardtanh, LeakyRelu, Mish, Prelu,
    Reglu, Relu, Relu6, Selu, Silu, Softplus, Softshrink, Softsign, Swiglu, Tanhshrink, Threshold,
)
from baracuda_protocol.elementwise_logic import (
    BitwiseAnd, BitwiseLeftShift, BitwiseNot, BitwiseOr, BitwiseRightShift, BitwiseXor, Clamp, Eq,
    Fmax, Fmin, Ge, Gt, Isfinite, Isinf, Isnan, Le, LogicalAnd, LogicalNot, LogicalOr, LogicalXor,
    Lt, MaskedFill, Maximum, Minimum, Ne, Where,
)
from baracuda_protocol.elementwise_math import (
    Acos, Acosh, Angle, Asin, Asinh, Atan, Atan2, Atanh, Cbrt, Ceil, Complex, Conj, Copysign, Cos,
    Cosh, Erf, Erfc, Exp, Exp2, Expm1, Floor, Frac, Hypot, Imag, Lgamma, Log, Log10, Log1p, Log2,
    Logit, Nextafter, Real, Round, Rsqrt, Sigmoid, Sign, Sin, Sinh, Sqrt, Step, Tan, Tanh, Trunc,
)
from baracuda_protocol.elementwise_sums import Addcdiv, Addcmul, Affine, Fma, Lerp
from baracuda_protocol.fft import (
    Fft, Fft2, Fftn, Fftshift, Ifft, Ifft2, Ifftn, Ifftshift, Irfft, Irfft2, Irfftn, Rfft, Rfft2,
    Rfftn,
)
from baracuda_protocol.fields import Int, Scalar
from baracuda_protocol.gguf import GgufDequantize, GgufLinear
from baracuda_protocol.index import Embedding, Gather, IndexSelect, WriteSlice
from baracuda_protocol.index_scatter import IndexAdd, Scatter, ScatterAdd
from baracuda_protocol.index_segments import EmbeddingBag, SegmentReduce
from baracuda_protocol.layout import Layout
from baracuda_protocol.loss_classes import (
    CrossEntropy, MultiMarginLoss, MultilabelMarginLoss, NllLoss,
)
from baracuda_protocol.loss_ctc import CtcLoss
from baracuda_protocol.loss_elements import (
    BinaryCrossEntropy, BinaryCrossEntropyWithLogits, GaussianNllLoss, HingeEmbeddingLoss,
    HuberLoss, KlDiv, L1Loss, MseLoss, MultilabelSoftMarginLoss, PoissonNllLoss, SmoothL1Loss,
)
from baracuda_protocol.loss_entropy import LinearCrossEntropy
from baracuda_protocol.loss_pairs import CosineEmbeddingLoss, MarginRankingLoss, TripletMarginLoss
from baracuda_protocol.moe import MoeLinear
from baracuda_protocol.norm import GroupNorm, LayerNorm, LogSoftmax, Normalize, RmsNorm, Softmax
from baracuda_protocol.norm_channels import BatchNorm, InstanceNorm
from baracuda_protocol.operand import Operand
from baracuda_protocol.quant import Dequantize, DynamicQuantize, FakeQuantize, LinearW8a8, Quantize
from baracuda_protocol.random import (
    ApplyTokenPenalty, Bernoulli, Dropout, GumbelSoftmax, Rand, Randn, SampleTokens,
)
from baracuda_protocol.reduce import (
    All, Amax, Amin, Any, Argmax, Argmin, CountNonzero, Logsumexp, Mean, Prod, ReduceTo, Std, Sum,
    Trace, Var, VectorNorm,
)
from baracuda_protocol.request import Request, message
from baracuda_protocol.scan import Cummax, Cummin, Cumprod, Cumsum, Logcumsumexp
from baracuda_protocol.selection import Nonzero, UniqueConsecutive
from baracuda_protocol.shape import (
    Arange, Clone, Contiguous, Empty, Eye, Full, Linspace, Ones, Reshape, Zeros,
)
from baracuda_protocol.shape_joins import Cat, Stack
from baracuda_protocol.shape_moves import DiagEmbed, Flip, Pad, Repeat, Roll, Tril, Triu
from baracuda_protocol.solver import (
    Cholesky, Eig, Eigh, Eigvalsh, Geqrf, Inv, LuFactor, Qr, Slogdet, Svd, SvdTruncated, Svdvals,
)
from baracuda_protocol.solver_systems import (
    CholeskySolve, Lstsq, LuSolve, Ormqr, Solve, SolveTriangular,
)
from baracuda_protocol.sort import Argsort, Histc, Searchsorted, Sort, Topk
from baracuda_protocol.sparsemax import Sparsemax
from baracuda_protocol.views import (
    BroadcastTo, Diagonal, Narrow, Permute, SlidingWindow, Split, Squeeze, Transpose, Unsqueeze,
)
from baracuda_protocol.vision import AffineGrid, PixelShuffle, PixelUnshuffle
from baracuda_protocol.vision_fold import Fold
from baracuda_protocol.vision_pools import (
    AdaptiveAvgPool1d, AdaptiveAvgPool2d, AdaptiveAvgPool3d, AdaptiveMaxPool1d, AdaptiveMaxPool2d,
    AdaptiveMaxPool3d, FractionalMaxPool2d, FractionalMaxPool3d,
)
from baracuda_protocol.vision_sampling import GridSample, Interpolate
from baracuda_protocol.vision_regions import RoiAlign, RoiPool
from baracuda_protocol.vision_suppression import Nms
from baracuda_protocol.vision_windows import Conv1d, Conv2d, LpPool1d, LpPool2d, Unfold

__all__ = [
    "Abs", "Acos", "Acosh", "AdaptiveAvgPool1d", "AdaptiveAvgPool2d", "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d", "AdaptiveMaxPool2d", "AdaptiveMaxPool3d",
    "Add", "Addcdiv", "Addcmul", "Affine", "AffineGrid", "Alibi", "All",
    "Amax", "Amin", "Angle", "Any", "ApplyTokenPenalty", "Arange", "Argmax", "Argmin", "Argsort",
    "Asin", "Asinh", "Asum", "Atan", "Atan2", "Atanh", "Axpy", "Backward", "BatchNorm", "Bernoulli",
    "BinaryCrossEntropy", "BinaryCrossEntropyWithLogits", "Bincount", "BitwiseAnd",
    "BitwiseLeftShift", "BitwiseNot", "BitwiseOr", "BitwiseRightShift", "BitwiseXor", "BroadcastTo",
    "Cast", "Cat", "Cbrt", "Ceil", "Cholesky", "CholeskySolve", "Clamp", "Clone", "Complex", "Conj",
    "Contiguous", "Conv1d", "Conv2d", "Copy", "Copysign", "Cos", "Cosh", "CosineEmbeddingLoss",
    "CountNonzero", "CrossEntropy", "CtcLoss", "Cube", "Cummax", "Cummin", "Cumprod", "Cumsum",
    "DecodeAttention", "Dequantize", "DiagEmbed", "Diagonal", "Div", "Dot", "Dropout",
    "DynamicQuantize", "Eig", "Eigh", "Eigvalsh", "Elu", "Embedding", "EmbeddingBag", "Empty", "Eq",
    "Erf", "Erfc", "Exp", "Exp2", "Expm1", "Eye", "FakeQuantize", "Fft", "Fft2", "Fftn", "Fftshift",
    "Flip", "Floor", "FloorDivide", "Fma", "Fmax", "Fmin", "Fmod", "Fold", "Frac",
    "FractionalMaxPool2d", "FractionalMaxPool3d", "Full", "Gather",
    "GaussianNllLoss", "Ge", "Geam", "Geglu", "Gelu", "Gemm", "Gemv", "Geqrf", "Ger",
    "GgufDequantize", "GgufLinear", "Glu", "GridSample",
    "GroupNorm", "Gt", "GumbelSoftmax", "Hardshrink",
    "Hardsigmoid", "Hardswish", "Hardtanh", "HingeEmbeddingLoss", "Histc", "HuberLoss", "Hypot",
    "Iamax", "Iamin", "Ifft", "Ifft2", "Ifftn", "Ifftshift", "Imag", "IndexAdd", "IndexSelect",
    "InstanceNorm", "Int", "Interpolate",
    "Inv", "Irfft", "Irfft2", "Irfftn", "Isfinite", "Isinf", "Isnan",
    "KlDiv", "KvCacheAppend", "L1Loss", "LayerNorm", "Layout", "Le", "LeakyRelu", "Lerp", "Lgamma",
    "Linear", "LinearCrossEntropy",
    "LinearW8a8", "Linspace", "Log", "Log1p", "Log2", "Log10", "LogSoftmax",
    "Logcumsumexp", "LogicalAnd", "LogicalNot", "LogicalOr", "LogicalXor", "Logit", "Logsumexp",
    "LpPool1d", "LpPool2d", "Lstsq", "Lt", "LuFactor", "LuSolve", "MarginRankingLoss", "MaskedFill",
    "Matmul", "Maximum", "Mean", "Minimum", "Mish", "MoeLinear", "MseLoss", "Mul",
    "MultiMarginLoss", "MultilabelMarginLoss", "MultilabelSoftMarginLoss", "Narrow", "Ne", "Neg",
    "Nextafter", "NllLoss", "Nms", "Nonzero", "Normalize", "Nrm2", "OneHot", "Ones", "Operand",
    "Ormqr",
    "Pad", "Permute", "PixelShuffle", "PixelUnshuffle", "PoissonNllLoss", "Pow", "Prelu", "Prod",
    "Qr", "Quantize", "Rand", "Randn", "Real", "Reciprocal", "ReduceTo", "Reglu", "Relu", "Relu6",
    "Remainder", "Repeat", "Request", "Reshape", "Rfft", "Rfft2", "Rfftn", "RmsNorm",
    "RoiAlign", "RoiPool", "Roll",
    "Rope", "Rot", "Round", "Rsqrt", "SampleTokens", "Scal", "Scalar", "ScaledDotProductAttention",
    "ScaledMatmul", "Scatter", "ScatterAdd", "Searchsorted", "SegmentReduce", "Selu", "Sigmoid",
    "Sign", "Silu", "Sin", "Sinh", "SlidingWindow", "Slogdet", "SmoothL1Loss", "Softmax",
    "Softplus", "Softshrink", "Softsign", "Solve", "SolveTriangular", "Sort", "Sparsemax", "Split",
    "Sqrt", "Square", "Squeeze", "Stack", "Std", "Step", "Sub", "Sum", "Svd", "SvdTruncated",
    "Svdvals", "Swap", "Swiglu", "Syrk", "Tan", "Tanh", "Tanhshrink", "Threshold", "Topk", "Trace",
    "Transpose", "Tril", "TripletMarginLoss", "Triu", "Trsm", "Trunc", "Unfold",
    "UniqueConsecutive", "Unsqueeze", "Var", "VectorNorm", "Where", "WriteSlice", "Zeros",
    "message",
]

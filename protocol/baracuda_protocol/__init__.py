"""The messages of baracuda-actor: one frozen pydantic type for each op."""

# isort: skip_file
# fmt: off
from baracuda_protocol.attention import ScaledDotProductAttention
from baracuda_protocol.blas import Geam, Gemm, Gemv, Ger, Linear, Matmul, ScaledMatmul, Syrk, Trsm
from baracuda_protocol.blas_vectors import (
    Asum, Axpy, Copy, Dot, Iamax, Iamin, Nrm2, Rot, Scal, Swap,
)
from baracuda_protocol.counting import Bincount, OneHot
from baracuda_protocol.elementwise import (
    Abs, Add, Cast, Div, Eq, Exp, FloorDivide, Ge, Gelu, Gt, Le, Lt, Maximum, Minimum, Mul, Ne, Neg,
    Pow, Relu, Remainder, Sigmoid, Silu, Sqrt, Sub, Tanh, Where,
)
from baracuda_protocol.fft import (
    Fft, Fft2, Fftn, Fftshift, Ifft, Ifft2, Ifftn, Ifftshift, Irfft, Irfft2, Irfftn, Rfft, Rfft2,
    Rfftn,
)
from baracuda_protocol.fields import Int, Scalar
from baracuda_protocol.index import Embedding, Gather, IndexSelect, WriteSlice
from baracuda_protocol.index_scatter import IndexAdd, Scatter, ScatterAdd
from baracuda_protocol.index_segments import EmbeddingBag, SegmentReduce
from baracuda_protocol.layout import Layout
from baracuda_protocol.norm import LayerNorm, Normalize, RmsNorm, Softmax
from baracuda_protocol.operand import Operand
from baracuda_protocol.reduce import Mean, Sum
from baracuda_protocol.request import Request, message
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

__all__ = [
    "Abs", "Add", "Arange", "Argsort", "Asum", "Axpy", "Bincount", "BroadcastTo", "Cast", "Cat",
    "Cholesky", "CholeskySolve", "Clone", "Contiguous", "Copy", "DiagEmbed", "Diagonal", "Div",
    "Dot", "Eig", "Eigh", "Eigvalsh", "Embedding", "EmbeddingBag", "Empty", "Eq", "Exp", "Eye",
    "Fft", "Fft2", "Fftn", "Fftshift", "Flip", "FloorDivide", "Full", "Gather", "Ge", "Geam",
    "Gelu", "Gemm", "Gemv", "Geqrf", "Ger", "Gt", "Histc", "Iamax", "Iamin", "Ifft", "Ifft2",
    "Ifftn", "Ifftshift", "IndexAdd", "IndexSelect", "Int", "Inv", "Irfft", "Irfft2", "Irfftn",
    "LayerNorm", "Layout", "Le", "Linear", "Linspace", "Lstsq", "Lt", "LuFactor", "LuSolve",
    "Matmul", "Maximum", "Mean", "Minimum", "Mul", "Narrow", "Ne", "Neg", "Nonzero", "Normalize",
    "Nrm2", "OneHot", "Ones", "Operand", "Ormqr", "Pad", "Permute", "Pow", "Qr", "Relu",
    "Remainder", "Repeat", "Request", "Reshape", "Rfft", "Rfft2", "Rfftn", "RmsNorm", "Roll", "Rot",
    "Scal", "Scalar", "ScaledDotProductAttention", "ScaledMatmul", "Scatter", "ScatterAdd",
    "Searchsorted", "SegmentReduce", "Sigmoid", "Silu", "SlidingWindow", "Slogdet", "Softmax",
    "Solve", "SolveTriangular", "Sort", "Sparsemax", "Split", "Sqrt", "Squeeze", "Stack", "Sub",
    "Sum", "Svd", "SvdTruncated", "Svdvals", "Swap", "Syrk", "Tanh", "Topk", "Transpose", "Tril",
    "Triu", "Trsm", "UniqueConsecutive", "Unsqueeze", "Where", "WriteSlice", "Zeros", "message",
]

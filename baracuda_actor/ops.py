"""Every op as a function: it builds its message and submits it where its tensors live.

Each returns pending tensors at once, or raises `MailboxFullError`.
"""

import baracuda_protocol as _messages
from baracuda_actor.spelling import op as _op

# elementwise
abs = _op(_messages.Abs)
add = _op(_messages.Add)
cast = _op(_messages.Cast)
div = _op(_messages.Div)
eq = _op(_messages.Eq)
exp = _op(_messages.Exp)
floor_divide = _op(_messages.FloorDivide)
ge = _op(_messages.Ge)
gelu = _op(_messages.Gelu)
gt = _op(_messages.Gt)
le = _op(_messages.Le)
lt = _op(_messages.Lt)
maximum = _op(_messages.Maximum)
minimum = _op(_messages.Minimum)
mul = _op(_messages.Mul)
ne = _op(_messages.Ne)
neg = _op(_messages.Neg)
pow = _op(_messages.Pow)
relu = _op(_messages.Relu)
remainder = _op(_messages.Remainder)
sigmoid = _op(_messages.Sigmoid)
silu = _op(_messages.Silu)
sqrt = _op(_messages.Sqrt)
sub = _op(_messages.Sub)
tanh = _op(_messages.Tanh)
where = _op(_messages.Where)

# shape
broadcast_to = _op(_messages.BroadcastTo)
clone = _op(_messages.Clone)
contiguous = _op(_messages.Contiguous)
diagonal = _op(_messages.Diagonal)
narrow = _op(_messages.Narrow)
permute = _op(_messages.Permute)
reshape = _op(_messages.Reshape)
sliding_window = _op(_messages.SlidingWindow)
split = _op(_messages.Split)
squeeze = _op(_messages.Squeeze)
transpose = _op(_messages.Transpose)
unsqueeze = _op(_messages.Unsqueeze)
write_slice = _op(_messages.WriteSlice)

# reduce
mean = _op(_messages.Mean)
sum = _op(_messages.Sum)

# norm
layer_norm = _op(_messages.LayerNorm)
normalize = _op(_messages.Normalize)
rms_norm = _op(_messages.RmsNorm)
softmax = _op(_messages.Softmax)
sparsemax = _op(_messages.Sparsemax)

# index
embedding = _op(_messages.Embedding)
index_select = _op(_messages.IndexSelect)

# sort
argsort = _op(_messages.Argsort)
histc = _op(_messages.Histc)
searchsorted = _op(_messages.Searchsorted)
sort = _op(_messages.Sort)
topk = _op(_messages.Topk)

# blas
asum = _op(_messages.Asum)
axpy = _op(_messages.Axpy)
copy = _op(_messages.Copy)
dot = _op(_messages.Dot)
geam = _op(_messages.Geam)
gemm = _op(_messages.Gemm)
gemv = _op(_messages.Gemv)
ger = _op(_messages.Ger)
iamax = _op(_messages.Iamax)
iamin = _op(_messages.Iamin)
linear = _op(_messages.Linear)
matmul = _op(_messages.Matmul)
nrm2 = _op(_messages.Nrm2)
rot = _op(_messages.Rot)
scal = _op(_messages.Scal)
scaled_matmul = _op(_messages.ScaledMatmul)
swap = _op(_messages.Swap)
syrk = _op(_messages.Syrk)
trsm = _op(_messages.Trsm)

# solver
cholesky = _op(_messages.Cholesky)
cholesky_solve = _op(_messages.CholeskySolve)
eig = _op(_messages.Eig)
eigh = _op(_messages.Eigh)
eigvalsh = _op(_messages.Eigvalsh)
geqrf = _op(_messages.Geqrf)
inv = _op(_messages.Inv)
lstsq = _op(_messages.Lstsq)
lu_factor = _op(_messages.LuFactor)
lu_solve = _op(_messages.LuSolve)
ormqr = _op(_messages.Ormqr)
qr = _op(_messages.Qr)
slogdet = _op(_messages.Slogdet)
solve = _op(_messages.Solve)
solve_triangular = _op(_messages.SolveTriangular)
svd = _op(_messages.Svd)
svd_truncated = _op(_messages.SvdTruncated)
svdvals = _op(_messages.Svdvals)

# fft
fft = _op(_messages.Fft)
fft2 = _op(_messages.Fft2)
fftn = _op(_messages.Fftn)
fftshift = _op(_messages.Fftshift)
ifft = _op(_messages.Ifft)
ifft2 = _op(_messages.Ifft2)
ifftn = _op(_messages.Ifftn)
ifftshift = _op(_messages.Ifftshift)
irfft = _op(_messages.Irfft)
irfft2 = _op(_messages.Irfft2)
irfftn = _op(_messages.Irfftn)
rfft = _op(_messages.Rfft)
rfft2 = _op(_messages.Rfft2)
rfftn = _op(_messages.Rfftn)

# attention
scaled_dot_product_attention = _op(_messages.ScaledDotProductAttention)

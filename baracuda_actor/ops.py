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

# reduce
mean = _op(_messages.Mean)
sum = _op(_messages.Sum)

# norm
layer_norm = _op(_messages.LayerNorm)
normalize = _op(_messages.Normalize)
rms_norm = _op(_messages.RmsNorm)
softmax = _op(_messages.Softmax)

# index
embedding = _op(_messages.Embedding)
index_select = _op(_messages.IndexSelect)
write_slice = _op(_messages.WriteSlice)

# blas
linear = _op(_messages.Linear)
matmul = _op(_messages.Matmul)

# solver
cholesky = _op(_messages.Cholesky)
eigh = _op(_messages.Eigh)
solve = _op(_messages.Solve)

# fft
fft = _op(_messages.Fft)
ifft = _op(_messages.Ifft)
irfft = _op(_messages.Irfft)
rfft = _op(_messages.Rfft)

# attention
scaled_dot_product_attention = _op(_messages.ScaledDotProductAttention)

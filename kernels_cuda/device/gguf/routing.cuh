// What the products with packed weights multiply, and where the results go.
//
// A launch is a number of jobs. Each is one matrix of weights times at most `Tokens` rows of input,
// and several blocks share its rows of weights. A routing says what a job is. Every thread makes one,
// so it may read tables that an earlier kernel wrote, as a mixture of experts needs. It has:
//
//   Params                   its words, which follow those of `Product`
//   Routing(params, job)
//   int64 weights            the address of the job's first packed row
//   int count                its rows of input, the same for all threads; with 0 the job is skipped
//   int64 input(i)           which row of the launch's inputs is its row i, for i < count
//   store(i, column, sum)    takes row i's float32 product with a row of weights, once
//
// `launch` in gguf_products.py takes a routing's name and words, and chooses the kernel.
#pragma once

#include "../memory.cuh"

namespace gguf {

struct Product {
    int64 jobs;
    int64 rows, units, pitch;    // Of each matrix of weights. The pitch is in bytes.
    int64 inputs, input_pitch;  // Rows at multiples of 16 bytes.
};

// One matrix for all rows of input, which the jobs take in order. A bias is added, unless it is 0.
template <class T, int Tokens>
struct InOrder {
    struct Params {
        int64 weights, total, out, columns, bias, bias_strides[2];
    };

    const Params& p;
    int64 weights, first;
    int count;

    InOrder(const Params& p, uint32 job)
        : p(p), weights(p.weights), first(int64(job) * Tokens), count(Tokens == 1 ? 1 : min(p.total - first, int64(Tokens))) {}

    int64 input(int i) const { return first + i; }

    void store(int i, int64 column, float sum) const {
        int64 row = first + i;
        if (p.bias) sum += convert<float>(load<T>(p.bias, row * p.bias_strides[0] + column * p.bias_strides[1])[0]);
        ::store(p.out, row * p.columns + column, Pack<T, 1>{convert<T>(sum)});
    }
};

}  // namespace gguf

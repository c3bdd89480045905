// The arithmetic of src/bin/cg/gpu.rs.
#include "common.cuh"

// A number times the ratio of two that earlier kernels have computed.
struct Factor {
    double times;
    Global<const double> over, under;

    __device__ double value() const { return times * *over.get() / *under.get(); }
};

extern "C" __global__ void update(size_t count, Global<double> target, Factor keep, Factor scale,
                                  Global<const double> other) {
    each_item(count, [&, keep = keep.value(), scale = scale.value()](size_t at) {
        double &value = target.get()[at];
        value = keep * value + scale * other.get()[at];
    });
}

extern "C" __global__ void dot(size_t count, Global<const double> left, Global<const double> right,
                               Global<double> block_sums) {
    double sum = 0;
    each_item(count, [&](size_t at) { sum += left.get()[at] * right.get()[at]; });
    sum = block_sum(sum);
    if (threadIdx.x == 0) block_sums.get()[blockIdx.x] = sum;
}

// For one block.
extern "C" __global__ void add_up(size_t count, Global<const double> terms, Global<double> total) {
    double sum = 0;
    each_item(count, [&](size_t at) { sum += terms.get()[at]; });
    sum = block_sum(sum);
    if (threadIdx.x == 0) *total.get() = sum;
}

// One thread a row.
extern "C" __global__ void multiply(size_t count, Global<const unsigned> starts, Global<const unsigned> columns,
                                    Global<const double> values, Global<const double> whole, Global<double> product) {
    const unsigned *start = starts.get(), *column = columns.get();
    const double *value = values.get(), *factor = whole.get();
    each_item(count, [&](size_t row) {
        double sum = 0;
        for (unsigned entry = start[row]; entry < start[row + 1]; entry++) sum += value[entry] * factor[column[entry]];
        product.get()[row] = sum;
    });
}

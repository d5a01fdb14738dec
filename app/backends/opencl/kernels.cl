// Each kernel has the name of its ONNX operator. The build defines the family (FLOAT, QUANTIZED or INTEGER),
// STORED, the type of a tensor's elements, and COMPUTED, the type of the arithmetic.

#ifdef USES_HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#ifdef USES_DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

#define INPUT global const STORED *restrict
#define OUTPUT global STORED *restrict
#define HERE get_global_id(0)

#ifndef INTEGER
// One pixel of FILTERS_PER_ITEM filters, which share each value that is read. The layout is NCHW, and the padding
// keeps the image's size.
void convolve(INPUT x, INPUT weights, int channels, int side, COMPUTED x_zero, COMPUTED weight_zero, COMPUTED *sums) {
    const int width = get_global_size(0), height = get_global_size(1);
    const int filter_length = channels * side * side;
    weights += get_global_id(2) * FILTERS_PER_ITEM * filter_length;
    for (int tap = 0; tap < side * side; tap++) {
        const int column = (int)get_global_id(0) + tap % side - side / 2;
        const int row = (int)get_global_id(1) + tap / side - side / 2;
        if (row < 0 || row >= height || column < 0 || column >= width) continue;
        for (int channel = 0; channel < channels; channel++) {
            const COMPUTED value = (COMPUTED)x[(channel * height + row) * width + column] - x_zero;
            #pragma unroll
            for (int filter = 0; filter < FILTERS_PER_ITEM; filter++) {
                const COMPUTED weight = weights[filter * filter_length + channel * side * side + tap];
                sums[filter] += value * (weight - weight_zero);
            }
        }
    }
}

size_t output_index(int filter) {
    const size_t plane = get_global_id(2) * FILTERS_PER_ITEM + filter;
    return (plane * get_global_size(1) + get_global_id(1)) * get_global_size(0) + get_global_id(0);
}
#endif

#ifdef FLOAT
kernel void Add(INPUT a, INPUT b, OUTPUT y) { y[HERE] = (COMPUTED)a[HERE] + (COMPUTED)b[HERE]; }
kernel void Mul(INPUT a, INPUT b, OUTPUT y) { y[HERE] = (COMPUTED)a[HERE] * (COMPUTED)b[HERE]; }
kernel void Div(INPUT a, INPUT b, OUTPUT y) { y[HERE] = (COMPUTED)a[HERE] / (COMPUTED)b[HERE]; }
kernel void Relu(INPUT x, OUTPUT y) { y[HERE] = x[HERE] > 0 ? x[HERE] : (STORED)0; }

// NVIDIA's driver computes in half without declaring it, but has no built-in functions for it.
#if defined(cl_khr_fp16) || !defined(USES_HALF)
kernel void Sqrt(INPUT x, OUTPUT y) { y[HERE] = sqrt((COMPUTED)x[HERE]); }
#endif

// It does not call fma(), which is exact on every device, in software if need be, and so would show nothing.
kernel void MatMul(INPUT a, INPUT b, OUTPUT y, int depth) {
    const size_t column = get_global_id(0), row = get_global_id(1), columns = get_global_size(0);
    COMPUTED sum = 0;
    for (int at = 0; at < depth; at++) sum += (COMPUTED)a[row * depth + at] * (COMPUTED)b[at * columns + column];
    y[row * columns + column] = sum;
}

kernel void Conv(INPUT x, INPUT weights, OUTPUT y, int channels, int side) {
    COMPUTED sums[FILTERS_PER_ITEM] = {0};
    convolve(x, weights, channels, side, 0, 0, sums);
    for (int filter = 0; filter < FILTERS_PER_ITEM; filter++) y[output_index(filter)] = sums[filter];
}
#endif

#ifdef QUANTIZED
// Each kernel's last arguments are the scale and the zero point of each of its tensors.
#define LEVELS(tensor) float tensor##_scale, int tensor##_zero
#define REAL(tensor) (((int)tensor[HERE] - tensor##_zero) * tensor##_scale)
#define QUANTIZE(real) SATURATE(rint((real) / y_scale) + y_zero)

kernel void Add(INPUT a, INPUT b, OUTPUT y, LEVELS(a), LEVELS(b), LEVELS(y)) { y[HERE] = QUANTIZE(REAL(a) + REAL(b)); }
kernel void Relu(INPUT x, OUTPUT y, LEVELS(x), LEVELS(y)) { y[HERE] = QUANTIZE(fmax(REAL(x), 0.0f)); }

kernel void Conv(INPUT x, INPUT weights, OUTPUT y, int channels, int side, LEVELS(x), LEVELS(weights), LEVELS(y)) {
    COMPUTED sums[FILTERS_PER_ITEM] = {0};
    convolve(x, weights, channels, side, x_zero, weights_zero, sums);
    for (int filter = 0; filter < FILTERS_PER_ITEM; filter++)
        y[output_index(filter)] = QUANTIZE(sums[filter] * x_scale * weights_scale);
}
#endif

#ifdef INTEGER
kernel void Add(INPUT a, INPUT b, OUTPUT y) { y[HERE] = a[HERE] + b[HERE]; }
kernel void Xor(INPUT a, INPUT b, OUTPUT y) { y[HERE] = a[HERE] ^ b[HERE]; }
#endif

/* Softmax cross-entropy and its gradient, row by row while each row is in cache. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* e^x for x <= 0, as 2^n times a Taylor series. It vectorises, which expf does not. */
static inline float exponential(float x) {
    const float round_off = 0x1.8p23f;
    x = x < -60 ? -60 : x; /* far below float32's precision beside the row's maximum of 1 */
    float shifted = x * 1.44269504f + round_off, n = shifted - round_off;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts */
    uint32_t bits;
    float power;
    memcpy(&bits, &shifted, sizeof bits);
    bits = (bits + 127) << 23;
    memcpy(&power, &bits, sizeof power);
    float tail = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
    return power * (1 + r * (1 + r * (0.5f + r * tail)));
}

/* Replaces each row of logits by softmax minus one-hot, and writes the row's loss. */
void softmax_error(int64_t rows, int64_t items, int threads, float *logits, const int64_t *targets,
                   float *losses) {
#pragma omp parallel for num_threads(threads) if (threads > 1)
    for (int64_t row = 0; row < rows; row++) {
        float *x = logits + row * items, top = x[0], sum = 0;
#pragma omp simd reduction(max : top)
        for (int64_t i = 0; i < items; i++) top = x[i] > top ? x[i] : top;
        float own = x[targets[row]] - top;
#pragma omp simd reduction(+ : sum)
        for (int64_t i = 0; i < items; i++) sum += x[i] = exponential(x[i] - top);
        float scale = 1 / sum;
        for (int64_t i = 0; i < items; i++) x[i] *= scale;
        x[targets[row]] -= 1;
        losses[row] = logf(sum) - own;
    }
}

/* Rotation in one pass over memory. c_backend.py compiles this on the machine that runs it.
 *
 * x is [B, S, H, D] with any strides but the last; everything else is contiguous.
 * cos and sin are [B or 1, S, H or 1, P]; dimensions from 2P on are copied.
 */
#include <stdint.h>
#include <string.h>

typedef struct {
    int64_t rows, length, heads, width, planes;
    int64_t row_stride, step_stride, head_stride;
    int64_t angle_rows, angle_heads, threads;
} Shape;

static inline float from_bfloat16(uint16_t value) {
    uint32_t bits = (uint32_t)value << 16;
    float result;
    memcpy(&result, &bits, sizeof result);
    return result;
}

static inline uint16_t to_bfloat16(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return value != value ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16; /* nearest even */
}

#define SAME(value) (value)
#define INLINE static inline __attribute__((always_inline))

/* A head is only a few vectors wide, so a constant trip count saves most of the loop's cost. */
#define WITH_CONSTANT_PLANES(call, ...)        \
    switch (n.planes) {                        \
    case 8: call(8, __VA_ARGS__); break;       \
    case 16: call(16, __VA_ARGS__); break;     \
    case 32: call(32, __VA_ARGS__); break;     \
    case 64: call(64, __VA_ARGS__); break;     \
    default: call(n.planes, __VA_ARGS__);      \
    }

/* With `sign` -1 and the forward output y, the same loop is the backward pass. */
#define DEFINE(NAME, Stored, Real, LOAD, STORE)                                                  \
    INLINE void head_##NAME(int64_t planes, const Stored *restrict x, const Real *restrict cos,  \
                            const Real *restrict sin, Real sign, Stored *restrict out) {         \
        for (int64_t p = 0; p < planes; p++) {                                                   \
            Real even = LOAD(x[2 * p]), odd = LOAD(x[2 * p + 1]), s = sign * sin[p];             \
            out[2 * p] = STORE(even * cos[p] - odd * s);                                         \
            out[2 * p + 1] = STORE(even * s + odd * cos[p]);                                     \
        }                                                                                        \
    }                                                                                            \
    INLINE void cross_##NAME(int64_t planes, const Stored *restrict g, const Stored *restrict y, \
                             Real *restrict sum) {                                               \
        for (int64_t p = 0; p < planes; p++)                                                     \
            sum[p] += LOAD(g[2 * p + 1]) * LOAD(y[2 * p]) - LOAD(g[2 * p]) * LOAD(y[2 * p + 1]); \
    }                                                                                            \
    INLINE void token_##NAME(int64_t planes, Shape n, int64_t row, int64_t step, const Stored *x,\
                             const Real *cos, const Real *sin, Real sign, Stored *out,           \
                             const Stored *y, Real *grad_angles) {                               \
        int64_t token = row * n.length + step, per_token = n.angle_heads * planes;               \
        int64_t table = (n.angle_rows > 1 ? token : step) * per_token;                           \
        if (grad_angles)                                                                         \
            for (int64_t h = 0; h < n.angle_heads; h++)                                          \
                for (int64_t p = 0; p < planes; p++)                                             \
                    grad_angles[token * per_token + h * planes + p] = 0;                         \
        for (int64_t h = 0; h < n.heads; h++) {                                                  \
            const Stored *in = x + row * n.row_stride + step * n.step_stride + h * n.head_stride;\
            int64_t at = (token * n.heads + h) * n.width;                                        \
            int64_t own = n.angle_heads > 1 ? h * planes : 0;                                    \
            head_##NAME(planes, in, cos + table + own, sin + table + own, sign, out + at);       \
            if (grad_angles)                                                                     \
                cross_##NAME(planes, in, y + at, grad_angles + token * per_token + own);         \
            for (int64_t d = 2 * planes; d < n.width; d++) out[at + d] = in[d];                  \
        }                                                                                        \
    }                                                                                            \
    void turn_##NAME(const Shape *shape, const Stored *x, const Real *cos, const Real *sin,      \
                     int sign, Stored *out, const Stored *y, Real *grad_angles) {                \
        const Shape n = *shape;                                                                  \
        _Pragma("omp parallel for collapse(2) num_threads(n.threads) if (n.threads > 1)")        \
        for (int64_t row = 0; row < n.rows; row++)                                               \
            for (int64_t step = 0; step < n.length; step++)                                      \
                WITH_CONSTANT_PLANES(token_##NAME, n, row, step, x, cos, sin, sign, out, y,      \
                                     grad_angles)                                                \
    }

DEFINE(float32, float, float, SAME, SAME)
DEFINE(float64, double, double, SAME, SAME)
DEFINE(bfloat16, uint16_t, float, from_bfloat16, to_bfloat16)

/* Rotation in one pass over memory. It is compiled on the machine that runs it.
 *
 * x is [B, S, H, D] with any strides but the last; everything else is contiguous.
 * cos and sin are [B or 1, S, H or 1, P]; dimensions from 2P on are copied.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    int64_t rows, length, heads, width, planes;
    int64_t row_stride, step_stride, head_stride;
    int64_t angle_rows, angle_heads, threads, bfloat16, backward;
} Shape;

typedef float Eight __attribute__((vector_size(32)));
typedef Eight Unaligned __attribute__((aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(32)));
typedef uint16_t Halves __attribute__((vector_size(16)));

#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define SHUFFLE(v, ...) __builtin_shufflevector(v, v, __VA_ARGS__)
#else
#define SHUFFLE(v, ...) __builtin_shuffle(v, (Words){__VA_ARGS__})
#endif
#define SWAP_PAIRS(v) SHUFFLE(v, 1, 0, 3, 2, 5, 4, 7, 6)

/* `half` and, but for a head's last planes, `count` are constants wherever these are inlined. */
INLINE Eight load(int half, const void *from, int64_t at, int count) {
    Eight values = {0};
    Halves halves = {0};
    if (!half && count == 8) return *(const Unaligned *)((const float *)from + at);
    if (!half) return memcpy(&values, (const float *)from + at, 4 * count), values;
    memcpy(&halves, (const uint16_t *)from + at, 2 * count);
    return (Eight)(__builtin_convertvector(halves, Words) << 16);
}

INLINE void store(int half, void *to, int64_t at, int count, Eight values) {
    if (half) {
        Words bits = (Words)values, nearest_even = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
        Halves halves = __builtin_convertvector(nearest_even | (Words)(values != values), Halves);
        memcpy((uint16_t *)to + at, &halves, 2 * count);
    } else if (count == 8) {
        *(Unaligned *)((float *)to + at) = values;
    } else {
        memcpy((float *)to + at, &values, 4 * count);
    }
}

INLINE Eight each_twice(const float *from, int count) {
    if (count == 1) return (Eight){*from, *from};
    return (Eight){from[0], from[0], from[1], from[1], from[2], from[2], from[3], from[3]};
}

/* Up to 4 * VECTORS planes of the heads that share their angles, each head in memory order. */
enum { VECTORS = 16 };
INLINE void turn_planes(int half, int vectors, int count, Shape n, int64_t heads, const void *x,
                        int64_t from, const float *cos, const float *sin, void *out, int64_t to,
                        const void *y, float *grad_angles) {
    const Eight forward = {-1, 1, -1, 1, -1, 1, -1, 1}, signs = n.backward ? -forward : forward;
    Eight c[VECTORS], s[VECTORS], cross[VECTORS];
    for (int i = 0; i < vectors; i++) {
        c[i] = each_twice(cos + 4 * i, count), s[i] = each_twice(sin + 4 * i, count) * signs;
        cross[i] = (Eight){0};
    }
    for (int64_t h = 0; h < heads; h++, from += n.head_stride, to += n.width)
        for (int i = 0; i < vectors; i++) {
            Eight v = load(half, x, from + 8 * i, 2 * count), swapped = SWAP_PAIRS(v);
            if (y) cross[i] += swapped * load(half, y, to + 8 * i, 2 * count);
            store(half, out, to + 8 * i, 2 * count, v * c[i] + swapped * s[i]);
        }
    for (int i = 0; y && i < vectors; i++) {
        Eight differences = SHUFFLE(cross[i] - SWAP_PAIRS(cross[i]), 0, 2, 4, 6, 0, 2, 4, 6);
        memcpy(grad_angles + 4 * i, &differences, 4 * count);
    }
}

INLINE void turn_event(int half, Shape n, int64_t row, int64_t step, const void *x, const float *cos,
                       const float *sin, void *out, const void *y, float *grad_angles) {
    const int64_t event = row * n.length + step, sharing = n.angle_heads > 1 ? 1 : n.heads;
    const int64_t source = row * n.row_stride + step * n.step_stride;
    const int64_t target = event * n.heads * n.width, size = half ? 2 : 4;
    for (int64_t a = 0; a < n.angle_heads; a++) {
        int64_t table = ((n.angle_rows > 1 ? event : step) * n.angle_heads + a) * n.planes, p = 0;
        int64_t from = source + a * n.head_stride, to = target + a * n.width;
        float *grad = y ? grad_angles + (event * n.angle_heads + a) * n.planes : 0;
        /* Constant trip counts let the compiler unroll a head, which is only a few vectors wide. */
#define IN_STEPS_OF(vectors, count)                                                             \
    for (; p + vectors * count <= n.planes; p += vectors * count)                               \
    turn_planes(half, vectors, count, n, sharing, x, from + 2 * p, cos + table + p,             \
                sin + table + p, out, to + 2 * p, y, y ? grad + p : 0)
        IN_STEPS_OF(VECTORS, 4);
        IN_STEPS_OF(8, 4);
        IN_STEPS_OF(4, 4);
        IN_STEPS_OF(2, 4);
        IN_STEPS_OF(1, 1);
    }
    for (int64_t h = 0, d = 2 * n.planes; d < n.width && h < n.heads; h++)
        memcpy((char *)out + (target + h * n.width + d) * size,
               (const char *)x + (source + h * n.head_stride + d) * size, (n.width - d) * size);
}

/* The backward pass turns the other way. Given the forward output y, it also writes grad_angles. */
void turn(const Shape *shape, const void *x, const float *cos, const float *sin, void *out,
          const void *y, float *grad_angles) {
#pragma omp parallel num_threads(shape->threads)
    {
        const Shape n = *shape;
#pragma omp for collapse(2)
        for (int64_t row = 0; row < n.rows; row++)
            for (int64_t step = 0; step < n.length; step++) {
                if (n.bfloat16) turn_event(1, n, row, step, x, cos, sin, out, y, grad_angles);
                else if (y) turn_event(0, n, row, step, x, cos, sin, out, y, grad_angles);
                else turn_event(0, n, row, step, x, cos, sin, out, 0, 0);
            }
    }
}

/* Reduce to [-pi/4, pi/4] in double, then Taylor series whose next terms are below 3e-8. */
void cos_sin(int64_t count, int threads, const float *restrict angles, float *restrict cosines,
             float *restrict sines) {
    const double round_off = 0x1.8p52, quarter_turn = 1.57079632679489661923;
    int huge = 0;
#pragma omp parallel for simd num_threads(threads) reduction(| : huge)
    for (int64_t i = 0; i < count; i++) {
        int too_large = !(fabsf(angles[i]) < 1e8f);
        double angle = too_large ? 0.0f : angles[i];
        double quarters = angle * (1 / quarter_turn) + round_off - round_off;
        int32_t quadrant = (int32_t)quarters;
        float r = (float)(angle - quarters * quarter_turn), rr = r * r;
        float s = r + r * rr * (-1.f / 6 + rr * (1.f / 120 + rr * (-1.f / 5040 + rr * (1.f / 362880))));
        float c = 1 + rr * (-1.f / 2 + rr * (1.f / 24 + rr * (-1.f / 720 + rr * (1.f / 40320))));
        float across = quadrant & 1 ? s : c, up = quadrant & 1 ? c : s;
        cosines[i] = (quadrant + 1) & 2 ? -across : across;
        sines[i] = quadrant & 2 ? -up : up;
        huge |= too_large;
    }
    for (int64_t i = 0; huge && i < count; i++)
        if (!(fabsf(angles[i]) < 1e8f)) cosines[i] = cosf(angles[i]), sines[i] = sinf(angles[i]);
}

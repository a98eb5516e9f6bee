/* Rotation in one pass over memory. It is compiled on the machine that runs it.
 *
 * Each x is [B, S, H, D] with any strides but the last; everything else is contiguous.
 * cos and sin are [B or 1, S, H or 1, P]; dimensions from 2P on are copied.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

typedef struct {
    const void *x, *y; /* y is the forward output, which the angles' gradient needs */
    void *out;
    int64_t strides[3]; /* of a row, a step and a head */
} Operand;

/* Every field is eight bytes, as c_backend.py packs them. */
typedef struct {
    int64_t rows, length, heads, width, angle_rows, angle_heads, planes;
    int64_t threads, bfloat16, backward, operands;
    const float *cos, *sin;
    float *grad_angles; /* or null */
    Operand operand[2]; /* queries and keys that share their angles are turned together */
} Call;

typedef float Eight __attribute__((vector_size(32)));
typedef Eight Unaligned __attribute__((aligned(4), may_alias));
typedef uint32_t Words __attribute__((vector_size(32)));
typedef uint16_t Halves __attribute__((vector_size(16)));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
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

enum { VECTORS = 16, STEPS = 64 };

/* `vectors` times `count` planes from plane p, in some steps of a row, for angle head a. */
INLINE void turn_planes(int half, int learned, int vectors, int count, const Call *call,
                        int64_t row, int64_t first, int64_t last, int64_t a, int64_t p) {
    const Call n = *call; /* a copy, which the stores below cannot change */
    const Eight forward = {-1, 1, -1, 1, -1, 1, -1, 1}, signs = n.backward ? -forward : forward;
    const int64_t sharing = n.angle_heads > 1 ? 1 : n.heads, per_step = n.angle_heads * n.planes;
    const int64_t table_row = n.angle_rows > 1 ? row * n.length * per_step : 0;
    for (int64_t step = first; step < last; step++) {
        const int64_t angle = step * per_step + a * n.planes + p;
        Eight c[VECTORS], s[VECTORS], cross[VECTORS];
        UNROLLED for (int i = 0; i < vectors; i++) {
            c[i] = each_twice(n.cos + table_row + angle + 4 * i, count);
            s[i] = each_twice(n.sin + table_row + angle + 4 * i, count) * signs;
            cross[i] = (Eight){0};
        }
        for (int t = 0; t < n.operands; t++) {
            const Operand o = n.operand[t];
            int64_t from = row * o.strides[0] + step * o.strides[1] + a * o.strides[2] + 2 * p;
            int64_t to = ((row * n.length + step) * n.heads + a) * n.width + 2 * p;
            for (int64_t h = 0; h < sharing; h++, from += o.strides[2], to += n.width)
                UNROLLED for (int i = 0; i < vectors; i++) {
                    Eight v = load(half, o.x, from + 8 * i, 2 * count), swapped = SWAP_PAIRS(v);
                    if (learned) cross[i] += swapped * load(half, o.y, to + 8 * i, 2 * count);
                    store(half, o.out, to + 8 * i, 2 * count, v * c[i] + swapped * s[i]);
                }
        }
        UNROLLED for (int i = 0; i < learned * vectors; i++) {
            Eight differences = SHUFFLE(cross[i] - SWAP_PAIRS(cross[i]), 0, 2, 4, 6, 0, 2, 4, 6);
            memcpy(n.grad_angles + row * n.length * per_step + angle + 4 * i, &differences, 4 * count);
        }
    }
}

INLINE void turn_steps(int half, int learned, const Call *n, int64_t row, int64_t first) {
    const int64_t last = first + STEPS < n->length ? first + STEPS : n->length, size = half ? 2 : 4;
    for (int64_t a = 0; a < n->angle_heads; a++) {
        int64_t p = 0;
        /* A head is only a few vectors wide, so constant trip counts save most of a loop's cost. */
#define IN_PIECES_OF(vectors, count)                               \
    for (; p + vectors * count <= n->planes; p += vectors * count) \
    turn_planes(half, learned, vectors, count, n, row, first, last, a, p)
        IN_PIECES_OF(VECTORS, 4);
        IN_PIECES_OF(8, 4);
        IN_PIECES_OF(4, 4);
        IN_PIECES_OF(2, 4);
        IN_PIECES_OF(1, 1);
    }
    for (int64_t t = 0, d = 2 * n->planes; d < n->width && t < n->operands; t++)
        for (int64_t step = first; step < last; step++)
            for (int64_t h = 0; h < n->heads; h++) {
                const Operand *o = &n->operand[t];
                int64_t from = row * o->strides[0] + step * o->strides[1] + h * o->strides[2] + d;
                int64_t to = ((row * n->length + step) * n->heads + h) * n->width + d;
                memcpy((char *)o->out + to * size, (char *)o->x + from * size, (n->width - d) * size);
            }
}

void turn(const Call *n) {
#pragma omp parallel for collapse(2) num_threads(n->threads)
    for (int64_t row = 0; row < n->rows; row++)
        for (int64_t first = 0; first < n->length; first += STEPS) {
            if (n->bfloat16 && n->grad_angles) turn_steps(1, 1, n, row, first);
            else if (n->bfloat16) turn_steps(1, 0, n, row, first);
            else if (n->grad_angles) turn_steps(0, 1, n, row, first);
            else turn_steps(0, 0, n, row, first);
        }
}

INLINE uint32_t bits_of(float value) { return (union { float f; uint32_t u; }){.f = value}.u; }
INLINE float from_bits(uint32_t bits) { return (union { float f; uint32_t u; }){.u = bits}.f; }

/* Reduce to [-pi/4, pi/4], then Taylor series whose next terms are below 3e-8. */
void cos_sin(int64_t count, int threads, const float *restrict angles, float *restrict cosines,
             float *restrict sines) {
    /* pi/2 in three parts, the first two so short that their multiples are exact up to `limit`. */
    const float first = 1.5703125f, second = 4.837512969970703125e-4f, third = 7.54978995e-8f;
    const float round_off = 0x1.8p23f, limit = 8192;
    int beyond = 0;
#pragma omp parallel for simd num_threads(threads) reduction(| : beyond)
    for (int64_t i = 0; i < count; i++) {
        float shifted = angles[i] * 0.636619772f + round_off, n = shifted - round_off;
        float r = angles[i] - n * first - n * second - n * third, z = r * r;
        float s = r + r * z * (-1.f / 6 + z * (1.f / 120 + z * (-1.f / 5040 + z * (1.f / 362880))));
        float c = 1 + z * (-1.f / 2 + z * (1.f / 24 + z * (-1.f / 720 + z * (1.f / 40320))));
        uint32_t quadrant = bits_of(shifted);
        cosines[i] = from_bits(bits_of(quadrant & 1 ? s : c) ^ ((quadrant + 1) & 2) << 30);
        sines[i] = from_bits(bits_of(quadrant & 1 ? c : s) ^ (quadrant & 2) << 30);
        beyond |= !(fabsf(angles[i]) < limit);
    }
    for (int64_t i = 0; beyond && i < count; i++)
        if (!(fabsf(angles[i]) < limit)) cosines[i] = cosf(angles[i]), sines[i] = sinf(angles[i]);
}

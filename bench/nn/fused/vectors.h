/* The widest float vectors of this CPU, and the little that the kernels do with them. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define EACH_LANE(lane) for (int lane = 0; lane < LANES; lane++)
#define AT(pointer) (*(Floats *)(pointer))

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t padded(int64_t count) { return (count + LANES - 1) / LANES * LANES; }
INLINE Floats spread(float value) { return value - (Floats){0}; }
INLINE Floats where(Ints is, Floats a, Floats b) { return (Floats)((is & (Ints)a) | (~is & (Ints)b)); }
INLINE Floats at_least(Floats x, Floats floor) { return where(x < floor, floor, x); }

/* The sum of the lanes. */
INLINE float total(Floats x) {
    typedef float Four __attribute__((vector_size(16)));
    const union { Floats whole; Four part[LANES / 4]; } split = {x};
    Four sum = split.part[0];
    UNROLLED for (int at = 1; at < LANES / 4; at++) sum += split.part[at];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* e^x for x up to about 0, as 2^n times a series. Below e^-40 it is 0, so no product underflows. */
INLINE Floats exponential(Floats x) {
    const float round_off = 0x1.8p23f;
    Floats shifted = x * 1.44269504f + round_off, n = shifted - round_off;
    Floats r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts */
    Floats tail = 1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720)));
    Floats value = (Floats)(((Ints)shifted + 127) << 23) * (1 + r * (1 + r * (0.5f + r * tail)));
    return (Floats)((Ints)value & ~(x < -40));
}

/* ln x for x >= 1, as n ln 2 + 2 artanh((m - 1) / (m + 1)) with m near 1. */
INLINE Floats logarithm(Floats x) {
    Ints n = ((Ints)x - 0x3f3504f3) >> 23; /* the bits of 1 / sqrt(2) */
    Floats m = (Floats)((Ints)x - (n << 23)), s = (m - 1) / (m + 1), z = s * s;
    Floats series = s * (2 + z * (2.f / 3 + z * (2.f / 5 + z * (2.f / 7 + z * (2.f / 9)))));
    return __builtin_convertvector(n, Floats) * 0.693147181f + series;
}

/* `count` floats into `to`, and zeros up to a whole number of vectors. */
INLINE void copy_padded(float *to, const float *from, int64_t count) {
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES) AT(to + at) = AT(from + at);
    if (at < count) AT(to + at) = spread(0);
    for (; at < count; at++) to[at] = from[at];
}

INLINE void copy(float *to, const float *from, int64_t count) {
    int64_t at = 0;
    for (; at + LANES <= count; at += LANES) AT(to + at) = AT(from + at);
    for (; at < count; at++) to[at] = from[at];
}

/* C = A B, or with `adds` C += A B. A is read by single floats, so it may have any strides. */
typedef struct {
    int64_t rows, depth, columns; /* `columns` is a whole number of vectors */
    const float *a;
    int64_t a_row, a_depth;
    const float *b;
    int64_t b_depth;
    float *c;
    int64_t c_row, adds;
} Product;

/* `rows` and `vectors` are constants wherever this is inlined, so the sums stay in registers. */
INLINE void multiply_tile(int rows, int vectors, Product p, int64_t row, int64_t column) {
    Floats sums[8][4];
    const float *a = p.a + row * p.a_row, *b = p.b + column;
    float *c = p.c + row * p.c_row + column;
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[r][v] = p.adds ? AT(c + r * p.c_row + v * LANES) : spread(0);
    for (int64_t k = 0; k < p.depth; k++, a += p.a_depth, b += p.b_depth)
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int v = 0; v < vectors; v++)
                sums[r][v] += a[r * p.a_row] * AT(b + v * LANES);
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int v = 0; v < vectors; v++) AT(c + r * p.c_row + v * LANES) = sums[r][v];
}

INLINE void multiply_columns(int rows, int vectors, Product p, int64_t column) {
    int64_t row = 0;
    for (; row + rows <= p.rows; row += rows) multiply_tile(rows, vectors, p, row, column);
    for (; row + 2 <= p.rows; row += 2) multiply_tile(2, vectors, p, row, column);
    if (row < p.rows) multiply_tile(1, vectors, p, row, column);
}

INLINE void multiply(Product p) {
    const int has_32_registers = LANES == 16;
    int64_t column = 0;
    for (; has_32_registers && column + 4 * LANES <= p.columns; column += 4 * LANES)
        multiply_columns(4, 4, p, column);
    for (; column + 2 * LANES <= p.columns; column += 2 * LANES)
        multiply_columns(has_32_registers ? 8 : 6, 2, p, column);
    if (column < p.columns) multiply_columns(8, 1, p, column);
}

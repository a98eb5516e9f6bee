/* A linear layer with all that follows it, and a layer norm, a few rows at a time while in cache. */
#include "vectors.h"

enum { TILE = 48 };
enum { LINEAR, RELU, SINE };

/* y = residual + dropout(activation(x weight' + bias)). dense.py describes each field. */
typedef struct {
    int64_t backward, threads, rows, inputs, outputs, activation, lowest_kept;
    double kept_scale;
    const float *x, *weight, *bias, *residual, *grad_y;
    const int16_t *draws;
    float *y, *slope, *scratch;
    int64_t scratch_size;
    float *grad_x, *grad_weight, *grad_bias; /* the last two for each thread */
} Dense;

typedef int16_t Draws __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

/* `count` is LANES but for a row's last vector. */
INLINE Floats load(const float *from, int64_t count) {
    Floats values = {0};
    if (count == LANES) return AT(from);
    for (int64_t lane = 0; lane < count; lane++) values[lane] = from[lane];
    return values;
}

INLINE void store(float *to, int64_t count, Floats values) {
    if (count == LANES) AT(to) = values;
    else for (int64_t lane = 0; lane < count; lane++) to[lane] = values[lane];
}

#define EACH_VECTOR(width, action)                                                   \
    do {                                                                             \
        int64_t at = 0;                                                              \
        for (const int64_t count = LANES; at + count <= (width); at += count) action; \
        const int64_t count = (width) - at;                                          \
        if (count) action;                                                           \
    } while (0)

INLINE Floats dropped(const Dense *n, int64_t at, int64_t count, Floats values) {
    values *= (float)n->kept_scale;
    if (!n->draws) return values;
    Draws draws = {0};
    memcpy(&draws, n->draws + at, 2 * count);
    return (Floats)((Ints)values & (__builtin_convertvector(draws, Ints) >= (int32_t)n->lowest_kept));
}

/* Reduces by half turns to [-pi/2, pi/2], where the next terms of both series are below 6e-8. */
INLINE Floats sine(Floats x, Floats *cosine) {
    const float round_off = 0x1.8p23f;
    Floats shifted = x * 0.318309886f + round_off, n = shifted - round_off;
    Floats r = x - n * 3.140625f - n * 9.67502593994e-4f - n * 1.509957991e-7f, z = r * r;
    Floats s = -1.f / 5040 + z * (1.f / 362880 - z * (1.f / 39916800));
    Floats c = -1.f / 720 + z * (1.f / 40320 + z * (-1.f / 3628800 + z * (1.f / 479001600)));
    Ints sign = (Ints)shifted << 31;
    *cosine = (Floats)((Ints)(1 + z * (-0.5f + z * (1.f / 24 + z * c))) ^ sign);
    return (Floats)((Ints)(r + r * z * (-1.f / 6 + z * (1.f / 120 + z * s))) ^ sign);
}

INLINE void finish(const Dense *n, int64_t at, int64_t count, Floats values) {
    if (n->activation == RELU) values = at_least(values, spread(0));
    if (n->activation == SINE) {
        Floats slope;
        values = sine(values, &slope);
        if (n->slope) store(n->slope + at, count, slope);
    }
    values = dropped(n, at, count, values);
    if (n->residual) values += load(n->residual + at, count);
    store(n->y + at, count, values);
}

INLINE Floats before_finish(const Dense *n, int64_t at, int64_t count) {
    Floats grad = dropped(n, at, count, load(n->grad_y + at, count));
    if (n->activation == RELU) return (Floats)((Ints)grad & (load(n->y + at, count) > 0));
    if (n->activation == SINE) grad *= load(n->slope + at, count);
    return grad;
}

static void multiplied(Product product) { multiply(product); }

static void dense_forward(const Dense *call, int64_t thread) {
    const Dense own = *call, *n = &own; /* a copy, which the stores below cannot change */
    const int64_t inputs = n->inputs, outputs = n->outputs, wide = padded(outputs);
    float *weight = n->scratch + thread * n->scratch_size, *bias = weight + inputs * wide, *tile = bias + wide;
    memset(weight, 0, 4 * (inputs + 1) * wide);
    for (int64_t o = 0; o < outputs; o++)
        for (int64_t i = 0; i < inputs; i++) weight[i * wide + o] = n->weight[o * inputs + i];
    if (n->bias) copy(bias, n->bias, outputs);
    for (int64_t first = thread * TILE; first < n->rows; first += n->threads * TILE) {
        const int64_t rows = least(TILE, n->rows - first);
        multiplied((Product){rows, inputs, wide, n->x + first * inputs, inputs, 1, weight, wide, tile, wide, 0});
        for (int64_t r = 0; r < rows; r++)
            EACH_VECTOR(outputs, finish(n, (first + r) * outputs + at, count, AT(tile + r * wide + at) + AT(bias + at)));
    }
}

static void dense_backward(const Dense *call, int64_t thread) {
    const Dense own = *call, *n = &own;
    const int64_t inputs = n->inputs, outputs = n->outputs, wide = padded(outputs), deep = padded(inputs);
    const int is_whole = deep == inputs; /* else rows pass through `narrow`, which pads them */
    float *grad_weight = n->scratch + thread * n->scratch_size, *grad_bias = grad_weight + outputs * deep;
    float *weight = grad_bias + wide, *tile = weight + outputs * deep, *narrow = tile + TILE * wide;
    memset(grad_weight, 0, 4 * (weight - grad_weight));
    for (int64_t o = 0; o < outputs; o++) copy_padded(weight + o * deep, n->weight + o * inputs, inputs);
    for (int64_t first = thread * TILE; first < n->rows; first += n->threads * TILE) {
        const int64_t rows = least(TILE, n->rows - first);
        const float *x = n->x + first * inputs;
        for (int64_t r = 0; r < rows; r++) {
            EACH_VECTOR(outputs, AT(grad_bias + at) += AT(tile + r * wide + at) = before_finish(n, (first + r) * outputs + at, count));
            if (!is_whole) copy_padded(narrow + r * deep, x + r * inputs, inputs);
        }
        multiplied((Product){outputs, rows, deep, tile, 1, wide, is_whole ? x : narrow, deep, grad_weight, deep, 1});
        if (!n->grad_x) continue;
        float *grad_x = n->grad_x + first * inputs;
        multiplied((Product){rows, outputs, deep, tile, wide, 1, weight, deep, is_whole ? grad_x : narrow, deep, 0});
        for (int64_t r = 0; !is_whole && r < rows; r++) copy(grad_x + r * inputs, narrow + r * deep, inputs);
    }
    for (int64_t o = 0; o < outputs; o++)
        copy(n->grad_weight + (thread * outputs + o) * inputs, grad_weight + o * deep, inputs);
    copy(n->grad_bias + thread * outputs, grad_bias, outputs);
}

void dense(const Dense *n) {
#pragma omp parallel for num_threads(n->threads)
    for (int64_t thread = 0; thread < n->threads; thread++)
        (n->backward ? dense_backward : dense_forward)(n, thread);
}

/* `width` is a whole number of vectors. */
typedef struct {
    int64_t backward, threads, rows, width;
    double epsilon;
    const float *x, *weight, *bias, *grad_y;
    float *y, *moments; /* [rows, 2]: the mean, and the inverse deviation */
    float *grad_x, *grad_affine; /* [threads, 2, width] */
} Norm;

#define ALONG_ROW for (int64_t at = 0; at < n.width; at += LANES)

static void norm_forward(const Norm n, int64_t first, int64_t last) {
    const float share = 1.f / n.width;
    /* In two loops, each short enough for the CPU to work on several rows at once. */
    for (int64_t row = first; row < last; row++) {
        const float *x = n.x + row * n.width;
        Floats sum = spread(0), squares = spread(0);
        ALONG_ROW sum += AT(x + at);
        const float mean = n.moments[2 * row] = total(sum) * share;
        ALONG_ROW squares += (AT(x + at) - mean) * (AT(x + at) - mean);
        n.moments[2 * row + 1] = total(squares) * share + (float)n.epsilon;
    }
    for (int64_t row = first; row < last; row++) {
        const float *x = n.x + row * n.width, mean = n.moments[2 * row];
        const float inverse = n.moments[2 * row + 1] = 1 / sqrtf(n.moments[2 * row + 1]);
        ALONG_ROW AT(n.y + row * n.width + at) = (AT(x + at) - mean) * inverse * AT(n.weight + at) + AT(n.bias + at);
    }
}

static void norm_backward(const Norm n, int64_t first, int64_t last, float *grad_affine) {
    const float share = 1.f / n.width;
    for (int64_t row = first; row < last; row++) {
        const float *x = n.x + row * n.width, *grad = n.grad_y + row * n.width;
        const float mean = n.moments[2 * row], inverse = n.moments[2 * row + 1];
        Floats plain = spread(0), along = spread(0);
        ALONG_ROW {
            const Floats unit = (AT(x + at) - mean) * inverse, of_unit = AT(grad + at) * AT(n.weight + at);
            plain += of_unit, along += of_unit * unit;
            AT(grad_affine + at) += AT(grad + at) * unit;
            AT(grad_affine + n.width + at) += AT(grad + at);
        }
        const float shift = total(plain) * share, stretch = total(along) * share * inverse;
        ALONG_ROW AT(n.grad_x + row * n.width + at) =
            inverse * (AT(grad + at) * AT(n.weight + at) - shift - (AT(x + at) - mean) * stretch);
    }
}

void norm(const Norm *n) {
#pragma omp parallel for num_threads(n->threads)
    for (int64_t thread = 0; thread < n->threads; thread++)
        for (int64_t first = thread * TILE; first < n->rows; first += n->threads * TILE) {
            const int64_t last = least(first + TILE, n->rows);
            if (n->backward) norm_backward(*n, first, last, n->grad_affine + 2 * thread * n->width);
            else norm_forward(*n, first, last);
        }
}

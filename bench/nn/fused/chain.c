/* A chain of layers that each treat every row alone, forward and backward.
 *
 * A tile of rows goes through the whole chain while it is in the cache. layers.py describes the nodes.
 */
#include <stdlib.h>

#include "vectors.h"

enum { INPUT, LINEAR, LINEAR_RELU, NORM, SCALED_SUM, SINE };
enum { TILE = 32 };

typedef struct {
    int64_t kind, source, other; /* `other` is -1 where there is none */
    int64_t width, stride;       /* `stride` is a whole number of vectors */
    double number;               /* the norm's epsilon, or the factor on the source */
    const float *weight, *bias;
    const int16_t *draws;
    int64_t least_draw; /* an entry with a lower draw is dropped */
    float *values;      /* null where only the next nodes need them */
    float *grad;        /* of a result it is given, and of an input it is wanted */
    float *grad_weight, *grad_bias;
} Node;

typedef struct {
    int64_t backward, threads, rows, nodes;
    Node node[];
} Call;

/* What one thread holds of a node. */
typedef struct {
    float *tile;    /* [TILE, stride]: values in the forward pass, and gradients in the backward */
    float *packed;  /* a linear layer's weight, padded, and turned in the forward pass */
    float *bias;    /* padded, or in the backward pass its gradient */
    float *sums;    /* the weight's gradient, turned */
    float *values;  /* of the present tile */
    int64_t stride; /* of `values` */
} Work;

#define EACH_ROW(row) for (int64_t row = 0; row < rows; row++)
#define EACH_VECTOR(d) for (int64_t d = 0; d < n->stride; d += LANES)

INLINE int is_linear(const Node *n) { return n->kind == LINEAR || n->kind == LINEAR_RELU; }

static __attribute__((noinline)) void product(Product p) { multiply(p); }

INLINE Floats factor_at(const Node *n, int64_t entry) {
    typedef int16_t Draws __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    const Floats factor = spread(n->number);
    if (!n->draws) return factor;
    const Ints draws = __builtin_convertvector(*(const Draws *)(n->draws + entry), Ints);
    return (Floats)((draws >= (int32_t)n->least_draw) & (Ints)factor);
}

typedef struct {
    float mean, scale;
} Moments;

INLINE Moments moments_of(const Node *n, const float *x) {
    const float share = 1.f / n->width;
    Floats sum = spread(0), squares = spread(0);
    EACH_VECTOR(d) sum += AT(x + d);
    const float mean = total(sum) * share;
    EACH_VECTOR(d) squares += (AT(x + d) - mean) * (AT(x + d) - mean);
    return (Moments){mean, 1 / sqrtf(total(squares) * share + (float)n->number)};
}

static void forward(const Call *call, const Work *work, int64_t index, int64_t first, int64_t rows) {
    const Node own = call->node[index], *n = &own; /* a copy, which the stores below cannot change */
    const Work *from = work + n->source;
    const float *x = from->values, *bias = work[index].bias;
    const int64_t size = rows * n->stride;
    float *y = work[index].values;
    if (is_linear(n)) {
        EACH_ROW(row) EACH_VECTOR(d) AT(y + row * n->stride + d) = AT(bias + d);
        const int64_t depth = call->node[n->source].width;
        product((Product){rows, depth, n->stride, x, from->stride, 1, work[index].packed, n->stride, y, n->stride, 1});
        for (int64_t at = 0; n->kind == LINEAR_RELU && at < size; at += LANES)
            AT(y + at) = at_least(AT(y + at), spread(0));
    } else if (n->kind == NORM) {
        Moments m[TILE];
        EACH_ROW(row) m[row] = moments_of(n, x + row * n->stride);
        EACH_ROW(row) EACH_VECTOR(d) {
            const int64_t at = row * n->stride + d;
            AT(y + at) = (AT(x + at) - m[row].mean) * m[row].scale * AT(n->weight + d) + AT(n->bias + d);
        }
    } else if (n->kind == SCALED_SUM) {
        const float *other = n->other < 0 ? NULL : work[n->other].values;
        for (int64_t at = 0; at < size; at += LANES)
            AT(y + at) = AT(x + at) * factor_at(n, first * n->stride + at) + (other ? AT(other + at) : spread(0));
    } else if (n->kind == SINE) {
        for (int64_t at = 0; at < size; at += LANES) AT(y + at) = sine(AT(x + at) * (float)n->number, 0);
    }
}

static void norm_backward(const Node *n, const Work *own, const Work *from, int64_t rows) {
    Moments m[TILE];
    float mean_grad[TILE], mean_product[TILE];
    const float *x = from->values, *g = own->tile, share = 1.f / n->width;
    float *grad_x = from->tile, *grad_weight = own->sums, *grad_bias = own->bias;
    EACH_ROW(row) m[row] = moments_of(n, x + row * n->stride);
    EACH_ROW(row) {
        Floats grads = spread(0), products = spread(0);
        EACH_VECTOR(d) {
            const int64_t at = row * n->stride + d;
            const Floats product = AT(g + at) * (AT(x + at) - m[row].mean) * m[row].scale;
            AT(grad_weight + d) += product;
            AT(grad_bias + d) += AT(g + at);
            grads += AT(g + at) * AT(n->weight + d);
            products += product * AT(n->weight + d);
        }
        mean_grad[row] = total(grads) * share, mean_product[row] = total(products) * share;
    }
    EACH_ROW(row) EACH_VECTOR(d) {
        const int64_t at = row * n->stride + d;
        const Floats normal = (AT(x + at) - m[row].mean) * m[row].scale;
        AT(grad_x + at) += (AT(g + at) * AT(n->weight + d) - mean_grad[row] - normal * mean_product[row]) * m[row].scale;
    }
}

/* Adds the node's share to the gradients of its sources and parameters. */
static void backward(const Call *call, const Work *work, int64_t index, int64_t first, int64_t rows) {
    const Node copied = call->node[index], *n = &copied, *source = call->node + n->source;
    const Work *own = work + index, *from = work + n->source;
    const int64_t size = rows * n->stride;
    const float *x = from->values, *y = own->values;
    float *g = own->tile, *grad_x = from->tile;
    if (is_linear(n)) {
        for (int64_t at = 0; n->kind == LINEAR_RELU && at < size; at += LANES)
            AT(g + at) = where(AT(y + at) <= 0, spread(0), AT(g + at));
        EACH_VECTOR(d) {
            Floats sum = spread(0);
            EACH_ROW(row) sum += AT(g + row * n->stride + d);
            AT(own->bias + d) += sum;
        }
        product((Product){source->width, rows, n->stride, x, 1, from->stride, g, n->stride, own->sums, n->stride, 1});
        if (source->kind == INPUT && !source->grad) return;
        const int64_t wide = source->stride;
        product((Product){rows, n->width, wide, g, n->stride, 1, own->packed, wide, grad_x, wide, 1});
    } else if (n->kind == NORM) {
        norm_backward(n, own, from, rows);
    } else if (n->kind == SCALED_SUM) {
        float *grad_other = n->other < 0 ? NULL : work[n->other].tile;
        for (int64_t at = 0; at < size; at += LANES) {
            AT(grad_x + at) += AT(g + at) * factor_at(n, first * n->stride + at);
            if (grad_other) AT(grad_other + at) += AT(g + at);
        }
    } else if (n->kind == SINE) {
        const float factor = n->number;
        for (int64_t at = 0; at < size; at += LANES)
            AT(grad_x + at) += AT(g + at) * factor * sine(AT(x + at) * factor, 1);
    }
}

static void run_tile(const Call *call, Work *work, int64_t first, int64_t rows) {
    for (int64_t index = 0; index < call->nodes; index++) {
        const Node *n = call->node + index;
        Work *own = work + index;
        own->values = n->values ? n->values + first * own->stride : own->tile;
        if (!call->backward) forward(call, work, index, first, rows);
        else if (n->kind != INPUT && n->grad) copy(own->tile, n->grad + first * n->stride, rows * n->stride);
        else memset(own->tile, 0, 4 * rows * n->stride);
    }
    for (int64_t index = call->nodes - 1; call->backward && index >= 0; index--) {
        const Node *n = call->node + index;
        if (n->kind != INPUT) backward(call, work, index, first, rows);
        else if (n->grad) EACH_ROW(row) copy(n->grad + (first + row) * n->width, work[index].tile + row * n->stride, n->width);
    }
}

INLINE int64_t weight_size(const Call *call, const Node *n) {
    return n->stride * (is_linear(n) ? call->node[n->source].stride : 1);
}

/* Lays a thread's arrays out in `space`, which is all zeros. */
static void set_up(const Call *call, Work *work, float *space) {
    for (int64_t index = 0; index < call->nodes; index++) {
        const Node *n = call->node + index, *source = call->node + n->source;
        Work *own = work + index;
        own->tile = space, space += TILE * n->stride;
        own->bias = space, space += n->stride;
        own->packed = space, space += weight_size(call, n);
        own->sums = space, space += weight_size(call, n);
        own->stride = n->kind == INPUT ? n->width : n->stride;
        for (int64_t out = 0; is_linear(n) && out < n->width; out++) {
            const float *weights = n->weight + out * source->width;
            if (call->backward) copy(own->packed + out * source->stride, weights, source->width);
            else for (int64_t in = 0; in < source->width; in++) own->packed[in * n->stride + out] = weights[in];
            if (n->bias && !call->backward) own->bias[out] = n->bias[out];
        }
    }
}

/* The first thread's sums start the parameters' gradients, and each later one's are added. */
static void hand_over(const Call *call, const Work *work, int is_first) {
    for (int64_t index = 0; index < call->nodes; index++) {
        const Node *n = call->node + index;
        const int64_t depth = is_linear(n) ? call->node[n->source].width : 1;
        for (int64_t out = 0; n->grad_weight && out < n->width; out++) {
            float *grad = n->grad_weight + out * depth;
            for (int64_t in = 0; in < depth; in++)
                grad[in] = (is_first ? 0 : grad[in]) + work[index].sums[in * n->stride + out];
            if (n->grad_bias) n->grad_bias[out] = (is_first ? 0 : n->grad_bias[out]) + work[index].bias[out];
        }
    }
}

/* Gives 1 if there is no memory. Each thread has a fixed share, so that sums come out the same every time. */
int run_chain(const Call *call) {
    int64_t size = 0;
    for (const Node *n = call->node; n < call->node + call->nodes; n++)
        size += (TILE + 1) * n->stride + 2 * weight_size(call, n);
    float *space = aligned_alloc(64, 4 * size * call->threads);
    if (!space) return 1;
    Work work[call->threads][call->nodes];
#pragma omp parallel for num_threads(call->threads)
    for (int64_t thread = 0; thread < call->threads; thread++) {
        set_up(call, work[thread], memset(space + thread * size, 0, 4 * size));
        for (int64_t first = thread * TILE; first < call->rows; first += call->threads * TILE)
            run_tile(call, work[thread], first, least(TILE, call->rows - first));
    }
    for (int64_t thread = 0; call->backward && thread < call->threads; thread++)
        hand_over(call, work[thread], thread == 0);
    free(space);
    return 0;
}

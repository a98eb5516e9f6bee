/* Softmax cross-entropy over a catalogue, with its gradients, for one tile of rows at a time.
 *
 * A vector's lanes are rows, so softmax needs no sum across lanes. Items come in blocks that fit the
 * first-level cache, and a block's exponentials are taken from its own maximum.
 */
#include <stdlib.h>

#include "vectors.h"

enum { TILE = 32, BLOCK = 96, VECTORS = TILE / LANES };

typedef struct {
    int64_t threads, rows, items, width; /* `width` is a whole number of vectors */
    const float *state, *table;
    const float *bias; /* if given, what to add to each item's logits */
    const int64_t *target;
    const float *also; /* if given, the logarithm of a probability to add to each target's */
    float *losses;     /* without `also` */
    float *grad_state;
    float *grad_table; /* zeros, for each thread */
} Call;

typedef struct {
    float *turned;       /* [width, TILE] */
    float *weights;      /* [items, TILE] */
    float *tops, *sums;  /* [blocks, TILE] */
} Work;

#define EACH_BLOCK(start, block) for (int64_t start = 0, block = 0; start < n->items; start += BLOCK, block++)
#define EACH_VECTOR(v) UNROLLED for (int v = 0; v < VECTORS; v++)

static void exponentials(float *logits, int64_t count, float *tops, float *sums) {
    Floats top[VECTORS], sum[VECTORS];
    EACH_VECTOR(v) top[v] = spread(-1e30f), sum[v] = spread(0);
    for (float *x = logits; x < logits + count * TILE; x += TILE)
        EACH_VECTOR(v) top[v] = at_least(AT(x + v * LANES), top[v]);
    for (float *x = logits; x < logits + count * TILE; x += TILE)
        EACH_VECTOR(v) sum[v] += AT(x + v * LANES) = exponential(AT(x + v * LANES) - top[v]);
    EACH_VECTOR(v) AT(tops + v * LANES) = top[v], AT(sums + v * LANES) = sum[v];
}

/* `width` is a constant where it can be, which spares the address arithmetic. */
INLINE void run_tile(const Call *n, const int64_t width, const Work *w, int64_t first, float *grad_table) {
    const int64_t rows = least(TILE, n->rows - first), *target = n->target + first;
    const float *state = n->state + first * width;
    float own[TILE], top[TILE], sum[TILE] = {0}, share[TILE] = {0};
    for (int64_t row = 0; row < TILE; row++) {
        for (int64_t d = 0; d < width; d++) w->turned[d * TILE + row] = row < rows ? state[row * width + d] : 0;
        top[row] = -1e30f;
    }
    EACH_BLOCK(start, block) {
        const int64_t count = least(BLOCK, n->items - start);
        float *logits = w->weights + start * TILE;
        multiply((Product){count, width, TILE, n->table + start * width, width, 1, w->turned, TILE, logits, TILE, 0});
        for (int64_t item = 0; n->bias && item < count; item++)
            EACH_VECTOR(v) AT(logits + item * TILE + v * LANES) += n->bias[start + item];
        for (int64_t row = 0; row < rows; row++)
            if ((uint64_t)(target[row] - start) < BLOCK) own[row] = w->weights[target[row] * TILE + row];
        exponentials(logits, count, w->tops + block * TILE, w->sums + block * TILE);
        EACH_VECTOR(v) AT(top + v * LANES) = at_least(AT(w->tops + block * TILE + v * LANES), AT(top + v * LANES));
    }
    EACH_BLOCK(start, block) EACH_VECTOR(v) {
        float *factor = w->tops + block * TILE + v * LANES;
        AT(factor) = exponential(AT(factor) - AT(top + v * LANES));
        AT(sum + v * LANES) += AT(factor) * AT(w->sums + block * TILE + v * LANES);
    }
    for (int64_t row = 0; row < rows; row++) {
        const float loss = n->losses[first + row] = logf(sum[row]) + (top[row] - own[row]);
        /* In a mixture, the gradient counts by the softmax's share of the probability. */
        share[row] = n->also ? 1 / (1 + expf(loss + n->also[first + row])) : 1;
    }
    EACH_BLOCK(start, block) {
        const int64_t count = least(BLOCK, n->items - start);
        float *error = w->weights + start * TILE;
        Floats factor[VECTORS];
        EACH_VECTOR(v) factor[v] = AT(w->tops + block * TILE + v * LANES) * AT(share + v * LANES) / AT(sum + v * LANES);
        for (float *x = error; x < error + count * TILE; x += TILE) EACH_VECTOR(v) AT(x + v * LANES) *= factor[v];
        for (int64_t row = 0; row < rows; row++)
            if ((uint64_t)(target[row] - start) < BLOCK) w->weights[target[row] * TILE + row] -= share[row];
        float *grad_state = n->grad_state + first * width;
        multiply((Product){rows, count, width, error, 1, TILE, n->table + start * width, width, grad_state, width, block > 0});
        multiply((Product){count, rows, width, error, TILE, 1, state, width, grad_table + start * width, width, 1});
    }
}

/* Gives 1 if there is no memory. Each thread has a fixed share, so that sums come out the same every time. */
int cross_entropy(const Call *n) {
    const int64_t blocks = (n->items + BLOCK - 1) / BLOCK, size = TILE * (n->width + n->items + 2 * blocks);
    float *space = aligned_alloc(64, 4 * size * n->threads);
    if (!space) return 1;
#pragma omp parallel for num_threads(n->threads)
    for (int64_t thread = 0; thread < n->threads; thread++) {
        Work w = {.turned = space + thread * size};
        w.weights = w.turned + TILE * n->width;
        w.tops = w.weights + TILE * n->items;
        w.sums = w.tops + TILE * blocks;
        float *grad_table = n->grad_table + thread * n->items * n->width;
        for (int64_t first = thread * TILE; first < n->rows; first += n->threads * TILE) {
            if (n->width == 32) run_tile(n, 32, &w, first, grad_table);
            else run_tile(n, n->width, &w, first, grad_table);
        }
    }
    free(space);
    return 0;
}

/* Softmax attention, forward and backward, that holds the logits of one vector of queries at a time.
 *
 * A vector's lanes are consecutive queries, so softmax needs no sum across lanes. The backward pass
 * works the logits out again. attention.py describes each field.
 */
#include "vectors.h"

typedef struct {
    const float *values;
    int64_t row, step, head; /* strides */
} Operand;

typedef struct {
    int64_t backward, threads, rows, length, heads, width;
    double scale, bucket_width;
    Operand q, k, v, grad_out, bias;
    const int32_t *prefix;
    const int32_t *positions; /* [B, S], ascending; null where positions count the steps */
    const int32_t *query_item, *key_item;
    const float *query_time, *key_time; /* [B, S, 2], the sum of a coarse and a fine part */
    const float *sink, *bonus, *decay, *rate, *by_distance, *by_time;
    int64_t distances, buckets;
    float *out, *log_total, *scratch;
    int64_t scratch_size;
    float *grad_q, *grad_k, *grad_v;
    float *grad_terms; /* [threads, H, 4 + distances + buckets] */
    float *grad_bias;  /* like `bias`, for each thread */
    int64_t bias_size;
    const int64_t *first_target; /* for a pointer, whose `out` is [targets, H, channels] */
    const float *values;
    int64_t targets, channels;
} Call;

enum { SINK, BONUS, DECAY, RATE, TABLES };
enum { MARGIN = 16 }; /* before the first query of `bias`, and the first distance */

/* One head of one row. Its arrays lie in the thread's scratch space. */
typedef struct {
    int64_t row, head, width;
    float *k, *v, *grad_k, *grad_v;     /* [S, width] */
    float *q, *grad_out, *mixed;        /* [LANES, width] */
    float *turned;                      /* [width, LANES] */
    float *weights, *grad_weights;      /* [S, LANES] */
    float *by_distance, *grad_distance; /* [MARGIN + S] */
    float *grad_time;                   /* [buckets, LANES] */
    float *grad_by_positions;           /* [distances, LANES], in place of grad_distance */
} Head;

/* One vector of queries. The first may start before the window, so that the last ends with it. */
typedef struct {
    int64_t first, skipped, keys;
    Ints prefix, position, item;
    Floats coarse, fine;
} Queries;

/* What the gradient needs to know of one key's terms. */
typedef struct {
    Floats logit, same, gap, log_age;
    Ints bucket, distance;
} Terms;

INLINE const float *operand_at(Operand x, const Head *h, int64_t step) {
    return x.values + h->row * x.row + step * x.step + h->head * x.head;
}

INLINE int64_t place(const Call *n, const Head *h, int64_t step) {
    return (h->row * n->length + step) * n->heads + h->head;
}

INLINE Queries queries_from(const Call *n, const Head *h, int64_t first) {
    Queries b = {.first = first, .skipped = first < 0 ? -first : 0};
    EACH_LANE(lane) {
        int64_t at = h->row * n->length + (lane < b.skipped ? 0 : first + lane);
        b.prefix[lane] = lane < b.skipped ? 0 : n->prefix[at];
        if (b.prefix[lane] > b.keys) b.keys = b.prefix[lane];
        if (n->positions) b.position[lane] = n->positions[at];
        if (n->query_item) b.item[lane] = n->query_item[at];
        if (n->query_time) b.coarse[lane] = n->query_time[2 * at], b.fine[lane] = n->query_time[2 * at + 1];
    }
    return b;
}

/* These queries' rows of `x` go into `rows`, and their products with `keys` into `products`. */
static void products_with(const Call *n, const Head *h, const Queries *b, Operand x, float *rows,
                          const float *keys, float *products) {
    const int64_t width = h->width;
    memset(rows, 0, 4 * b->skipped * width);
    for (int64_t lane = b->skipped; lane < LANES; lane++)
        copy_padded(rows + lane * width, operand_at(x, h, b->first + lane), n->width);
    for (int64_t d = 0; d < n->width; d++)
        UNROLLED EACH_LANE(lane) h->turned[d * LANES + lane] = rows[lane * width + d];
#define PRODUCTS(stride) \
    multiply((Product){b->keys, n->width, LANES, keys, stride, 1, h->turned, LANES, products, LANES, 0})
    if (width == 16) PRODUCTS(16); /* a constant stride spares the address arithmetic */
    else if (width == 32) PRODUCTS(32);
    else PRODUCTS(width);
}

/* For each query, the weighted sum of `values` over the keys. */
static void mix_keys(const Head *h, const Queries *b, const float *weights, const float *values) {
    multiply((Product){LANES, b->keys, h->width, weights, 1, LANES, values, h->width, h->mixed, h->width, 0});
}

/* For each key, adds the weighted sum of `values` over the queries. */
static void mix_queries(const Head *h, const Queries *b, const float *weights, const float *values, float *sums) {
    multiply((Product){b->keys, LANES, h->width, weights, LANES, 1, values, h->width, sums, h->width, 1});
}

INLINE Floats same_item(const Call *n, const Head *h, const Queries *b, int64_t key) {
    return (Floats)((b->item == n->key_item[h->row * n->length + key]) & (Ints)spread(1));
}

/* Times and positions ascend, so where the outer lanes share a bucket all do. */
INLINE int is_one_bucket(Ints bucket) { return bucket[0] == bucket[LANES - 1]; }

INLINE Floats look_up(const float *table, Ints bucket) {
    Floats found = spread(table[bucket[0]]);
    if (!is_one_bucket(bucket)) {
        UNROLLED EACH_LANE(lane) found[lane] = table[bucket[lane]];
    }
    return found;
}

INLINE Terms terms_of(const Call *n, const Head *h, const Queries *b, int64_t key) {
    Terms t = {.logit = AT(h->weights + key * LANES) * (float)n->scale};
    if (n->query_item) t.same = same_item(n, h, b, key);
    if (n->bonus) t.logit += n->bonus[h->head] * t.same;
    if (n->bias.values) t.logit += AT(operand_at(n->bias, h, key) + MARGIN + b->first);
    if (n->positions) {
        const Ints back = b->position - n->positions[h->row * n->length + key];
        const Ints last = (Ints){0} + (int32_t)(n->distances - 1);
        t.distance = (Ints)where(back < last, (Floats)(back & (back > 0)), (Floats)last);
        t.logit += look_up(n->by_distance + h->head * n->distances, t.distance);
    } else if (n->by_distance) {
        t.logit += AT(h->by_distance + MARGIN + b->first - key);
    }
    if (n->query_time) {
        const float *time = n->key_time + 2 * (h->row * n->length + key);
        t.gap = at_least((b->coarse - time[0]) + (b->fine - time[1]), spread(0));
    }
    if (n->decay) {
        t.log_age = logarithm(1 + t.gap * n->rate[h->head]);
        t.logit -= n->decay[h->head] * t.log_age;
    }
    if (n->by_time) {
        const float *table = n->by_time + h->head * n->buckets, last = n->buckets - 1;
        Floats steps = logarithm(at_least(t.gap, spread(1))) / (float)n->bucket_width;
        t.bucket = __builtin_convertvector(where(steps < last, steps, spread(last)), Ints);
        t.logit += look_up(table, t.bucket);
    }
    t.logit = where((int32_t)key < b->prefix, t.logit, spread(-INFINITY));
    return t;
}

#define EACH_TARGET(target, lane) \
    for (int64_t lane = b->skipped, *first = (int64_t *)n->first_target + h->row * n->length + b->first; lane < LANES; lane++) \
        for (int64_t target = first[lane]; target < first[lane + 1]; target++)

/* Weights are turned to [LANES, keys], so that a target's values can be read as vectors. */
static void point(const Call *n, const Head *h, const Queries *b, Floats inverse) {
    for (int64_t key = 0; key < b->keys; key++)
        UNROLLED EACH_LANE(lane) h->grad_weights[lane * b->keys + key] = h->weights[key * LANES + lane];
    EACH_TARGET(target, lane) {
        const float *weights = h->grad_weights + lane * b->keys;
        float *out = n->out + (target * n->heads + h->head) * n->channels;
        for (int64_t key = 0; !n->values && key < b->keys; key++) out[key] = weights[key] * inverse[lane];
        for (int64_t c = 0; n->values && c < n->channels; c++) {
            const float *values = n->values + (target * n->channels + c) * n->length;
            float sum = 0;
#pragma omp simd reduction(+ : sum)
            for (int64_t key = 0; key < b->keys; key++) sum += weights[key] * values[key];
            out[c] = sum * inverse[lane];
        }
    }
}

/* This and the next fill `grad_weights`, and give their mean under each query's weights. */
static Floats grad_of_pointing(const Call *n, const Head *h, const Queries *b) {
    Floats mean = spread(0);
    memset(h->weights, 0, 4 * LANES * b->keys);
    EACH_TARGET(target, lane) for (int64_t c = 0; c < n->channels; c++) {
        const int64_t at = (target * n->heads + h->head) * n->channels + c;
        const float grad = n->grad_out.values[at], *values = n->values + (target * n->channels + c) * n->length;
        mean[lane] += grad * n->out[at];
#pragma omp simd
        for (int64_t key = 0; key < b->keys; key++) h->weights[lane * b->keys + key] += grad * values[key];
    }
    for (int64_t key = 0; key < b->keys; key++)
        UNROLLED EACH_LANE(lane) h->grad_weights[key * LANES + lane] = h->weights[lane * b->keys + key];
    return mean;
}

static Floats grad_of_mixing(const Call *n, const Head *h, const Queries *b) {
    Floats mean = spread(0);
    products_with(n, h, b, n->grad_out, h->grad_out, h->v, h->grad_weights);
    for (int64_t lane = b->skipped; lane < LANES; lane++) {
        Floats products = spread(0);
        copy_padded(h->mixed, n->out + place(n, h, b->first + lane) * n->width, n->width);
        for (int64_t d = 0; d < h->width; d += LANES)
            products += AT(h->mixed + d) * AT(h->grad_out + lane * h->width + d);
        mean[lane] = total(products);
    }
    return mean;
}

INLINE void forward(const Call *n, const Head *h, const Queries *b) {
    products_with(n, h, b, n->q, h->q, h->k, h->weights);
    const Floats sink = spread(n->sink ? n->sink[h->head] : -INFINITY);
    Floats top = at_least(sink, spread(-1e30f));
    for (int64_t key = 0; key < b->keys; key++)
        top = at_least(top, AT(h->weights + key * LANES) = terms_of(n, h, b, key).logit);
    Floats sum = exponential(sink - top);
    for (int64_t key = 0; key < b->keys; key++) {
        Floats weight = exponential(AT(h->weights + key * LANES) - top);
        sum += AT(h->weights + key * LANES) = weight;
    }
    sum = at_least(sum, spread(1)); /* a query that sees no key has 0 */
    const Floats inverse = 1 / sum, log_total = top + logarithm(sum);
    for (int64_t lane = b->skipped; lane < LANES; lane++) n->log_total[place(n, h, b->first + lane)] = log_total[lane];
    if (n->first_target) {
        point(n, h, b, inverse);
        return;
    }
    mix_keys(h, b, h->weights, h->v);
    for (int64_t lane = b->skipped; lane < LANES; lane++) {
        const int64_t at = place(n, h, b->first + lane);
        float *mixed = h->mixed + lane * h->width;
        for (int64_t d = 0; d < h->width; d += LANES) AT(mixed + d) *= inverse[lane];
        copy(n->out + at * n->width, mixed, n->width);
    }
}

INLINE void add_to_buckets(float *sums, Ints bucket, Floats values) {
    if (is_one_bucket(bucket)) AT(sums + bucket[0] * LANES) += values;
    else UNROLLED EACH_LANE(lane) sums[bucket[lane] * LANES + lane] += values[lane];
}

INLINE void backward(const Call *n, const Head *h, const Queries *b, float *grad_terms, float *grad_bias) {
    const Floats mean_grad = n->first_target ? grad_of_pointing(n, h, b) : grad_of_mixing(n, h, b);
    products_with(n, h, b, n->q, h->q, h->k, h->weights);
    Floats log_total = spread(0);
    for (int64_t lane = b->skipped; lane < LANES; lane++) log_total[lane] = n->log_total[place(n, h, b->first + lane)];
    Floats of_bonus = spread(0), of_decay = spread(0), of_rate = spread(0);
    for (int64_t key = 0; key < b->keys; key++) {
        const Terms t = terms_of(n, h, b, key);
        const Floats weight = AT(h->weights + key * LANES) = exponential(t.logit - log_total);
        const Floats grad = weight * (AT(h->grad_weights + key * LANES) - mean_grad);
        AT(h->grad_weights + key * LANES) = grad * (float)n->scale;
        of_bonus += grad * t.same;
        if (n->decay) of_decay += grad * t.log_age, of_rate += grad * t.gap / (1 + t.gap * n->rate[h->head]);
        if (n->positions) add_to_buckets(h->grad_by_positions, t.distance, grad);
        else if (n->by_distance) AT(h->grad_distance + MARGIN + b->first - key) += grad;
        if (n->by_time) add_to_buckets(h->grad_time, t.bucket, grad);
        if (grad_bias) AT(grad_bias + key * n->bias.step + MARGIN + b->first) += grad;
    }
    if (n->sink) {
        Floats weight = exponential(-at_least(log_total - n->sink[h->head], spread(0)));
        grad_terms[SINK] -= total(weight * mean_grad);
    }
    if (n->bonus) grad_terms[BONUS] += total(of_bonus);
    if (n->decay) grad_terms[DECAY] -= total(of_decay), grad_terms[RATE] -= n->decay[h->head] * total(of_rate);
    if (!n->first_target) mix_queries(h, b, h->weights, h->grad_out, h->grad_v);
    mix_queries(h, b, h->grad_weights, h->q, h->grad_k);
    mix_keys(h, b, h->grad_weights, h->k);
    for (int64_t lane = b->skipped; lane < LANES; lane++)
        copy(n->grad_q + place(n, h, b->first + lane) * n->width, h->mixed + lane * h->width, n->width);
}

static Head head_in(const Call *n, float *scratch, int64_t task) {
    Head h = {.row = task / n->heads, .head = task % n->heads, .width = padded(n->width)};
    const int64_t per_key = n->length * h.width, per_query = LANES * h.width;
    const int64_t distances = padded(MARGIN + n->length);
#define TAKE(count) (scratch += (count), scratch - (count))
    h.k = TAKE(per_key), h.v = TAKE(per_key), h.by_distance = TAKE(distances);
    h.q = TAKE(per_query), h.grad_out = TAKE(per_query), h.mixed = TAKE(per_query), h.turned = TAKE(per_query);
    h.weights = TAKE(n->length * LANES), h.grad_weights = TAKE(n->length * LANES);
    h.grad_k = TAKE(per_key), h.grad_v = TAKE(per_key);
    h.grad_distance = TAKE(distances), h.grad_time = TAKE(n->buckets * LANES);
    h.grad_by_positions = TAKE(n->positions ? n->distances * LANES : 0);
    if (n->backward) memset(h.grad_k, 0, 4 * (scratch - h.grad_k));
    for (int64_t step = 0; step < n->length; step++) {
        copy_padded(h.k + step * h.width, operand_at(n->k, &h, step), n->width);
        copy_padded(h.v + step * h.width, operand_at(n->v, &h, step), n->width);
    }
    for (int64_t d = -MARGIN; n->by_distance && d < n->length; d++)
        h.by_distance[MARGIN + d] = d < 0 ? 0 : n->by_distance[h.head * n->distances + least(d, n->distances - 1)];
    return h;
}

static void attend_head(const Call *call, int64_t thread, int64_t task) {
    const Call own = *call, *n = &own; /* a copy, which the stores below cannot change */
    const Head h = head_in(n, n->scratch + thread * n->scratch_size, task);
    if (!n->backward) {
        for (int64_t first = n->length - padded(n->length); first < n->length; first += LANES) {
            const Queries b = queries_from(n, &h, first);
            forward(n, &h, &b);
        }
        return;
    }
    float *grad_terms = n->grad_terms + (thread * n->heads + h.head) * (TABLES + n->distances + n->buckets);
    float *grad_bias = n->grad_bias;
    if (grad_bias) grad_bias += thread * n->bias_size + h.row * n->bias.row + h.head * n->bias.head;
    for (int64_t first = n->length - padded(n->length); first < n->length; first += LANES) {
        const Queries b = queries_from(n, &h, first);
        backward(n, &h, &b, grad_terms, grad_bias);
    }
    for (int64_t step = 0; step < n->length; step++) {
        const int64_t at = place(n, &h, step) * n->width;
        copy(n->grad_k + at, h.grad_k + step * h.width, n->width);
        copy(n->grad_v + at, h.grad_v + step * h.width, n->width);
        if (n->by_distance) grad_terms[TABLES + least(step, n->distances - 1)] += h.grad_distance[MARGIN + step];
    }
    for (int64_t distance = 0; n->positions && distance < n->distances; distance++)
        grad_terms[TABLES + distance] += total(AT(h.grad_by_positions + distance * LANES));
    for (int64_t bucket = 0; bucket < n->buckets; bucket++)
        grad_terms[TABLES + n->distances + bucket] += total(AT(h.grad_time + bucket * LANES));
}

/* Each thread has a fixed share of the heads, so that sums come out the same every time. */
int attend(const Call *n) {
#pragma omp parallel for num_threads(n->threads)
    for (int64_t thread = 0; thread < n->threads; thread++)
        for (int64_t task = thread; task < n->rows * n->heads; task += n->threads)
            attend_head(n, thread, task);
    return 0;
}

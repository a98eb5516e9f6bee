/* What a pointer's events say of the catalogue's items. pointer.py describes each function. */
#include <stdint.h>
#include <string.h>

typedef struct {
    int64_t rows, length, columns, items, kept;
    const int64_t *item;             /* [rows, length]; from `items` on, one has no neighbours */
    const float *habit, *neighbours; /* [rows, length] */
    const int32_t *neighbour_items;  /* [items, kept] */
    const float *neighbour_weights;  /* [items, kept], with any zeros last */
    float *scores;                   /* [rows, columns], from item 1 */
    float *of_item;                  /* [items], zeros */
} Spreading;

int add_pointer(const Spreading *n) {
    const uint64_t columns = n->columns, kept = n->kept, known = n->items;
    for (int64_t row = 0; row < n->rows; row++) {
        float *restrict scores = n->scores + row * columns;
        const int64_t first = row * n->length, end = first + n->length;
        for (int64_t event = first; event < end; event++) {
            const uint64_t item = n->item[event];
            if (item - 1 < columns) scores[item - 1] += n->habit[event];
            if (item < known) n->of_item[item] += n->neighbours[event];
        }
        for (int64_t event = first; event < end; event++) { /* a repeated item is spread once */
            const uint64_t item = n->item[event];
            if (item >= known || !n->of_item[item]) continue;
            const uint32_t *items = (const uint32_t *)n->neighbour_items + item * kept;
            const float *weights = n->neighbour_weights + item * kept, weight = n->of_item[item];
            for (uint64_t at = 0; at < kept && items[at] - 1 < columns; at++)
                scores[items[at] - 1] += weight * weights[at];
            n->of_item[item] = 0;
        }
    }
    return 0;
}

typedef struct {
    int64_t rows, length;
    const int64_t *item, *table_row;    /* [rows, length] */
    const int64_t *first_target;        /* [rows + 1] */
    const int64_t *target;              /* [targets] */
    const int32_t *starts, *neighbours; /* the sparse table's rows */
    const float *weights;
    int32_t *place; /* [items], zeros */
    float *votes;   /* [1 + targets, 2, length], zeros; the first takes what is no target's */
} Voting;

int votes_for(const Voting *n) {
    const int64_t length = n->length, size = 2 * length;
    for (int64_t row = 0; row < n->rows; row++) {
        const int64_t first = n->first_target[row], end = n->first_target[row + 1];
        for (int64_t t = first; t < end; t++) n->place[n->target[t]] = 1 + t;
        for (int64_t step = 0; step < length; step++) {
            const int64_t event = row * length + step, *table_row = n->table_row + event;
            n->votes[n->place[n->item[event]] * size + step] = 1;
            for (int32_t at = n->starts[*table_row]; at < n->starts[*table_row + 1]; at++)
                n->votes[n->place[n->neighbours[at]] * size + length + step] = n->weights[at];
        }
        for (int64_t t = first; t < end; t++) /* targets of one item shared a place */
            memmove(n->votes + (1 + t) * size, n->votes + n->place[n->target[t]] * size, 4 * size);
        for (int64_t t = first; t < end; t++) n->place[n->target[t]] = 0;
    }
    return 0;
}

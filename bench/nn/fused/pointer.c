/* Adds each event's weight to its item's score, and spreads another over the item's neighbours. */
#include <stdint.h>

typedef struct {
    int64_t rows, length, columns, items, kept;
    const int64_t *item;             /* [rows, length]; from `items` on, one has no neighbours */
    const float *habit, *neighbours; /* [rows, length] */
    const int32_t *neighbour_items;  /* [items, kept] */
    const float *neighbour_weights;  /* [items, kept], with any zeros last */
    float *scores;                   /* [rows, columns] */
} Call;

int add_pointer(const Call *n) {
    const uint64_t columns = n->columns, kept = n->kept;
    for (int64_t event = 0; event < n->rows * n->length; event++) {
        float *restrict scores = n->scores + event / n->length * columns;
        const uint64_t item = n->item[event];
        const float weight = n->neighbours[event];
        if (item < columns) scores[item] += n->habit[event];
        if (!weight || item >= (uint64_t)n->items) continue;
        const uint32_t *items = (const uint32_t *)n->neighbour_items + item * kept;
        const float *weights = n->neighbour_weights + item * kept;
        for (uint64_t at = 0; at < kept && weights[at] && items[at] < columns; at++)
            scores[items[at]] += weight * weights[at];
    }
    return 0;
}

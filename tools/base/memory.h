/* Memory for the program. Allocation never fails (the program ends with a message), and everything can be given back
 * at once, so that a model needs no destructor. */
#ifndef BASE_MEMORY_H
#define BASE_MEMORY_H

#include <stdlib.h>

#include "common/table.h"

/* Zeroed. */
void *memory_new(size_t bytes) __attribute__((malloc, returns_nonnull));
/* The added part is not zeroed. */
void *memory_resize(void *memory, size_t bytes) __attribute__((returns_nonnull));
void memory_free(void *memory);
void memory_free_all(void);

/* Ends the program if `memory` is NULL. */
void *memory_required(void *memory) __attribute__((returns_nonnull));

#define NEW(type) ((type *)memory_new(sizeof(type)))
#define TABLE_PUT(table, type, key) ((type *)memory_required(TABLE_INSERT((table), type, (key))))

#define ARRAY(type)             \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

void array_reserve(void *items_pointer, size_t *capacity, size_t count, size_t item_bytes);

void array_extend(void *items_pointer, size_t *count, size_t *capacity, size_t least_count, size_t item_bytes);

/* Adds zeroed items until there are that many. */
#define ARRAY_EXTEND(array, least_count) \
    array_extend(&(array).items, &(array).count, &(array).capacity, (least_count), sizeof *(array).items)
#define ARRAY_PUSH(array, ...)                                                                   \
    (array_reserve(&(array).items, &(array).capacity, (array).count + 1, sizeof *(array).items), \
     (array).items[(array).count] = (__VA_ARGS__), &(array).items[(array).count++])
#define ARRAY_ADD(array, ...) ((void)ARRAY_PUSH(array, __VA_ARGS__))
#define ARRAY_EACH(array, item) \
    for (__typeof__((array).items + 0) item = (array).items; item && item < (array).items + (array).count; item++)
#define ARRAY_SORT(array, compare) \
    ((array).count > 1 ? qsort((array).items, (array).count, sizeof *(array).items, (compare)) : (void)0)
/* For items that begin with a uint64_t key. The index is of the first whose key is not below that one. */
#define ARRAY_SORT_BY_KEY(array) ARRAY_SORT(array, array_compare_keys)
#define ARRAY_INDEX_FROM(array, key) array_index_from((array).items, (array).count, sizeof *(array).items, (key))
#define ARRAY_FREE(array) (memory_free((array).items), (array).items = NULL, (array).count = (array).capacity = 0)
#define ARRAY_LAST(array) (&(array).items[(array).count - 1])

/* For comparison functions. */
#define ORDER(a, b) (((a) > (b)) - ((a) < (b)))

int array_compare_keys(const void *left, const void *right);
size_t array_index_from(const void *items, size_t count, size_t item_bytes, uint64_t key);

#endif

/* The driver's pages, from addresses alone. Linear memory comes in 2 MiB pages, and a page goes back only when its
 * last block is freed. So the footprint is the pages that live blocks touch, and what is not requested of it is either
 * rounding (never handed out) or trapped (freed, but pinned by a neighbour). */
#ifndef MODEL_PAGES_H
#define MODEL_PAGES_H

#include "base/memory.h"
#include "common/units.h"

/* Only pages that blocks cover in part are kept. */
struct page {
    uint64_t key;
    uint32_t live_bytes, most_bytes;
};

struct pages {
    struct table partial;
    uint64_t footprint_bytes, trapped_bytes;
};

void pages_add(struct pages *pages, uint64_t address, uint64_t bytes);
void pages_remove(struct pages *pages, uint64_t address, uint64_t bytes);

/* A live block's share of the waste in its pages. */
void pages_share(const struct pages *pages, uint64_t address, uint64_t bytes, uint64_t *rounding_bytes,
                 uint64_t *trapped_bytes);

#endif

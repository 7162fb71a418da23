/* One device of one process at one instant. */
#ifndef MODEL_MOMENT_H
#define MODEL_MOMENT_H

#include "model/cards.h"
#include "model/census.h"
#include "model/series.h"

/* Some of the live blocks. In a merged group, members such as `site` are those of the largest group in it. */
struct group {
    const struct site *site;
    unsigned origin, stack;
    uint64_t bytes, blocks;
    uint64_t absent_bytes;                  /* of those, what a fallback did not put on the device */
    uint64_t rounding_bytes, trapped_bytes; /* its share of pages' waste; for tensors, of idle space in segments */
    uint64_t oldest_bytes, newest_bytes;    /* the sizes of those blocks */
    struct series series;
    enum cudaspy_role role;
    const struct named *named; /* NULL unless a census gave the role */
    uint64_t part;             /* the same for all the groups of one part */
    const char *topic;         /* what sets it apart from the rest of its site or role: "attention"; or NULL */
};

typedef ARRAY(struct group) group_list;
typedef ARRAY(struct block) block_list;

struct segment {
    uint64_t address, bytes, live_bytes;
    bool is_mapping;
    enum cudaspy_allocator_id allocator;
};

/* The space in one allocator's segments that no tensor has. If it gives idle segments back, those are `idle_bytes`. If
 * it does not, its largest free run is, as that is the most that it can grant. The rest is gaps. */
struct cache {
    uint64_t bytes, idle_bytes, gap_bytes;
};

struct layer {
    const char *name;
    uint64_t saved_bytes, weight_bytes;
};

struct moment {
    uint64_t time_us;
    const struct device *device;
    uint64_t free_bytes, total_bytes;
    bool free_is_measured;
    struct footprint footprint;
    struct overhead overhead;
    uint64_t release_threshold; /* the largest among the pools */
    uint64_t idle_graph_bytes;
    /* The live blocks, grouped three ways, each largest first. */
    bool has_groups;      /* false for some of thousands of failures, and for those folded away */
    group_list by_origin; /* divided further by what a census or a label says */
    group_list by_site;
    group_list parts;           /* by role and name, and where those are unknown, by site; only what is shown */
    ARRAY(struct layer) layers; /* by a census */
    /* Of the allocators whose tensors are seen. */
    uint64_t cache_bytes, tensor_bytes;
    struct cache caches[CUDASPY_ALLOCATOR_COUNT];
    /* From MODEL_BLOCKS on, by address. */
    block_list blocks;
    ARRAY(struct segment) segments;
};

/* NULL if it holds nothing. */
const struct group *moment_site_group(const struct moment *moment, const struct site *site);
const struct group *moment_origin_group(const struct moment *moment, unsigned origin);

uint64_t moment_role_bytes(const struct moment *moment, enum cudaspy_role role);

#endif

/* Who held a card at one moment. The rows sum to the card's size. */
#ifndef DIAGNOSE_LEDGER_H
#define DIAGNOSE_LEDGER_H

#include "model/model.h"

#define ROW_KINDS(X)                      \
    X(ROW_SITE, "site")                   \
    X(ROW_LIBRARY, "library")             \
    X(ROW_TENSORS, "tensors")             \
    X(ROW_IDLE_CACHE, "cache-idle")       \
    X(ROW_PINNED_CACHE, "cache-pinned")   \
    X(ROW_GRAPH_POOLS, "cache-graphs")    \
    X(ROW_ON_HOST, "on-host")             \
    X(ROW_ROUNDING, "rounding")           \
    X(ROW_TRAPPED, "trapped")             \
    X(ROW_IDLE_POOL, "pool-idle")         \
    X(ROW_MANAGED, "managed")             \
    X(ROW_IN_FLIGHT, "in-flight")         \
    X(ROW_LOCAL, "kernel-local-memory")   \
    X(ROW_CONTEXT, "context")             \
    X(ROW_OTHER_PROCESS, "other-process") \
    X(ROW_UNATTRIBUTED, "unattributed")   \
    X(ROW_FREE, "free")

#define ROW_KIND(name, text) name,
enum row_kind { ROW_KINDS(ROW_KIND) ROW_KIND_COUNT };

extern const char *const row_kind_names[ROW_KIND_COUNT];

struct row {
    enum row_kind kind;
    const char *label, *detail;
    int64_t bytes; /* negative only for ROW_ON_HOST, and for a remainder that the driver contradicts */
    const struct group *group;
    const struct tenant *neighbour; /* NULL for processes that are not listed */
};

struct ledger {
    ARRAY(struct row) rows; /* the process's own memory, largest first, then the rest of the card */
    int64_t bytes_of[ROW_KIND_COUNT];
    uint64_t own_bytes;
    bool own_is_measured, neighbours_measured;
    bool roles_are_guessed; /* from the stacks, for want of a census */
    text_list notes;
};

/* `failure` is the moment's, or NULL. At most `site_rows` of its parts get a row to themselves. */
struct ledger ledger_make(const struct moment *moment, const struct failure *failure, size_t site_rows);

/* What one context is expected to cost on this device. */
uint64_t ledger_context_bytes(const struct device *device);

/* "PyTorch's cache" */
const char *ledger_cache_name(enum cudaspy_allocator_id id);

/* "python3 (pid 977)" */
const char *tenant_label(const struct tenant *tenant);

#endif

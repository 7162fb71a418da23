/* A consumer that ties what a library says of its blocks to those blocks, and to the calls that were refused. */
#ifndef MODEL_LABELS_H
#define MODEL_LABELS_H

#include "model/process.h"

struct label {
    struct named named;
    struct label *family; /* of the labels that differ from it only in their numbers, or NULL */
    uint64_t members;     /* if it is a family's */
};

/* Equal labels share a number. Their names and counts are in process->labels. */
struct labels {
    struct table numbers, at_sites;
};

/* `block` is the live one that a LABEL names, or NULL. `failure_count` of the process's failures have been reached. */
void labels_record(struct labels *labels, struct process *process, struct block *block, size_t failure_count,
                   const struct cudaspy_record *record);

void labels_release(struct labels *labels);

/* NULL if it has none. */
static inline const struct named *block_label(const struct process *process, const struct block *block) {
    return block->label ? &process->labels.items[block->label - 1]->named : NULL;
}

/* For a block that has one. Many labels that differ only in a counter share one row, as "step #". */
const struct named *block_label_in_ledger(const struct process *process, const struct block *block);

/* The name on its label, for formats that know only frames; NULL if it has none. Each call makes a new one. */
const struct frame *block_label_frame(const struct process *process, const struct block *block);

#endif

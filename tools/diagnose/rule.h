/* What a rule is given. A rule returns whether it applies, and if so fills in the finding. */
#ifndef DIAGNOSE_RULE_H
#define DIAGNOSE_RULE_H

#include "diagnose/verdict.h"
#include "model/sites.h"

struct shortage {
    const struct model *model;
    const struct process *process;
    const struct failure *failure;
    const struct origin *origin;
    const struct site *site;
    const struct moment *moment;
    const struct census *census; /* or NULL */
    const struct ledger *ledger;
    const struct need *need;
    const struct cudaspy_snapshot *limits; /* zeroed if there was no snapshot */
    const char *call;                      /* "cudaMalloc(700 MiB)" */
    uint64_t short_bytes;                  /* of the failed call */
    uint64_t over_bytes;                   /* of the job */
};

/* name, function, title. A DECISIVE rule settles the matter; the first that applies wins. Otherwise each CAUSE without
 * which the job would fit is found, and the one with the most avoidable bytes leads (the first, in a tie). With no
 * such cause, the first REMAINDER that applies does. */
/* clang-format off */
#define RULES(DECISIVE, CAUSE, REMAINDER) \
    DECISIVE("injected", rule_injected, "a failure injected on purpose") \
    DECISIVE("address-space-limit", rule_address_range, "address space, not the GPU") \
    DECISIVE("bogus-size", rule_bogus_size, "a size that cannot be right") \
    DECISIVE("pinned-host-memory", rule_pinned_host_memory, "on the host, not the GPU") \
    DECISIVE("oversized-request", rule_oversized_request, "a request larger than the card") \
    DECISIVE("framework-limit", rule_framework_limit, "the framework's own limit") \
    DECISIVE("address-space-limit", rule_address_space_limit, "address space, not the GPU") \
    DECISIVE("asked-for-all-free", rule_asked_for_all_free, "it asked for all that was free") \
    DECISIVE("fragmentation", rule_no_single_block, "free, but not in one block") \
    DECISIVE("pool-retention", rule_pool_was_emptied, "idle blocks in a framework's pool") \
    CAUSE("wrong-device", rule_wrong_device, "the wrong GPU") \
    CAUSE("stray-contexts", rule_stray_contexts, "other ranks left contexts here") \
    CAUSE("preallocation", rule_preallocation, "a framework took the card up front") \
    CAUSE("pool-retention", rule_pool_retention, "an idle memory pool holds it") \
    CAUSE("other-process", rule_other_process, "another process holds it") \
    CAUSE("leak", rule_leak, "a leak") \
    CAUSE("leak", rule_leaked_contexts, "a leak") \
    CAUSE("kernel-local-memory", rule_kernel_local_memory, "a kernel's local memory") \
    CAUSE("fragmentation", rule_fragmentation, "fragmentation") \
    CAUSE("rounding-waste", rule_rounding_waste, "waste from rounding") \
    CAUSE("realloc-peak", rule_realloc_peak, "two copies of a growing buffer") \
    CAUSE("cache-starves-library", rule_cache_starves_library, "a framework's idle cache") \
    CAUSE("cache-fragmentation", rule_cache_fragmentation, "gaps in a framework's cache") \
    REMAINDER("framework-limit", rule_cap_was_in_the_way, "the framework's own limit") \
    REMAINDER("unexplained", rule_unexplained, "the log cannot tell why") \
    REMAINDER("working-set-too-large", rule_working_set, "the job is too large")
/* clang-format on */

#define RULE_DECLARATION(name, function, title) bool function(const struct shortage *shortage, struct finding *finding);
RULES(RULE_DECLARATION, RULE_DECLARATION, RULE_DECLARATION)

/* finding_advise(finding, REMEDY_CHECK_SIZE, .site = site) */
#define finding_advise(finding, ...) ARRAY_ADD((finding)->remedies, (struct remedy){__VA_ARGS__})

/* Adds a sentence that gives another reading of the log, which makes the finding inferred. */
void finding_doubt(struct finding *finding, const char *format, ...) __attribute__((format(printf, 2, 3)));

void finding_blame(struct finding *finding, const struct group *group);

/* The leak rule for a moment with no failure; the finding's process must be set. */
bool leak_find(const struct moment *moment, struct finding *finding);

/* Remedies that would make a network's step fit. Returns false if the forecast does not apply or suggests none. */
bool advise_on_network(const struct shortage *shortage, struct finding *finding);

/* For a shortage that one other GPU could not cure by itself. */
void advise_on_idle_card(const struct shortage *shortage, struct finding *finding);

/* Whether an allocator's own limit stopped a job that the card could have held. */
static inline bool shortage_is_of_cap(const struct shortage *shortage) {
    return failure_is_capped(shortage->failure) && need_bytes(shortage->need) < shortage->moment->total_bytes;
}

/* A framework's pool whose inside cannot be seen, if it holds a tenth of the card or more. */
const struct group *opaque_pool(const struct moment *moment);

/* The shown site with the most of the bytes at that offset of struct group, in one class of memory. */
const struct group *group_with_most(const struct moment *moment, enum memory_class memory, size_t offset);
#define GROUP_WITH_MOST(moment, memory, member) group_with_most((moment), (memory), offsetof(struct group, member))

/* What another process of the run, with this pid, held on the same card at the failure; NULL without its log. */
const struct moment *shortage_neighbour(const struct shortage *shortage, uint64_t pid, const struct process **process);

/* Whether a request is the whole of a reading of free memory. Near the last few pages, any is close by chance. */
static inline bool is_all_of(uint64_t bytes, uint64_t reading_bytes) {
    if (reading_bytes < 64 * MIB)
        return bytes && bytes == reading_bytes;
    return bytes <= round_up(reading_bytes, GPU_PAGE_BYTES) && excess(reading_bytes, bytes) <= 2 * GPU_PAGE_BYTES;
}

#endif

/* What a rule is given. A rule returns whether it applies, and if so fills in the finding. */
#ifndef DIAGNOSE_RULE_H
#define DIAGNOSE_RULE_H

#include "diagnose/verdict.h"

struct shortage {
    const struct model *model;
    const struct process *process;
    const struct failure *failure;
    const struct origin *origin;
    const struct site *site;
    const struct moment *moment;
    const struct ledger *ledger;
    const struct cudaspy_snapshot *limits; /* zeroed if there was no snapshot */
    const char *call;                      /* "cudaMalloc(700 MiB)" */
    uint64_t needed_bytes;                 /* of the device, for the call to succeed */
    uint64_t short_bytes;                  /* 0 if that much was free */
    /* What a cause must amount to. More than the shortfall in the middle of a load, where a sliver would only move
     * the failure a few blocks on. */
    uint64_t enough_bytes;
    uint64_t loaded_bytes; /* what that load holds so far, or 0 */
};

/* name, function, title. A DECISIVE rule settles the matter; the first that applies wins. Otherwise each CAUSE that
 * would cover the shortfall is found, and the one with the most avoidable bytes leads (the first, in a tie). With no
 * such cause, the first REMAINDER that applies does. */
/* clang-format off */
#define RULES(DECISIVE, CAUSE, REMAINDER) \
    DECISIVE("injected", rule_injected, "a failure injected on purpose") \
    DECISIVE("bogus-size", rule_bogus_size, "a size that cannot be right") \
    DECISIVE("pinned-host-memory", rule_pinned_host_memory, "on the host, not the GPU") \
    DECISIVE("oversized-request", rule_oversized_request, "a request larger than the card") \
    DECISIVE("framework-limit", rule_framework_limit, "the framework's own limit") \
    DECISIVE("address-space-limit", rule_address_space_limit, "address space, not the GPU") \
    DECISIVE("asked-for-all-free", rule_asked_for_all_free, "it asked for all that was free") \
    DECISIVE("fragmentation", rule_no_single_block, "free, but not in one block") \
    CAUSE("wrong-device", rule_wrong_device, "the wrong GPU") \
    CAUSE("stray-contexts", rule_stray_contexts, "other ranks left contexts here") \
    CAUSE("preallocation", rule_preallocation, "a framework took the card up front") \
    CAUSE("pool-retention", rule_pool_retention, "an idle memory pool holds it") \
    CAUSE("other-process", rule_other_process, "another process holds it") \
    CAUSE("leak", rule_leak, "a leak") \
    CAUSE("kernel-local-memory", rule_kernel_local_memory, "a kernel's local memory") \
    CAUSE("fragmentation", rule_fragmentation, "fragmentation") \
    CAUSE("rounding-waste", rule_rounding_waste, "waste from rounding") \
    CAUSE("realloc-peak", rule_realloc_peak, "two copies of a growing buffer") \
    CAUSE("cache-starves-library", rule_cache_starves_library, "PyTorch's idle cache") \
    CAUSE("cache-fragmentation", rule_cache_fragmentation, "gaps in PyTorch's cache") \
    REMAINDER("unexplained", rule_unexplained, "the log cannot tell why") \
    REMAINDER("working-set-too-large", rule_working_set, "the job is too large")
/* clang-format on */

#define RULE_DECLARATION(name, function, title) bool function(const struct shortage *shortage, struct finding *finding);
RULES(RULE_DECLARATION, RULE_DECLARATION, RULE_DECLARATION)

/* The leak rule for any moment that has its history; the finding's process must be set. `moved_on` says that the
 * program has just begun something new, as it would after a load. */
bool leak_find(const struct moment *moment, bool moved_on, struct finding *finding);
bool leak_is_sure(const struct moment *moment, const struct holding *holding);

/* For a shortage that one other GPU could not cure by itself. */
void advise_on_idle_card(const struct shortage *shortage, struct finding *finding);

/* A framework's pool whose inside cannot be seen, if it holds a tenth of the card or more. */
const struct holding *opaque_pool(const struct moment *moment);

static inline void finding_blame(struct finding *finding, const struct holding *holding) {
    finding->site = holding->site;
    finding->stack = holding->stack;
}

/* The shown holding with the most of the bytes at that offset of struct holding, in one class of memory. */
const struct holding *holding_with_most(const struct moment *moment, enum memory_class memory, size_t offset);
#define HOLDING_WITH_MOST(moment, memory, member) \
    holding_with_most((moment), (memory), offsetof(struct holding, member))

/* What another process of the run, with this pid, held on the same card at the failure; NULL without its log. */
const struct moment *shortage_witness(const struct shortage *shortage, uint64_t pid, const struct process **process);

/* Whether PyTorch's allocator settings turn this option on. */
bool torch_option_is_on(const struct process *process, const char *option);

/* "main.cu:41", or the whole label where there is no line. */
const char *site_place(const struct site *site);

#endif

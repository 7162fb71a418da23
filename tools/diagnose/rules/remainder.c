/* No avoidable cause covers the shortfall. */
#include "diagnose/rule.h"

enum { PILE_CYCLES_LEAST = 3 };

bool rule_unexplained(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    int64_t gap_bytes = shortage->ledger->bytes_of[ROW_UNATTRIBUTED];
    finding->measured = false;
    if (!moment->total_bytes || moment->free_bytes == UNKNOWN_BYTES) {
        finding->summary =
            text_format("%s ran out of memory before the card could be read, and no limit on the process explains it.",
                        shortage->call);
        text_add(&finding->advice, "see whether the card is full (`cudaspy gpus`) and whether the host is (`free -h`)");
    } else if (!shortage->short_bytes) {
        finding->summary =
            text_format("%s failed although %s were free, and no limit that the log knows of was reached.",
                        shortage->call, SIZE_TEXT(moment->free_bytes));
        text_add(&finding->advice, "look for a limit outside the process (MPS, a vGPU profile, a pool's maximum size), "
                                   "or for a neighbour that had just freed memory");
    } else if (gap_bytes > 0 && (uint64_t)gap_bytes >= max_of(shortage->enough_bytes, moment->total_bytes / 100)) {
        finding->summary =
            text_format("%s of the card is in use by this process, and no recorded call accounts for it.",
                        SIZE_TEXT((uint64_t)gap_bytes));
        text_add(&finding->advice, "look for memory that CUDA's allocation calls do not make: OpenGL, Vulkan or video "
                                   "buffers, or another tool's");
    }
    return finding->summary != NULL;
}

static void advise_on_largest(const struct holding *largest, struct finding *finding) {
    const struct site *site = largest->site;
    if (site->memory == TENSOR_MEMORY && site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD))
        text_add(&finding->advice,
                 "use a smaller batch (with gradient accumulation), activation checkpointing or bf16; the most, %s, is "
                 "from %s",
                 SIZE_TEXT(largest->bytes), site->label);
    else
        text_add(&finding->advice,
                 "use less at once (smaller batches or tiles, a narrower type), starting with the %s from %s",
                 SIZE_TEXT(largest->bytes), site->label);
}

bool rule_working_set(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    const struct holding *largest =
        HOLDING_WITH_MOST(moment, moment->tensor_bytes ? TENSOR_MEMORY : DEVICE_MEMORY, bytes);
    const struct holding *pool = opaque_pool(moment);
    uint64_t idle_bytes =
        (uint64_t)(shortage->ledger->bytes_of[ROW_IDLE_CACHE] + shortage->ledger->bytes_of[ROW_IDLE_POOL]);
    uint64_t held_bytes = excess(shortage->ledger->own_bytes, idle_bytes),
             needed_bytes = held_bytes + shortage->needed_bytes;
    uint64_t guessed_bytes =
        (uint64_t)(shortage->ledger->bytes_of[ROW_MANAGED] + shortage->ledger->bytes_of[ROW_IN_FLIGHT]);
    bool rests_on_a_guess = !shortage->ledger->own_is_measured && guessed_bytes >= shortage->short_bytes;
    /* It stopped rising before the failure, as a load does, and as a leak in an earlier phase does. */
    bool piled_up = largest && largest->kept_free_cycles >= PILE_CYCLES_LEAST && !largest->drains &&
                    largest->kept_bytes >= shortage->short_bytes &&
                    !(largest->site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD | TRAIT_LOADING));
    finding->measured = !pool && !rests_on_a_guess && !piled_up;
    finding->summary = text_format(
        "The process held %s and asked for %s more, so it needs a card of at least %s%s.", SIZE_TEXT(held_bytes),
        SIZE_TEXT(shortage->failure->bytes ? shortage->failure->bytes : shortage->needed_bytes),
        SIZE_TEXT(round_up(needed_bytes, needed_bytes > GIB ? GIB / 10 : MIB)),
        needed_bytes <= moment->total_bytes ? " to itself" : "");
    if (largest && largest->bytes > shortage->failure->bytes) {
        finding_blame(finding, largest);
        advise_on_largest(largest, finding);
    } else if (!shortage->failure->bytes) {
        text_add(&finding->advice, "leave at least %s more free before %s", SIZE_TEXT(shortage->short_bytes),
                 site_place(shortage->site));
    } else {
        text_add(&finding->advice, "make the request at %s at least %s smaller, or do that work in pieces",
                 site_place(shortage->site), SIZE_TEXT(shortage->short_bytes));
    }
    if (rests_on_a_guess)
        finding->summary =
            text_format("%s Of that, %s may be another process's instead.", finding->summary, SIZE_TEXT(guessed_bytes));
    else if (pool)
        finding->summary =
            text_format("%s How much of %s's pool is idle cannot be seen.", finding->summary, pool->site->owner_name);
    else if (piled_up)
        finding->summary =
            text_format("%s If the %s that %s kept should have been freed, it is a leak.", finding->summary,
                        text_count(largest->kept_blocks, "block"), largest->site->label);
    else if (largest && largest->site == shortage->site && largest->blocks >= 8 && largest->kept_cycles <= 2 &&
             !largest->frees && largest->site->memory == DEVICE_MEMORY)
        finding->summary = text_format(
            "%s Its %s came with no work between them, like a load; if they should have been freed, it is a leak.",
            finding->summary, text_count(largest->blocks, "block"));
    const struct holding *own = moment_holding(moment, shortage->site);
    if (own && own->blocks == 1 && own->bytes < shortage->failure->bytes && own->bytes >= shortage->short_bytes)
        text_add(&finding->advice,
                 "if the new block replaces the %s from the same line, free that first: it would then fit",
                 SIZE_TEXT(own->bytes));
    if (pool && pool->site->owner == OWNER_CUPY && shortage->site->owner != OWNER_CUPY)
        text_add(&finding->advice, "call cupy.get_default_memory_pool().free_all_blocks() before %s",
                 site_place(shortage->site));
    return true;
}

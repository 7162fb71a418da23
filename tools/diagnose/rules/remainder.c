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

static bool is_most_of(uint64_t bytes, uint64_t reading_bytes) {
    return bytes <= reading_bytes && bytes >= reading_bytes / 10 * 9;
}

/* The place whose size is nearly all of the free memory that the program once read, or NULL. */
static const char *sized_from_card(const struct shortage *shortage, const struct holding *largest) {
    const struct holding *own = moment_holding(shortage->moment, shortage->site);
    uint64_t bytes = shortage->failure->bytes, reading_bytes = shortage->failure->old_reading_bytes;
    if (!reading_bytes)
        return NULL;
    if (bytes == shortage->moment->total_bytes || is_most_of(bytes, reading_bytes) ||
        (own && is_all_of(own->bytes + bytes, reading_bytes) && bytes > reading_bytes / 16))
        return site_place(shortage->site);
    return largest && largest->blocks == 1 && is_most_of(largest->bytes, reading_bytes) ? site_place(largest->site)
                                                                                        : NULL;
}

/* A sentence that gives another reading of the log, or NULL if there is none. */
static const char *other_reading(const struct shortage *shortage, const struct holding *largest) {
    const struct ledger *ledger = shortage->ledger;
    uint64_t guessed_bytes = (uint64_t)(ledger->bytes_of[ROW_MANAGED] + ledger->bytes_of[ROW_IN_FLIGHT]);
    if (!ledger->own_is_measured && guessed_bytes >= shortage->short_bytes)
        return text_format("Of that, %s may be another process's instead.", SIZE_TEXT(guessed_bytes));
    const struct holding *pool = opaque_pool(shortage->moment);
    if (pool)
        return text_format("How much of %s's pool is idle cannot be seen.", pool->site->owner_name);
    const char *sized = sized_from_card(shortage, largest);
    if (sized)
        return text_format("But if %s takes its size from the card, no card will do: leave a larger margin there.",
                           sized);
    /* It stopped rising before the failure, as a load does, and as a leak in an earlier phase does. */
    if (largest && largest->kept_free_cycles >= PILE_CYCLES_LEAST && !largest->drains &&
        largest->kept_bytes >= shortage->short_bytes &&
        !(largest->site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD | TRAIT_LOADING)))
        return text_format("If the %s that %s kept should have been freed, it is a leak.",
                           text_count(largest->kept_blocks, "block"), largest->site->label);
    return NULL;
}

static void advise_on_replacing(const struct shortage *shortage, const struct holding *largest,
                                struct finding *finding) {
    const struct holding *own = moment_holding(shortage->moment, shortage->site), *old = own ? own : largest;
    uint64_t bytes = shortage->failure->bytes;
    if (old && old->blocks == 1 && old->bytes < bytes && old->bytes >= shortage->short_bytes &&
        (old == own || old->bytes >= bytes / 2))
        text_add(&finding->advice, "if the new block replaces the %s from %s, free that first: it would then fit",
                 SIZE_TEXT(old->bytes), old == own ? "the same line" : site_place(old->site));
}

bool rule_working_set(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    const struct holding *largest =
        HOLDING_WITH_MOST(moment, moment->tensor_bytes ? TENSOR_MEMORY : DEVICE_MEMORY, bytes);
    uint64_t idle_bytes =
        (uint64_t)(shortage->ledger->bytes_of[ROW_IDLE_CACHE] + shortage->ledger->bytes_of[ROW_IDLE_POOL]);
    uint64_t held_bytes = excess(shortage->ledger->own_bytes, idle_bytes),
             needed_bytes = held_bytes + shortage->needed_bytes;
    const char *remark = other_reading(shortage, largest);
    finding->measured = !remark;
    if (!remark && largest && largest->site == shortage->site && largest->blocks >= 8 && largest->kept_cycles <= 2 &&
        !largest->frees && largest->site->memory == DEVICE_MEMORY)
        remark = text_format(
            "Its %s came with no work between them, like a load; if they should have been freed, it is a leak.",
            text_count(largest->blocks, "block"));
    finding->summary = text_format(
        "The process held %s and asked for %s more, so it needs a card of at least %s%s.%s%s", SIZE_TEXT(held_bytes),
        SIZE_TEXT(shortage->failure->bytes ? shortage->failure->bytes : shortage->needed_bytes),
        SIZE_TEXT(round_up(needed_bytes, needed_bytes > GIB ? GIB / 10 : MIB)),
        needed_bytes <= moment->total_bytes && shortage->ledger->bytes_of[ROW_OTHER_PROCESS] ? " to itself" : "",
        remark ? " " : "", remark ? remark : "");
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
    advise_on_replacing(shortage, largest, finding);
    advise_on_idle_card(shortage, finding);
    const struct holding *pool = opaque_pool(moment);
    if (pool && pool->site->owner == OWNER_CUPY && shortage->site->owner != OWNER_CUPY)
        text_add(&finding->advice, "call cupy.get_default_memory_pool().free_all_blocks() before %s",
                 site_place(shortage->site));
    return true;
}

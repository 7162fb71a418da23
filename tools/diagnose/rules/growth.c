/* The program's own blocks pile up. */
#include "diagnose/rule.h"
#include "model/sites.h"

/* With frees between its blocks a site is plainly in a loop; with only launches between them it may be loading. */
enum {
    CYCLES_LEAST = 4,
    CYCLES_SURE = 8,
    LAUNCH_CYCLES_LEAST = 6,
    TENSOR_LAUNCH_CYCLES_LEAST = 18,
    LOAD_CYCLES_A_BLOCK = 8,
    DEEPER_THAN_ANY_NETWORK = 2000
};

/* A site that has twice built up blocks and freed them all will do so again, unless it now holds many times as
 * many. Few programs want several contexts. */
enum { DRAINS_LEAST = 2, OUTGROWN_FACTOR = 10, CONTEXTS_LEAST = 4, GROWTHS_SURE = 3 };

enum leak_evidence { NO_LEAK, BACKLOG, LIKELY_LEAK, SURE_LEAK };

static uint64_t cycles_of(const struct holding *holding) {
    bool in_network = holding->site->traits & TRAIT_IN_FORWARD && holding->site->memory == TENSOR_MEMORY;
    /* Layer after layer of one forward pass also frees and keeps, so there only whole passes count. */
    if (in_network && holding->kept_steps >= CYCLES_LEAST)
        return holding->kept_steps;
    return in_network && holding->kept_free_cycles < DEEPER_THAN_ANY_NETWORK ? 0 : holding->kept_free_cycles;
}

/* A refused request would have been one more cycle. */
static bool has_frees_between(const struct holding *holding) {
    return cycles_of(holding) + holding->was_refused >= CYCLES_LEAST;
}

static enum leak_evidence weigh_kept(const struct moment *moment, const struct holding *holding) {
    const struct site *site = holding->site;
    if (!holding->still_rising)
        return NO_LEAK;
    /* A load looks the same from here if it goes through a staging buffer, or while another thread works. So does a
     * recursion, but for its stacks; and so do a few large arrays, and blocks that would fit but for rounding. */
    bool may_be_needed = holding->drains >= DRAINS_LEAST || !holding->stacks_repeat || holding->named_as_load ||
                         holding->kept_bytes / holding->kept_blocks > moment->total_bytes / 16 ||
                         holding->rounding_bytes > holding->bytes / 4;
    if (has_frees_between(holding))
        return min_of(cycles_of(holding), holding->own_cycles) >= CYCLES_SURE && !may_be_needed ? SURE_LEAK
                                                                                                : LIKELY_LEAK;
    bool may_be_layers = site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD) ||
                         (site->memory == TENSOR_MEMORY && holding->kept_cycles < TENSOR_LAUNCH_CYCLES_LEAST);
    return !may_be_layers && holding->kept_cycles >= LAUNCH_CYCLES_LEAST ? LIKELY_LEAK : NO_LEAK;
}

static enum leak_evidence weigh(const struct moment *moment, const struct holding *holding) {
    const struct site *site = holding->site;
    if (!holding_is_shown(moment, holding) || site->traits & TRAIT_LOADING || site->is_managed ||
        (holding->drains >= DRAINS_LEAST && holding->blocks < OUTGROWN_FACTOR * holding->most_drained_blocks))
        return NO_LEAK;
    enum leak_evidence evidence = weigh_kept(moment, holding);
    bool lags = holding->is_backlog && !(site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD));
    return evidence == NO_LEAK && lags ? BACKLOG : evidence;
}

bool leak_is_sure(const struct moment *moment, const struct holding *holding) {
    return weigh(moment, holding) == SURE_LEAK;
}

static void advise_on_leak(const struct site *site, struct finding *finding) {
    if (site->memory == TENSOR_MEMORY)
        text_add(&finding->advice,
                 "find what keeps the tensors from %s across steps. A stored loss or output keeps its whole graph: "
                 "store .item() or .detach() instead",
                 site_place(site));
    else if (site->owner == OWNER_CUDA_LIBRARY)
        text_add(&finding->advice, "make the %s handle or plan at %s once and reuse it, or destroy it after use",
                 site->owner_name, site_place(site));
    else if (site->owner || (site->frame && site->frame->is_python))
        text_add(&finding->advice,
                 "find what keeps the arrays from %s across iterations, and drop it or copy them to the host",
                 site_place(site));
    else if (site->uses_handles)
        text_add(&finding->advice, "the memory from %s is freed only by both cuMemUnmap and cuMemRelease: call both",
                 site_place(site));
    else
        text_add(&finding->advice, "free the buffer from %s at the end of each cycle, or allocate it once and reuse it",
                 site_place(site));
}

static const char *blocks_text(const struct holding *holding, uint64_t count) {
    return text_count(count, holding->site->memory == TENSOR_MEMORY ? "tensor" : "buffer");
}

static void describe_backlog(const struct holding *holding, struct finding *finding) {
    finding->summary =
        text_format("%s allocates faster than its blocks are freed, and holds %s: %s. If all of them are "
                    "still needed, the job is too large instead.",
                    holding->site->label, blocks_text(holding, holding->blocks), SIZE_TEXT(holding->bytes));
    text_add(&finding->advice, "put a bound on the queue or cache that %s feeds", site_place(holding->site));
}

static void describe_kept(const struct holding *holding, size_t others, struct finding *finding) {
    bool frees_between = has_frees_between(holding);
    bool others_matter = others && finding->avoidable_bytes - holding->kept_bytes > holding->kept_bytes / 20;
    const struct frame *caller = sites_telling_caller(finding->process, holding->site, holding->busiest_stack);
    finding->summary = text_format(
        "%s kept %s over %s%s: %s.%s%s%s", holding->site->label, blocks_text(holding, holding->kept_blocks),
        text_count(frees_between ? cycles_of(holding) : holding->kept_cycles, "cycle"),
        holding->frees ? "" : " and freed none", SIZE_TEXT(holding->kept_bytes),
        caller && holding->stacks_repeat ? text_format(" Most were for %s.", frame_label(caller)) : "",
        others_matter ? text_format(" With %s growing too, %s.", text_count(others, "other site"),
                                    SIZE_TEXT(finding->avoidable_bytes))
                      : "",
        finding->measured ? "" : " If all of them are still needed, it is a load that does not fit instead.");
    text_add(&finding->evidence, "between its allocations, %s",
             frees_between ? "other blocks came and went" : "kernels ran but nothing was freed");
    advise_on_leak(holding->site, finding);
    const struct frame *helper = sites_helper(finding->process, holding->site, holding->busiest_stack);
    if (helper)
        text_add(&finding->advice, "or free it in %s, which allocates it for that line", frame_label(helper));
}

bool leak_find(const struct moment *moment, bool moved_on, struct finding *finding) {
    const struct holding *worst = NULL;
    uint64_t worst_bytes = 0;
    size_t others = 0;
    ARRAY_EACH (moment->holdings, holding) {
        enum leak_evidence evidence = weigh(moment, holding);
        if (evidence == NO_LEAK)
            continue;
        uint64_t bytes = evidence == BACKLOG ? holding->bytes : holding->kept_bytes;
        finding->avoidable_bytes += bytes + holding->rounding_bytes;
        others += worst != NULL;
        worst = !worst || bytes > worst_bytes ? holding : worst;
        worst_bytes = max_of(worst_bytes, bytes);
    }
    if (!worst)
        return false;
    finding->site = worst->site;
    finding->stack = worst->busiest_stack;
    bool is_dense = worst->kept_span_cycles <= LOAD_CYCLES_A_BLOCK * worst->kept_blocks;
    enum leak_evidence evidence = weigh(moment, worst);
    finding->measured = evidence == SURE_LEAK && !(moved_on && is_dense);
    if (evidence == BACKLOG)
        describe_backlog(worst, finding);
    else
        describe_kept(worst, others, finding);
    return true;
}

bool rule_leak(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    uint64_t spare_bytes = moment->contexts < CONTEXTS_LEAST ? 0
                                                             : (uint64_t)shortage->ledger->bytes_of[ROW_CONTEXT] /
                                                                   moment->contexts * (moment->contexts - 1);
    bool moved_on = shortage->failure->bytes > moment->total_bytes / 100 && !shortage->site->usage.allocations;
    if (leak_find(moment, moved_on, finding) && finding->avoidable_bytes >= spare_bytes)
        return true;
    const struct origin *origin = &shortage->process->origins.items[moment->context_origin];
    *finding = (struct finding){finding->name,
                                finding->title,
                                NULL,
                                false,
                                spare_bytes,
                                .process = shortage->process,
                                .stack = origin->stack,
                                .site = &shortage->process->sites.items[origin->site]};
    finding->summary =
        text_format("The process has %u contexts on this GPU, the newest from %s. All but one of them cost %s.",
                    moment->contexts, finding->site->label, SIZE_TEXT(spare_bytes));
    text_add(&finding->advice, "destroy each context from %s after use, or share the primary context",
             site_place(finding->site));
    return spare_bytes > 0;
}

bool rule_realloc_peak(const struct shortage *shortage, struct finding *finding) {
    const struct holding *own = moment_holding(shortage->moment, shortage->site);
    uint64_t bytes = shortage->failure->bytes;
    /* Until a site has replaced a block, a larger one beside a smaller may be two arrays. */
    if (!own || !own->growths || own->growths * 2 < own->frees ||
        shortage->site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD))
        return false;
    /* Where one line grows several arrays in turn, the oldest is next. */
    uint64_t previous_bytes = own->newest_bytes < bytes ? own->newest_bytes : own->oldest_bytes;
    if (previous_bytes >= bytes || previous_bytes < bytes / 8)
        return false;
    finding_blame(finding, own);
    finding->avoidable_bytes = previous_bytes;
    /* Arrays that are each freed and then made larger look the same, as do a layer's input and output. */
    finding->measured = own->blocks == 1 && own->growths >= GROWTHS_SURE;
    finding->summary = text_format(
        "%s asked for %s while its previous %s was still live%s. It has grown this way %s before.%s", own->site->label,
        SIZE_TEXT(bytes), SIZE_TEXT(previous_bytes),
        previous_bytes >= shortage->short_bytes ? "; without that it would fit" : "", text_count(own->growths, "time"),
        finding->measured ? "" : " If that is another array, the job is too large instead.");
    text_add(&finding->advice,
             "at %s, free the old buffer first (via the host, if its contents matter), or allocate the final size once",
             site_place(own->site));
    return true;
}

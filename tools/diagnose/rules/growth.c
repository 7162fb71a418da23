/* The program's own blocks pile up. */
#include "diagnose/rule.h"

/* With frees between its blocks a site is plainly in a loop; with only launches between them it may be loading. */
enum {
    CYCLES_LEAST = 4,
    CYCLES_SURE = 8,
    LAUNCH_CYCLES_LEAST = 6,
    TENSOR_LAUNCH_CYCLES_LEAST = 18,
    DEEPER_THAN_ANY_NETWORK = 2000
};

/* A site that has twice built up blocks and freed them all will do so again, unless it now holds many times as
 * many. Few programs want several contexts. */
enum { DRAINS_LEAST = 2, OUTGROWN_FACTOR = 10, CONTEXTS_LEAST = 4 };

enum leak_evidence { NO_LEAK, LIKELY_LEAK, SURE_LEAK };

static uint64_t cycles_of(const struct holding *holding) {
    bool in_network = holding->site->traits & TRAIT_IN_FORWARD && holding->site->memory == TENSOR_MEMORY;
    /* Layer after layer of one forward pass also frees and keeps, so there only whole passes count. */
    if (in_network && holding->kept_steps >= CYCLES_LEAST)
        return holding->kept_steps;
    return in_network && holding->kept_free_cycles < DEEPER_THAN_ANY_NETWORK ? 0 : holding->kept_free_cycles;
}

static enum leak_evidence weigh(const struct moment *moment, const struct holding *holding) {
    const struct site *site = holding->site;
    if (!holding->still_rising || !holding_is_shown(moment, holding) || site->traits & TRAIT_LOADING ||
        site->is_managed)
        return NO_LEAK;
    bool drains = holding->drains >= DRAINS_LEAST;
    if (drains && holding->blocks < OUTGROWN_FACTOR * holding->most_drained_blocks)
        return NO_LEAK;
    /* A load looks the same from here if it goes through a staging buffer, or while another thread works. */
    bool named_as_load = site->frame && site->frame->function && strcasestr(site->frame->function, "load");
    if (cycles_of(holding) >= CYCLES_LEAST)
        return min_of(cycles_of(holding), holding->own_cycles) >= CYCLES_SURE && !named_as_load && !drains
                   ? SURE_LEAK
                   : LIKELY_LEAK;
    bool may_be_layers = site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD) ||
                         (site->memory == TENSOR_MEMORY && holding->kept_cycles < TENSOR_LAUNCH_CYCLES_LEAST);
    return !may_be_layers && holding->kept_cycles >= LAUNCH_CYCLES_LEAST ? LIKELY_LEAK : NO_LEAK;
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
    else
        text_add(&finding->advice, "free the buffer from %s at the end of each cycle, or allocate it once and reuse it",
                 site_place(site));
}

bool leak_find(const struct moment *moment, struct finding *finding) {
    const struct holding *worst = NULL;
    size_t others = 0;
    ARRAY_EACH (moment->holdings, holding) {
        if (weigh(moment, holding) == NO_LEAK)
            continue;
        finding->avoidable_bytes += holding->kept_bytes + holding->rounding_bytes;
        others += worst != NULL;
        worst = !worst || holding->kept_bytes > worst->kept_bytes ? holding : worst;
    }
    if (!worst)
        return false;
    finding->site = worst->site;
    finding->stack = worst->busiest_stack;
    finding->measured = leak_is_sure(moment, worst);
    bool frees_between = cycles_of(worst) >= CYCLES_LEAST;
    bool others_matter = others && finding->avoidable_bytes - worst->kept_bytes > worst->kept_bytes / 20;
    finding->summary = text_format(
        "%s kept %s over %s%s: %s.%s%s", worst->site->label,
        text_count(worst->kept_blocks, worst->site->memory == TENSOR_MEMORY ? "tensor" : "buffer"),
        text_count(frees_between ? cycles_of(worst) : worst->kept_cycles, "cycle"),
        worst->frees ? "" : " and freed none", SIZE_TEXT(worst->kept_bytes),
        others_matter ? text_format(" With %s growing too, %s.", text_count(others, "other site"),
                                    SIZE_TEXT(finding->avoidable_bytes))
                      : "",
        finding->measured ? "" : " If all of them are still needed, it is a load that does not fit instead.");
    text_add(&finding->evidence, "between its allocations, %s",
             frees_between ? "other blocks came and went" : "kernels ran but nothing was freed");
    advise_on_leak(worst->site, finding);
    return true;
}

bool rule_leak(const struct shortage *shortage, struct finding *finding) {
    const struct moment *moment = shortage->moment;
    uint64_t spare_bytes = moment->contexts < CONTEXTS_LEAST ? 0
                                                             : (uint64_t)shortage->ledger->bytes_of[ROW_CONTEXT] /
                                                                   moment->contexts * (moment->contexts - 1);
    if (leak_find(moment, finding) && finding->avoidable_bytes >= spare_bytes)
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
    if (!own || !own->growths || own->growths * 2 < own->frees || own->newest_bytes >= bytes ||
        own->newest_bytes < bytes / 8 || shortage->site->traits & (TRAIT_IN_FORWARD | TRAIT_BACKWARD))
        return false;
    finding_blame(finding, own);
    finding->avoidable_bytes = own->newest_bytes;
    finding->summary =
        text_format("%s asked for %s while its previous %s was still live%s. It has grown this way %s before.",
                    own->site->label, SIZE_TEXT(bytes), SIZE_TEXT(own->newest_bytes),
                    own->newest_bytes >= shortage->short_bytes ? "; without that it would fit" : "",
                    text_count(own->growths, "time"));
    text_add(&finding->advice,
             "at %s, free the old buffer first (via the host, if its contents matter), or allocate the final size once",
             site_place(own->site));
    return true;
}

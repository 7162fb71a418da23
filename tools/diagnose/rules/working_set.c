/* The verdict for a job that would not fit even with every avoidable cause removed. */
#include "diagnose/advice.h"
#include "model/parts.h"

static uint64_t role_bytes(const struct shortage *shortage, enum cudaspy_role role) {
    return moment_role_bytes(shortage->moment, role);
}

static const char *stage_text(const struct shortage *shortage) {
    const struct forecast *forecast = &shortage->need->forecast;
    unsigned traits = shortage->origin->traits;
    switch (forecast->stage) {
    case ACTIVITY_LOADING:
        return traits & TRAIT_READS_CHECKPOINT ? "while reading a checkpoint onto the GPU" : "while loading the model";
    case ACTIVITY_BACKWARD:
        return "in the backward pass";
    case ACTIVITY_OPTIMIZER:
        return traits & TRAIT_OPTIMIZER_STATE ? "while the optimizer made its state" : "in the optimizer";
    case ACTIVITY_FORWARD:
        if (traits & TRAIT_LOSS)
            return "in the loss";
        if (forecast->layer < forecast->layers)
            return text_format("in the forward pass, at layer %" PRIu64 " of %" PRIu64, forecast->layer + 1,
                               forecast->layers);
        return forecast->layers ? "in the forward pass, after the last layer" : "in the forward pass";
    default:
        return NULL;
    }
}

static const char *opening_text(const struct shortage *shortage) {
    const char *stage = stage_text(shortage);
    const char *when = verdict_iteration_text(shortage->process, shortage->failure, shortage->need);
    if (!stage || shortage->failure->episode.outcome != OUTCOME_FATAL)
        return "";
    if (!when || shortage->need->forecast.stage == ACTIVITY_LOADING)
        return text_format("It failed %s. ", stage);
    return text_format("%c%s failed %s. ", *when - 'a' + 'A', when + 1, stage);
}

static const char *card_text(const struct shortage *shortage) {
    const struct need *need = shortage->need;
    uint64_t total_bytes = shortage->moment->total_bytes;
    const char *card = text_format("the card has %s", SIZE_TEXT(total_bytes));
    /* Rounded, the two would read the same. */
    if (need_bytes(need) > total_bytes && need_bytes(need) - total_bytes < total_bytes / 50)
        return text_format("which is %s more than the card has", SIZE_TEXT(need_bytes(need) - total_bytes));
    if (need_bytes(need) > total_bytes)
        return text_format("and %s", card);
    if (need_bytes(need) > need->room_bytes)
        return text_format("and other processes leave it %s", SIZE_TEXT(need->room_bytes));
    uint64_t gap_bytes = (uint64_t)shortage->ledger->bytes_of[ROW_PINNED_CACHE];
    if (gap_bytes > need->room_bytes - need_bytes(need))
        return text_format("and with %s of gaps in the framework's cache that is more than the card's %s",
                           SIZE_TEXT(gap_bytes), SIZE_TEXT(total_bytes));
    return "which is all that the card can give";
}

static const char *need_text(const struct shortage *shortage) {
    const struct need *need = shortage->need;
    const char *noun = verdict_iteration_noun(shortage->process, shortage->failure, need);
    if (need->likely_bytes && shortage->failure->episode.outcome == OUTCOME_RESCUED)
        return text_format("The job needs about %s, %s.", SIZE_TEXT(need->likely_bytes), card_text(shortage));
    if (need->likely_bytes)
        return text_format("The whole %s needs about %s, %s.",
                           need->forecast.stage == ACTIVITY_LOADING ? "model" : noun, SIZE_TEXT(need->likely_bytes),
                           card_text(shortage));
    if (need->growth_bytes && need->least_bytes <= shortage->moment->total_bytes)
        return text_format("With the rest it already needs %s of the card's %s, and has no room to grow.",
                           SIZE_TEXT(need->least_bytes), SIZE_TEXT(shortage->moment->total_bytes));
    if (need->growth_bytes)
        return text_format("With the rest it already needs %s, and the card has %s.", SIZE_TEXT(need->least_bytes),
                           SIZE_TEXT(shortage->moment->total_bytes));
    return text_format("It needs at least %s, %s%s.", SIZE_TEXT(need->least_bytes), card_text(shortage),
                       need->unfinished_bytes ? "; how much more was to come is unknown" : "");
}

static const struct group *find_part(const struct shortage *shortage,
                                     bool (*matches)(const struct shortage *, const struct group *)) {
    ARRAY_EACH (shortage->moment->parts, part)
        if (!part->site->is_managed && (!matches || matches(shortage, part)))
            return part;
    return NULL;
}

static bool is_growing(const struct shortage *shortage, const struct group *part) {
    return shortage->need->growth_bytes && part->series.shape == SHAPE_GROWING;
}

static bool is_checkpoint(const struct shortage *shortage, const struct group *part) {
    return part->topic == topic_checkpoint && part->bytes >= shortage->over_bytes;
}

static bool is_saved(const struct shortage *shortage, const struct group *part) {
    (void)shortage;
    return part->role == CUDASPY_SAVED_FOR_BACKWARD;
}

/* A line that asked right after the program had read the free memory, and holds most of that. */
static bool follows_card(const struct shortage *shortage, const struct group *part) {
    uint64_t reading_bytes = shortage->failure->reading_bytes;
    bool is_sized_by_model = role_is_networks(part->role) || site_purpose_is(part->site, PURPOSE_SIZED_BY_MODEL);
    if (part->bytes > reading_bytes || part->bytes < reading_bytes / 4 * 3 || part->site == shortage->site ||
        part->series.frees_others || is_sized_by_model)
        return false;
    ARRAY_EACH (shortage->moment->device->readings.probes, probe)
        if (probe->free_bytes == reading_bytes && is_all_of(part->oldest_bytes, probe->requested_bytes))
            return true;
    return false;
}

/* Says what is particular about this shortage, and blames it. Returns false if nothing is. */
static bool explain(const struct shortage *shortage, struct finding *finding, const char **text) {
    const struct iteration *iteration = &shortage->failure->iteration;
    const struct forecast *forecast = &shortage->need->forecast;
    const char *noun = verdict_iteration_noun(shortage->process, shortage->failure, shortage->need);
    uint64_t graph_pool_bytes = (uint64_t)shortage->ledger->bytes_of[ROW_GRAPH_POOLS];
    const struct group *part;
    if ((part = find_part(shortage, is_checkpoint)) != NULL || shortage->origin->traits & TRAIT_READS_CHECKPOINT) {
        *text = role_bytes(shortage, CUDASPY_WEIGHTS)
                    ? "The checkpoint is a second copy of the weights, beside the model."
                    : "";
    } else if (forecast->graph == GRAPH_UNUSED && (part = find_part(shortage, is_saved)) != NULL) {
        *text = text_format("%s%s records graphs that no backward pass uses: %s.",
                            iteration->backward_passes ? "Training fitted, but " : "", part->site->label,
                            SIZE_TEXT(role_bytes(shortage, CUDASPY_SAVED_FOR_BACKWARD)));
    } else if ((part = find_part(shortage, is_growing)) != NULL) {
        *text = text_format("%s grows %s %s %s, and has reached %s.",
                            part->role == CUDASPY_KV_CACHE ? "The KV cache" : part->site->label,
                            SIZE_TEXT(shortage->need->growth_bytes), *noun == 'i' ? "an" : "a", noun,
                            SIZE_TEXT(shortage->need->unfinished_bytes));
    } else if (iteration->size_ratio >= SPIKE_RATIO && iteration->compared > 1) {
        *text = text_format("This %s needs %.*f times as much as any of the last %" PRIu64 ".", noun,
                            iteration->size_ratio < 10, iteration->size_ratio, iteration->compared);
        finding_advise(finding, REMEDY_CAP_INPUT, shortage->site);
        return false;
    } else if (forecast->applies && forecast->state_bytes &&
               forecast->weight_bytes + forecast->gradient_bytes + forecast->state_bytes + forecast->update_bytes +
                       forecast->other_bytes >
                   shortage->need->room_bytes) {
        const char *name = census_text(shortage->census, "optimizer");
        *text = text_format("%s's state is %s, beside %s of weights and %s of gradients: a smaller batch cannot help.",
                            *name ? name : "The optimizer", SIZE_TEXT(forecast->state_bytes),
                            SIZE_TEXT(forecast->weight_bytes), SIZE_TEXT(forecast->gradient_bytes));
        if (forecast->stage != ACTIVITY_OPTIMIZER)
            return false;
        ARRAY_EACH (shortage->moment->parts, each)
            finding->part = each->role == CUDASPY_OPTIMIZER_STATE ? each->part : finding->part;
    } else if ((part = find_part(shortage, follows_card)) != NULL) {
        *text =
            text_format("%s seems to take its size from the free memory, and then no card will do.", part->site->label);
        finding->measured = false;
        finding_advise(finding, REMEDY_LARGER_MARGIN, part->site, .bytes = shortage->over_bytes);
    } else if (graph_pool_bytes > shortage->need->least_bytes / 2) {
        *text = text_format("CUDA graphs' private pools hold %s, which no other tensor can use.",
                            SIZE_TEXT(graph_pool_bytes));
    } else {
        if (forecast->head_bytes > need_bytes(shortage->need) / 3)
            *text = text_format("Of that, %s is the logits and the loss.", SIZE_TEXT(forecast->head_bytes));
        return false;
    }
    if (part)
        finding_blame(finding, part);
    return true;
}

static uint64_t largest_part_of(const struct shortage *shortage, const struct site *site) {
    ARRAY_EACH (shortage->moment->parts, part)
        if (part->site == site)
            return part->part;
    return 0;
}

/* What a pass has still to take counts as its own. */
static void blame_largest(const struct shortage *shortage, struct finding *finding) {
    const struct group *largest = NULL, *own = moment_site_group(shortage->moment, shortage->site);
    ARRAY_EACH (shortage->moment->by_site, group)
        if (!largest && group_is_shown(shortage->moment, group) && !group->site->is_managed)
            largest = group;
    uint64_t own_bytes = shortage->failure->bytes + (own ? own->bytes : 0);
    if (shortage->origin->activity == ACTIVITY_FORWARD)
        own_bytes += need_bytes(shortage->need) - shortage->need->least_bytes;
    if (largest && largest->bytes > own_bytes)
        finding_blame(finding, largest);
    else if (own && own->bytes > shortage->failure->bytes / 4)
        finding->part = largest_part_of(shortage, own->site);
}

static bool may_fit_without_gaps(const struct shortage *shortage) {
    const struct need *need = shortage->need;
    return shortage->ledger->bytes_of[ROW_PINNED_CACHE] && !shortage->ledger->bytes_of[ROW_GRAPH_POOLS] &&
           !need->growth_bytes && need_bytes(need) + need->unfinished_bytes / 8 <= need->room_bytes;
}

/* A large variable, or another model, that the failing call may have no use for. */
static bool may_be_stale(const struct shortage *shortage, const struct group *part) {
    const struct forecast *forecast = &shortage->need->forecast;
    bool is_other_model = part->role == CUDASPY_WEIGHTS && part->site != shortage->site &&
                          (forecast->stage == ACTIVITY_LOADING || part->bytes < forecast->weight_bytes);
    bool is_variable = part->role == CUDASPY_HELD && !part->topic && part->site != shortage->site;
    return (is_other_model || is_variable) && part->named && *part->named->name &&
           !(shortage->origin->traits & TRAIT_READS_CHECKPOINT) &&
           part->bytes >= max_of(shortage->over_bytes, shortage->moment->total_bytes / 5);
}

static void add_doubts(const struct shortage *shortage, struct finding *finding) {
    const struct ledger *ledger = shortage->ledger;
    const struct need *need = shortage->need;
    const struct group *pool = opaque_pool(shortage->moment);
    uint64_t guessed_bytes = (uint64_t)(ledger->bytes_of[ROW_MANAGED] + ledger->bytes_of[ROW_IN_FLIGHT]);
    if (!ledger->own_is_measured && guessed_bytes >= shortage->short_bytes) {
        finding_doubt(finding, "Of that, %s may be another process's instead.", SIZE_TEXT(guessed_bytes));
        return;
    }
    ARRAY_EACH (shortage->moment->parts, part) {
        bool is_known = (part->role && part->role != CUDASPY_HELD) || part->topic == topic_checkpoint ||
                        part->site->owner == OWNER_CUDA_LIBRARY;
        /* One buffer can be made of many handles. */
        if (site_purpose_is(part->site, PURPOSE_HAS_FEW_BUFFERS) && !part->site->uses_handles && part->blocks > 2)
            is_known = false;
        bool piled_up = part->series.iterations > 1 || (part->blocks > 2 && !part->series.frees_others);
        uint64_t enough_bytes = shortage->over_bytes + (part->site == shortage->site ? 0 : need->unfinished_bytes / 4);
        if (!is_known && piled_up && part->bytes >= enough_bytes && part->series.shape != SHAPE_SAWTOOTH) {
            finding_doubt(finding, "If the %s that %s kept should have been freed, it is a leak.",
                          text_count(part->blocks, site_noun(part->site)), part->site->label);
            return;
        }
    }
    if (pool && !census_fact(shortage->census, "cupy_idle_bytes"))
        finding_doubt(finding, "How much of %s's pool is idle cannot be seen.", pool->site->owner_name);
    else if (may_fit_without_gaps(shortage))
        finding_doubt(finding, "It may just fit without the gaps.");
    /* A variable that the program has simply not dropped yet looks the same. */
    else if (find_part(shortage, may_be_stale) || (!need->forecast.applies && shortage->process->has_python))
        finding->measured = false;
}

static void advise_on_blocks(const struct shortage *shortage, struct finding *finding) {
    const struct group *blamed = moment_site_group(shortage->moment, finding->site);
    if (blamed && blamed->bytes > shortage->failure->bytes)
        finding_advise(finding, REMEDY_USE_LESS, blamed->site, .bytes = blamed->bytes);
    else
        finding_advise(finding, shortage->failure->bytes ? REMEDY_SMALLER_REQUEST : REMEDY_LEAVE_ROOM, shortage->site,
                       .bytes = shortage->over_bytes);
}

/* A block or a model that the failing one may be about to replace. */
static void advise_on_replacing(const struct shortage *shortage, struct finding *finding) {
    uint64_t bytes = shortage->failure->bytes;
    const struct group *own = moment_origin_group(shortage->moment, shortage->failure->origin),
                       *largest = find_part(shortage, NULL);
    if (own && own->series.iterations == 2 && shortage->origin->activity == ACTIVITY_LOADING) {
        finding_advise(finding, REMEDY_DROP_MODELS, own->site);
        return;
    }
    const struct group *old = own ? own : largest;
    if (!shortage->origin->activity && old && old->blocks == 1 && old->bytes <= bytes &&
        old->bytes >= shortage->over_bytes && (old == own || old->bytes >= bytes / 2))
        finding_advise(finding, REMEDY_FREE_PREVIOUS, old->site, .bytes = old->bytes, .saves_bytes = old->bytes);
}

static void advise_on_stale(const struct group *stale, struct finding *finding) {
    finding_advise(finding, REMEDY_DROP_VARIABLE, .name = group_variable(stale), .saves_bytes = stale->bytes);
}

bool rule_working_set(const struct shortage *shortage, struct finding *finding) {
    const struct need *need = shortage->need;
    const char *explanation = "";
    if (!explain(shortage, finding, &explanation))
        blame_largest(shortage, finding);
    const char *opening = opening_text(shortage);
    if (need->growth_bytes && *explanation)
        finding->summary = text_format("%s %s", explanation, need_text(shortage));
    else
        finding->summary = text_format("%s%s%s%s", opening, need_text(shortage), *explanation ? " " : "", explanation);
    add_doubts(shortage, finding);

    if (shortage->ledger->bytes_of[ROW_GRAPH_POOLS])
        finding_advise(finding, REMEDY_SHARE_GRAPH_POOL);
    bool follows_free_memory = finding->remedies.count && finding->remedies.items->kind == REMEDY_LARGER_MARGIN;
    const struct group *stale = follows_free_memory ? NULL : find_part(shortage, may_be_stale);
    /* A model from before a load is often no longer needed, so that advice comes first. One beside a training step is
     * more often in use. */
    bool is_loading = need->forecast.stage == ACTIVITY_LOADING;
    if (stale && is_loading)
        advise_on_stale(stale, finding);
    advise_on_size(shortage, finding);
    if (!follows_free_memory && !advise_on_network(shortage, finding) && !finding->remedies.count)
        advise_on_blocks(shortage, finding);
    if (stale && !is_loading)
        advise_on_stale(stale, finding);
    if (!stale && !site_purpose_is(shortage->site, PURPOSE_SET_BY_FLAGS))
        advise_on_replacing(shortage, finding);
    if (may_fit_without_gaps(shortage))
        advise_in_terms_of(shortage->site->allocator, TROUBLE_GAPS, shortage, finding);
    advise_on_idle_card(shortage, finding);
    const struct group *pool = opaque_pool(shortage->moment);
    if (pool && allocator_is(pool->site->allocator, ALLOCATOR_RELEASES_IDLE) &&
        shortage->site->allocator != pool->site->allocator)
        advise_in_terms_of(pool->site->allocator, TROUBLE_IDLE, shortage, finding);
    return true;
}

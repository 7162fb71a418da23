#include "model/parts.h"

#include "common/hash.h"
#include "model/stack.h"

/* Without a graph, a forward pass holds only the few tensors of the layer that is running, and leaves only its
 * outputs behind. */
enum { UNSAVED_TENSORS_MOST = 12, OUTPUT_TENSORS_MOST = 2 };

const char topic_loss[] = "logits and loss", topic_checkpoint[] = "checkpoint";

struct group {
    uint64_t key;
    size_t number;
};

static enum cudaspy_role role_by_stack(const struct origin *origin, const struct holding *lot, bool records_graph) {
    if (origin->traits & TRAIT_KV_CACHE)
        return CUDASPY_KV_CACHE;
    switch (origin->activity) {
    case ACTIVITY_LOADING:
        return origin->traits & TRAIT_READS_CHECKPOINT ? CUDASPY_HELD : CUDASPY_WEIGHTS;
    case ACTIVITY_FORWARD:
        if (records_graph)
            return CUDASPY_SAVED_FOR_BACKWARD;
        return lot->series.shape == SHAPE_GROWING ? CUDASPY_HELD : CUDASPY_TEMPORARY;
    case ACTIVITY_BACKWARD:
        return CUDASPY_GRADIENTS;
    case ACTIVITY_OPTIMIZER:
        return origin->traits & TRAIT_OPTIMIZER_STATE ? CUDASPY_OPTIMIZER_STATE : CUDASPY_TEMPORARY;
    default:
        return CUDASPY_NO_ROLE;
    }
}

static bool records_graph(const struct moment *moment, const struct process *process) {
    uint64_t tensors = 0, kept_tensors = 0;
    ARRAY_EACH (moment->lots, lot) {
        const struct origin *origin = &process->origins.items[lot->origin];
        if (origin->activity != ACTIVITY_FORWARD || origin->memory != TENSOR_MEMORY ||
            origin->traits & (TRAIT_KV_CACHE | TRAIT_GENERATES))
            continue;
        uint64_t a_pass = (lot->blocks + lot->series.iterations / 2) / max_of(lot->series.iterations, 1);
        tensors += a_pass;
        kept_tensors += lot->series.shape == SHAPE_GROWING ? a_pass : 0;
    }
    return tensors > UNSAVED_TENSORS_MOST || kept_tensors > OUTPUT_TENSORS_MOST;
}

static bool is_logits(const struct holding *lot, const struct census *census) {
    const char *last = lot->named ? strrchr(lot->named->shape, 'x') : NULL;
    /* An encoder's last linear layer is only as wide as its hidden states. */
    enum { VOCABULARY_LEAST = 2048 };
    return last && lot->blocks == 1 && census_number(census, "output_width", 0) >= VOCABULARY_LEAST &&
           census_fact(census, "tokens") && strtoull(last + 1, NULL, 10) == census_number(census, "output_width", 0);
}

static const char *topic_of(const struct holding *lot, const struct origin *origin, const struct census *census) {
    if (lot->role == CUDASPY_HELD && origin->traits & TRAIT_READS_CHECKPOINT)
        return topic_checkpoint;
    if (lot->role != CUDASPY_SAVED_FOR_BACKWARD && lot->role != CUDASPY_TEMPORARY)
        return NULL;
    if (origin->activity == ACTIVITY_OPTIMIZER)
        return "optimizer";
    if (origin->traits & TRAIT_LOSS || is_logits(lot, census))
        return topic_loss;
    if (origin->activity == ACTIVITY_BACKWARD)
        return "backward pass";
    return origin->traits & TRAIT_ATTENTION ? "attention" : NULL;
}

static void assign_roles(struct moment *moment, const struct process *process, const struct census *census) {
    uint64_t named_bytes = 0;
    ARRAY_EACH (moment->lots, lot)
        named_bytes += lot->named && lot->site->memory == TENSOR_MEMORY ? lot->bytes : 0;
    /* What a census of the whole heap did not find had no owner in Python, unless it came too late to see much. A model
     * that was being built has none yet. */
    bool census_is_whole = census && !*census->problem && named_bytes > moment->tensor_bytes / 2;
    bool has_graph = records_graph(moment, process);
    ARRAY_EACH (moment->lots, lot) {
        const struct origin *origin = &process->origins.items[lot->origin];
        if (lot->site->purpose) {
            lot->role = lot->site->purpose->role;
            lot->topic = lot->site->purpose->topic;
            continue;
        }
        if (lot->named)
            lot->role = lot->named->role;
        else if (origin->memory == TENSOR_MEMORY)
            lot->role = census_is_whole && origin->activity != ACTIVITY_LOADING ? CUDASPY_TEMPORARY
                                                                                : role_by_stack(origin, lot, has_graph);
        bool is_variable = lot->role == CUDASPY_HELD || lot->role == CUDASPY_TEMPORARY;
        /* The census meets these through the framework's own variables, whose names say nothing. */
        if (is_variable && origin->traits & TRAIT_KV_CACHE)
            lot->role = CUDASPY_KV_CACHE;
        else if (is_variable && origin->traits & TRAIT_READS_CHECKPOINT)
            lot->role = CUDASPY_HELD;
        lot->topic = topic_of(lot, origin, census);
    }
}

/* Of the frames that the site called, the one so many calls further in; NULL if there is none. */
static const struct frame *frame_beneath(const struct process *process, const struct holding *lot, size_t depth) {
    const struct frame *frames[CUDASPY_STACK_MAX], *frame, *top = lot->site->frame;
    size_t count = 0;
    struct stack_walk walk = stack_walk(process, lot->stack);
    while ((frame = stack_next(&walk)) != NULL && count < COUNT_OF(frames)) {
        if (frame->role == top->role && frame->line == top->line && frame->module == top->module)
            return depth < count ? frames[count - 1 - depth] : NULL;
        if (frame->function && frame->role != ROLE_SYSTEM && frame->is_python == top->is_python)
            frames[count++] = frame;
    }
    return NULL;
}

static bool awaits_topic(const struct holding *lot, const struct site *site) {
    return lot->site == site && !lot->role;
}

/* A site that holds most of the memory says little by itself, so it is split where its stacks first differ. */
static void split_site(struct moment *moment, const struct process *process, const struct site *site) {
    for (size_t depth = 0;; depth++) {
        const struct frame *first = NULL;
        bool differs = false;
        ARRAY_EACH (moment->lots, lot) {
            const struct frame *frame = awaits_topic(lot, site) ? frame_beneath(process, lot, depth) : NULL;
            first = first ? first : frame;
            differs |= frame && strcmp(frame->function, first->function) != 0;
        }
        if (!first)
            return;
        if (!differs)
            continue;
        ARRAY_EACH (moment->lots, lot) {
            const struct frame *frame = awaits_topic(lot, site) ? frame_beneath(process, lot, depth) : NULL;
            lot->topic = frame ? frame->function : lot->topic;
        }
        return;
    }
}

bool holding_is_collected(const struct holding *holding) {
    return holding->named && *holding->named->container && holding->named->items > 1;
}

const char *holding_variable(const struct holding *holding) {
    const char *holder = holding->named ? holding->named->holder : "";
    size_t length = strlen(holder);
    if (length && holding->named->is_label)
        return holder;
    /* The census counts the items of the last container that has many. A graph's holder ends in its own tensor. */
    for (const char *items = holder; (items = strstr(items, "[]")) != NULL; items += strspn(items, "[]")) {
        length = (size_t)(items - holder);
        if (!holding_is_collected(holding) || holding->role == CUDASPY_SAVED_FOR_BACKWARD)
            break;
    }
    return length ? text_format("%.*s", (int)length, holder) : NULL;
}

static uint64_t mix_text(uint64_t key, const char *text, size_t length) {
    return text ? hash_bytes(key, text, length) : key;
}

static uint64_t site_key(const struct holding *lot) {
    return (uintptr_t)lot->site;
}

static uint64_t part_key(const struct holding *lot) {
    const char *holder = lot->named ? lot->named->holder : "";
    uint64_t key = hash_mix(lot->role, lot->named ? lot->named->flags & ~(unsigned)CUDASPY_NAMED_HAS_GRAPH : 0);
    bool is_piling = lot->series.shape == SHAPE_GROWING;
    switch (lot->role) {
    case CUDASPY_WEIGHTS:
        /* One row for each model. */
        return *holder ? hash_bytes(key, holder, strcspn(holder, ".[")) : hash_mix(key, (uintptr_t)lot->site);
    case CUDASPY_GRADIENTS:
    case CUDASPY_OPTIMIZER_STATE:
    case CUDASPY_KV_CACHE:
        return key;
    case CUDASPY_SAVED_FOR_BACKWARD:
    case CUDASPY_TEMPORARY:
        if (is_piling && *holder)
            return hash_bytes(key, holder, strlen(holder));
        break;
    default:
        if (*holder && !lot->topic)
            return hash_bytes(key, holder, strlen(holder));
    }
    return mix_text(hash_mix(key, (uintptr_t)lot->site), lot->topic, lot->topic ? strlen(lot->topic) : 0);
}

static void merge(struct holding *into, const struct holding *lot) {
    into->bytes += lot->bytes;
    into->blocks += lot->blocks;
    into->rounding_bytes += lot->rounding_bytes;
    into->trapped_bytes += lot->trapped_bytes;
    if (lot->series.shape == into->series.shape) {
        into->series.kept_bytes += lot->series.kept_bytes;
        into->series.rate_bytes += lot->series.rate_bytes;
    }
}

static int by_bytes(const void *left, const void *right) {
    const struct holding *one = left, *other = right;
    return one->bytes != other->bytes ? ORDER(other->bytes, one->bytes) : ORDER(one->origin, other->origin);
}

/* The lots come largest first, so each group starts as a copy of its largest. */
static holding_list group_lots(const struct moment *moment, uint64_t (*key_of)(const struct holding *),
                               bool shown_only) {
    holding_list groups = {0};
    struct table numbers = {0};
    ARRAY_EACH (moment->lots, lot) {
        if (shown_only && !holding_is_shown(moment, lot))
            continue;
        struct group *group = TABLE_PUT(&numbers, struct group, key_of(lot) | 1);
        if (group->number && groups.items) {
            merge(&groups.items[group->number - 1], lot);
        } else {
            ARRAY_ADD(groups, *lot);
            group->number = groups.count;
        }
    }
    TABLE_CLEAR(&numbers, struct group);
    ARRAY_SORT(groups, by_bytes);
    return groups;
}

void parts_find(struct moment *moment, const struct process *process, const struct census *census) {
    assign_roles(moment, process, census);
    holding_list sites = group_lots(moment, site_key, true);
    if (sites.count && sites.items->site->frame && sites.items->bytes > moment->footprint.block_bytes / 2)
        split_site(moment, process, sites.items->site);
    ARRAY_FREE(sites);
    ARRAY_EACH (moment->lots, lot)
        lot->part = part_key(lot);
    moment->holdings = group_lots(moment, site_key, false);
    moment->parts = group_lots(moment, part_key, true);
    moment->has_holdings = true;
}

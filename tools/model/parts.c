#include "model/parts.h"

#include "common/hash.h"
#include "model/stack.h"

/* Without a graph, a forward pass holds only the few tensors of the layer that is running, and leaves only its
 * outputs behind. */
enum { UNSAVED_TENSORS_MOST = 12, OUTPUT_TENSORS_MOST = 2 };

const char topic_loss[] = "logits and loss", topic_checkpoint[] = "checkpoint";

struct numbered_group {
    uint64_t key;
    size_t number;
};

static enum cudaspy_role role_by_stack(const struct origin *origin, const struct group *group, bool records_graph) {
    if (origin->traits & TRAIT_KV_CACHE)
        return CUDASPY_KV_CACHE;
    switch (origin->activity) {
    case ACTIVITY_LOADING:
        return origin->traits & TRAIT_READS_CHECKPOINT ? CUDASPY_HELD : CUDASPY_WEIGHTS;
    case ACTIVITY_FORWARD:
        if (records_graph)
            return CUDASPY_SAVED_FOR_BACKWARD;
        return group->series.shape == SHAPE_GROWING ? CUDASPY_HELD : CUDASPY_TEMPORARY;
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
    ARRAY_EACH (moment->by_origin, group) {
        const struct origin *origin = &process->origins.items[group->origin];
        if (origin->activity != ACTIVITY_FORWARD || origin->memory != TENSOR_MEMORY ||
            origin->traits & (TRAIT_KV_CACHE | TRAIT_GENERATES))
            continue;
        uint64_t a_pass = (group->blocks + group->series.iterations / 2) / max_of(group->series.iterations, 1);
        tensors += a_pass;
        kept_tensors += group->series.shape == SHAPE_GROWING ? a_pass : 0;
    }
    return tensors > UNSAVED_TENSORS_MOST || kept_tensors > OUTPUT_TENSORS_MOST;
}

static bool is_logits(const struct group *group, const struct census *census) {
    const char *last = group->named ? strrchr(group->named->shape, 'x') : NULL;
    /* An encoder's last linear layer is only as wide as its hidden states. */
    enum { VOCABULARY_LEAST = 2048 };
    return last && group->blocks == 1 && census_number(census, "output_width", 0) >= VOCABULARY_LEAST &&
           census_fact(census, "tokens") && strtoull(last + 1, NULL, 10) == census_number(census, "output_width", 0);
}

static const char *topic_of(const struct group *group, const struct origin *origin, const struct census *census) {
    if (group->role == CUDASPY_HELD && origin->traits & TRAIT_READS_CHECKPOINT)
        return topic_checkpoint;
    if (group->role != CUDASPY_SAVED_FOR_BACKWARD && group->role != CUDASPY_TEMPORARY)
        return NULL;
    if (origin->activity == ACTIVITY_OPTIMIZER)
        return "optimizer";
    if (origin->traits & TRAIT_LOSS || is_logits(group, census))
        return topic_loss;
    if (origin->activity == ACTIVITY_BACKWARD)
        return "backward pass";
    return origin->traits & TRAIT_ATTENTION ? "attention" : NULL;
}

static void assign_roles(struct moment *moment, const struct process *process, const struct census *census) {
    uint64_t named_bytes = 0;
    ARRAY_EACH (moment->by_origin, group)
        named_bytes += group->named && group->site->memory == TENSOR_MEMORY ? group->bytes : 0;
    /* What a census of the whole heap did not find had no owner in Python, unless it came too late to see much. A model
     * that was being built has none yet. */
    bool census_is_whole = census && !*census->problem && named_bytes > moment->tensor_bytes / 2;
    bool has_graph = records_graph(moment, process);
    ARRAY_EACH (moment->by_origin, group) {
        const struct origin *origin = &process->origins.items[group->origin];
        if (group->site->purpose) {
            group->role = group->site->purpose->role;
            group->topic = group->site->purpose->topic;
            continue;
        }
        if (group->named)
            group->role = group->named->role;
        else if (origin->memory == TENSOR_MEMORY)
            group->role = census_is_whole && origin->activity != ACTIVITY_LOADING
                              ? CUDASPY_TEMPORARY
                              : role_by_stack(origin, group, has_graph);
        bool is_variable = group->role == CUDASPY_HELD || group->role == CUDASPY_TEMPORARY;
        /* The census meets these through the framework's own variables, whose names say nothing. */
        if (is_variable && origin->traits & TRAIT_KV_CACHE)
            group->role = CUDASPY_KV_CACHE;
        else if (is_variable && origin->traits & TRAIT_READS_CHECKPOINT)
            group->role = CUDASPY_HELD;
        group->topic = topic_of(group, origin, census);
    }
}

/* Of the frames that the site called, the one so many calls further in; NULL if there is none. */
static const struct frame *frame_beneath(const struct process *process, const struct group *group, size_t depth) {
    const struct frame *frames[CUDASPY_STACK_MAX], *frame, *top = group->site->frame;
    size_t count = 0;
    struct stack_walk walk = stack_walk(process, group->stack);
    while ((frame = stack_next(&walk)) != NULL && count < COUNT_OF(frames)) {
        if (frame->role == top->role && frame->line == top->line && frame->module == top->module)
            return depth < count ? frames[count - 1 - depth] : NULL;
        if (frame->function && frame->role != ROLE_SYSTEM && frame->is_python == top->is_python)
            frames[count++] = frame;
    }
    return NULL;
}

static bool awaits_topic(const struct group *group, const struct site *site) {
    return group->site == site && !group->role;
}

/* One row for most of the memory would explain little, so such a site is split where its stacks first differ. */
static void split_site(struct moment *moment, const struct process *process, const struct site *site) {
    for (size_t depth = 0;; depth++) {
        const struct frame *first = NULL;
        bool differs = false;
        ARRAY_EACH (moment->by_origin, group) {
            const struct frame *frame = awaits_topic(group, site) ? frame_beneath(process, group, depth) : NULL;
            first = first ? first : frame;
            differs |= frame && strcmp(frame->function, first->function) != 0;
        }
        if (!first)
            return;
        if (!differs)
            continue;
        ARRAY_EACH (moment->by_origin, group) {
            const struct frame *frame = awaits_topic(group, site) ? frame_beneath(process, group, depth) : NULL;
            group->topic = frame ? frame->function : group->topic;
        }
        return;
    }
}

bool group_is_collected(const struct group *group) {
    return group->named && *group->named->container && group->named->items > 1;
}

const char *group_variable(const struct group *group) {
    const char *name = group->named ? group->named->name : "";
    size_t length = strlen(name);
    if (length && group->named->is_label)
        return name;
    /* The census counts the items of the last container that has many. The path to a graph ends in the graph's own
     * tensor. */
    for (const char *items = name; (items = strstr(items, "[]")) != NULL; items += strspn(items, "[]")) {
        length = (size_t)(items - name);
        if (!group_is_collected(group) || group->role == CUDASPY_SAVED_FOR_BACKWARD)
            break;
    }
    return length ? text_format("%.*s", (int)length, name) : NULL;
}

static uint64_t mix_text(uint64_t key, const char *text, size_t length) {
    return text ? hash_bytes(key, text, length) : key;
}

static uint64_t site_key(const struct group *group) {
    return (uintptr_t)group->site;
}

static uint64_t part_key(const struct group *group) {
    const char *name = group->named ? group->named->name : "";
    uint64_t key = hash_mix(group->role, group->named ? group->named->flags & ~(unsigned)CUDASPY_NAMED_HAS_GRAPH : 0);
    bool is_piling = group->series.shape == SHAPE_GROWING;
    switch (group->role) {
    case CUDASPY_WEIGHTS:
        /* One row for each model. */
        return *name ? hash_bytes(key, name, strcspn(name, ".[")) : hash_mix(key, (uintptr_t)group->site);
    case CUDASPY_GRADIENTS:
    case CUDASPY_OPTIMIZER_STATE:
    case CUDASPY_KV_CACHE:
        return key;
    case CUDASPY_SAVED_FOR_BACKWARD:
    case CUDASPY_TEMPORARY:
        if (is_piling && *name)
            return hash_bytes(key, name, strlen(name));
        break;
    default:
        if (*name && !group->topic)
            return hash_bytes(key, name, strlen(name));
    }
    return mix_text(hash_mix(key, (uintptr_t)group->site), group->topic, group->topic ? strlen(group->topic) : 0);
}

static void merge(struct group *into, const struct group *group) {
    into->bytes += group->bytes;
    into->blocks += group->blocks;
    into->absent_bytes += group->absent_bytes;
    into->rounding_bytes += group->rounding_bytes;
    into->trapped_bytes += group->trapped_bytes;
    if (group->series.shape == into->series.shape) {
        into->series.kept_bytes += group->series.kept_bytes;
        into->series.rate_bytes += group->series.rate_bytes;
    }
}

static int by_bytes(const void *left, const void *right) {
    const struct group *one = left, *other = right;
    return one->bytes != other->bytes ? ORDER(other->bytes, one->bytes) : ORDER(one->origin, other->origin);
}

/* The groups by origin come largest first, so each merged group starts as a copy of its largest. */
static group_list merge_groups(const struct moment *moment, uint64_t (*key_of)(const struct group *), bool shown_only) {
    group_list merged = {0};
    struct table numbers = {0};
    ARRAY_EACH (moment->by_origin, group) {
        if (shown_only && !group_is_shown(moment, group))
            continue;
        struct numbered_group *known = TABLE_PUT(&numbers, struct numbered_group, key_of(group) | 1);
        if (known->number && merged.items) {
            merge(&merged.items[known->number - 1], group);
        } else {
            ARRAY_ADD(merged, *group);
            known->number = merged.count;
        }
    }
    TABLE_CLEAR(&numbers, struct numbered_group);
    ARRAY_SORT(merged, by_bytes);
    return merged;
}

void parts_find(struct moment *moment, const struct process *process, const struct census *census) {
    assign_roles(moment, process, census);
    group_list sites = merge_groups(moment, site_key, true);
    if (sites.count && sites.items->site->frame && sites.items->bytes > moment->footprint.block_bytes / 2)
        split_site(moment, process, sites.items->site);
    ARRAY_FREE(sites);
    ARRAY_EACH (moment->by_origin, group)
        group->part = part_key(group);
    moment->by_site = merge_groups(moment, site_key, false);
    moment->parts = merge_groups(moment, part_key, true);
    moment->has_groups = true;
}

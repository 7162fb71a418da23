/* Memory that the program keeps and has no use for. The model measures growth; this file judges it. */
#include "diagnose/advice.h"
#include "model/parts.h"

/* Few programs want several contexts on one GPU. */
enum { CONTEXTS_LEAST = 4 };
enum { UNPROVOKED_ITERATIONS_LEAST = 8 };

enum leak_kind {
    NO_LEAK,
    PILES_UP,
    IS_JOINED, /* each iteration's result is concatenated to the earlier ones */
    IS_GARBAGE,
    KEPT_BY_ERROR,
    IN_PLAN_CACHE,
};

struct suspects {
    const struct process *process;
    const struct moment *moment;
    const struct failure *failure; /* or NULL */
};

struct leak {
    enum leak_kind kind;
    const struct group *group;       /* the one that keeps the most */
    const struct group *named_group; /* the one whose variable the finding names */
    const struct origin *origin;
    uint64_t bytes, rate_bytes; /* of all the groups that are alike */
    uint64_t blocks;
    const char *noun;
    const char *otherwise; /* what it is if it is no leak */
};

static bool is_unwanted_pile(const struct suspects *suspects, const struct group *group, const struct origin *origin) {
    const struct series *series = &group->series;
    /* With no failure to explain, it takes more iterations to call growth a leak. */
    if (!suspects->failure && series->iterations < UNPROVOKED_ITERATIONS_LEAST)
        return false;
    /* A framework keeps nothing from one pass to the next by itself, so these count even once they have stopped. */
    if (origin->activity)
        return series->iterations > 2 && series->shape != SHAPE_SAWTOOTH;
    if (series->shape != SHAPE_GROWING)
        return false;
    /* A network written without modules makes its weights, and saves its layers, in plain loops. */
    bool is_networks = role_is_networks(group->role) || group->role == CUDASPY_KV_CACHE;
    if (is_networks && !series->spans_training &&
        !(group->role == CUDASPY_SAVED_FOR_BACKWARD && group_is_collected(group)))
        return false;
    /* A loop that did little else, and was over before the failure, is a load through a staging buffer. */
    bool has_moved_on = suspects->failure && suspects->failure->iteration.number == 1;
    return series->spans_work || !has_moved_on;
}

static enum leak_kind kind_of(const struct suspects *suspects, const struct group *group) {
    const struct origin *origin = &suspects->process->origins.items[group->origin];
    if (!group_is_shown(suspects->moment, group) || group->site->is_managed)
        return NO_LEAK;
    if (group->role == CUDASPY_GARBAGE || (group->named && group->named->flags & CUDASPY_NAMED_IN_CYCLE))
        return IS_GARBAGE;
    if (group->named && group->named->flags & CUDASPY_NAMED_BY_ERROR)
        return KEPT_BY_ERROR;
    if (group->named && strstr(group->named->name, "plan cache"))
        return IN_PLAN_CACHE;
    if (site_purpose_is(group->site, PURPOSE_HAS_FEW_BUFFERS)) {
        /* One buffer grows by being replaced, or by mapping more handles. */
        bool is_one_buffer = group->site->uses_handles || group->series.by_replacing;
        return group->series.shape == SHAPE_GROWING && !is_one_buffer ? PILES_UP : NO_LEAK;
    }
    if (group->role == CUDASPY_KV_CACHE && (group->series.by_replacing || !group_is_collected(group)))
        return NO_LEAK;
    if (!group->series.by_replacing)
        return is_unwanted_pile(suspects, group, origin) ? PILES_UP : NO_LEAK;
    bool joins =
        group->series.appends && !origin->activity && !(origin->traits & TRAIT_GENERATES) && group->blocks <= 2;
    return origin->memory == TENSOR_MEMORY && (joins || origin->traits & TRAIT_GATHERS_PREDICTIONS) ? IS_JOINED
                                                                                                    : NO_LEAK;
}

static uint64_t kept_bytes(const struct suspects *suspects, const struct group *group, enum leak_kind kind) {
    if (kind == PILES_UP)
        return group->series.kept_bytes + group->rounding_bytes;
    /* The refused block is the next copy of it. */
    bool is_refused = kind == IS_JOINED && suspects->failure && suspects->failure->origin == group->origin;
    return group->bytes + (is_refused ? min_of(suspects->failure->bytes, ABSURD_BYTES) : 0);
}

static bool keeps_graphs(const struct leak *leak) {
    const struct group *group = leak->group;
    return group->role == CUDASPY_SAVED_FOR_BACKWARD || (group->named && group->named->flags & CUDASPY_NAMED_HAS_GRAPH);
}

static void advise_on_arrays(const struct leak *leak, struct finding *finding) {
    const struct site *site = leak->group->site;
    uint64_t bytes = min_of(finding->avoidable_bytes, leak->bytes);
    if (leak->origin->activity && leak->origin->activity != ACTIVITY_FORWARD && leak->group->role != CUDASPY_HELD)
        finding_advise(finding, REMEDY_DROP_MODELS, site, .saves_bytes = finding->avoidable_bytes);
    else if (keeps_graphs(leak))
        finding_advise(finding, finding->variable ? REMEDY_DETACH_NAMED : REMEDY_DETACH, site, finding->variable,
                       .saves_bytes = bytes);
    else
        finding_advise(finding, finding->variable ? REMEDY_CLEAR_CONTAINER : REMEDY_DROP_ARRAYS, site,
                       finding->variable, .saves_bytes = bytes);
    if (leak->group->role == CUDASPY_SAVED_FOR_BACKWARD && !leak->group->series.spans_training)
        finding_advise(finding, REMEDY_NO_GRAD_IF_INFERENCE, site);
}

static void advise_on_pile(const struct leak *leak, struct finding *finding) {
    const struct site *site = leak->group->site;
    uint64_t bytes = finding->avoidable_bytes;
    advise_in_terms_of(site->allocator, TROUBLE_PILE, NULL, finding);
    if (finding->remedies.count)
        return;
    if (site->owner == OWNER_CUDA_LIBRARY) {
        finding_advise(finding, REMEDY_REUSE_HANDLE, site, site->owner_name, .saves_bytes = bytes);
    } else if (site->memory == TENSOR_MEMORY || site->owner || (site->frame && site->frame->is_python)) {
        advise_on_arrays(leak, finding);
    } else {
        finding_advise(finding, site->uses_handles ? REMEDY_UNMAP_AND_RELEASE : REMEDY_FREE_BUFFER, site,
                       .saves_bytes = bytes);
        const struct frame *helper = sites_helper(finding->process, site, leak->group->stack);
        if (helper)
            finding_advise(finding, REMEDY_FREE_IN_HELPER, .name = frame_label(helper));
        if (leak->group->series.frees_others)
            finding_advise(finding, REMEDY_BOUND_QUEUE, site);
    }
}

static const char *growth_text(const struct leak *leak) {
    return text_format("%s in each of %s", SIZE_TEXT(leak->rate_bytes),
                       text_count(leak->group->series.iterations, leak->noun));
}

static void describe_pile(const struct leak *leak, struct finding *finding) {
    const struct group *group = leak->group;
    const char *label = group->site->label;
    if (finding->variable) {
        const char *size = "";
        if (group_is_collected(leak->named_group))
            size = text_format(" (a %s of %" PRIu64 ")", leak->named_group->named->container,
                               leak->named_group->named->items);
        finding->summary =
            text_format("`%s`%s keeps %s%s, made at %s. It grew %s.", finding->variable, size, SIZE_TEXT(leak->bytes),
                        keeps_graphs(leak) ? " through its tensors' graphs" : "", label, growth_text(leak));
    } else {
        bool is_plain = group->site->memory != TENSOR_MEMORY && !site_is_unpooled(group->site);
        const struct frame *caller = sites_distinct_caller(finding->process, group->site, group->stack);
        finding->summary =
            text_format("%s grew %s, and keeps %s in %s.%s", label, growth_text(leak), SIZE_TEXT(leak->bytes),
                        text_count(leak->blocks, is_plain ? "buffer" : site_noun(group->site)),
                        caller ? text_format(" Most were for %s.", frame_label(caller)) : "");
    }
    text_add(&finding->evidence, "the stack that makes them %s",
             group->series.frees_others ? "frees some, but fewer than it makes" : "freed none");
    /* A log cannot show whether a block will be used again, but training is done with a step once it has run. */
    if (!leak->origin->activity || !group->series.spans_training)
        finding_doubt(finding, "If all of it is still needed, %s.", leak->otherwise);
    advise_on_pile(leak, finding);
}

static void describe_joined(const struct leak *leak, struct finding *finding) {
    const struct site *site = leak->group->site;
    bool by_trainer = leak->origin->traits & TRAIT_GATHERS_PREDICTIONS;
    finding->summary = text_format("%s at %s, on the GPU. They grew %s, to %s, and each join makes a second copy.",
                                   by_trainer ? "The Trainer gathers every batch's predictions"
                                              : "Each iteration's result is joined to the earlier ones",
                                   site->label, growth_text(leak), SIZE_TEXT(leak->bytes));
    if (!by_trainer)
        finding_doubt(finding, "If all of it is needed there, %s.", leak->otherwise);
    /* What has been gathered, and its copy. The newest piece is on the GPU either way. */
    finding_advise(finding, by_trainer ? REMEDY_EVAL_ACCUMULATION : REMEDY_GATHER_ON_HOST, site,
                   .saves_bytes = min_of(finding->avoidable_bytes, 2 * leak->bytes));
}

static void describe(const struct leak *leak, struct finding *finding) {
    const char *label = leak->group->site->label, *variable = finding->variable ? finding->variable : "an object";
    uint64_t bytes = min_of(finding->avoidable_bytes, leak->bytes);
    if (leak->kind == PILES_UP) {
        describe_pile(leak, finding);
    } else if (leak->kind == IS_JOINED) {
        describe_joined(leak, finding);
    } else if (leak->kind == IS_GARBAGE) {
        finding->summary =
            text_format("Dead objects in a reference cycle keep %s through `%s`, made at %s. Python frees "
                        "them only when its collector next runs.",
                        SIZE_TEXT(leak->bytes), variable, label);
        finding_advise(finding, REMEDY_BREAK_CYCLE, .name = variable, .saves_bytes = bytes);
    } else if (leak->kind == KEPT_BY_ERROR) {
        finding->summary = text_format("A stored exception keeps the frames of an earlier attempt, and with them %s "
                                       "made at %s: `%s`.",
                                       SIZE_TEXT(leak->bytes), label, variable);
        finding_advise(finding, REMEDY_DROP_EXCEPTION, .name = variable, .saves_bytes = bytes);
    } else {
        finding->summary =
            text_format("CuPy's FFT plan cache keeps a plan for each new shape at %s: %s in %s.",
                        site_place(leak->group->site), SIZE_TEXT(leak->bytes), text_count(leak->blocks, "block"));
        if (leak->blocks <= 2)
            finding_doubt(finding, "If those plans are all in use, %s.", leak->otherwise);
        finding_advise(finding, REMEDY_LIMIT_PLAN_CACHE, .saves_bytes = bytes);
    }
}

/* An optimizer's state is named after its optimizer, and a container of the program's says more than that. */
static const struct group *find_named_group(const struct suspects *suspects, const struct leak *leak) {
    if (leak->kind != PILES_UP || leak->group->role != CUDASPY_OPTIMIZER_STATE)
        return leak->group;
    ARRAY_EACH (suspects->moment->by_origin, group)
        if (group->role == CUDASPY_WEIGHTS && group_is_collected(group) && kind_of(suspects, group))
            return group;
    return leak->group;
}

static bool find(const struct suspects *suspects, struct finding *finding) {
    /* Find the site that keeps the most, and then its largest leaking group. */
    const struct process *process = suspects->process;
    uint64_t *site_bytes = memory_new(process->sites.count * sizeof *site_bytes), most_bytes = 0;
    const struct site *worst = NULL;
    ARRAY_EACH (suspects->moment->by_origin, group) {
        enum leak_kind kind = kind_of(suspects, group);
        uint64_t bytes = kind ? kept_bytes(suspects, group, kind) : 0,
                 *sum = &site_bytes[group->site - process->sites.items];
        finding->avoidable_bytes += bytes;
        *sum += bytes;
        worst = *sum > most_bytes ? group->site : worst;
        most_bytes = max_of(most_bytes, *sum);
    }
    memory_free(site_bytes);
    if (!worst)
        return false;
    struct leak leak = {.noun = "iteration",
                        .otherwise = suspects->failure ? "the job is too large instead" : "this is no leak"};
    ARRAY_EACH (suspects->moment->by_origin, group)
        if (!leak.group && group->site == worst && (leak.kind = kind_of(suspects, group)))
            leak.group = group;
    if (!leak.group)
        return false;
    leak.origin = &process->origins.items[leak.group->origin];
    finding_blame(finding, leak.group);
    leak.named_group = find_named_group(suspects, &leak);
    finding->variable = group_variable(leak.named_group);
    /* With a new label for each block, no one of them is to blame. */
    if (leak.group->named && leak.group->named->is_label && leak.group->bytes < most_bytes / 2)
        finding->variable = NULL;
    ARRAY_EACH (suspects->moment->by_origin, group) {
        bool shares_name = group->named && leak.group->named && group->named->name == leak.group->named->name;
        bool is_alike = (group->site == worst || shares_name) && kind_of(suspects, group) == leak.kind;
        /* The line that fills a variable also makes the current iteration's blocks, which that does not keep. */
        bool is_kept = finding->variable && leak.named_group == leak.group ? shares_name : is_alike;
        leak.bytes += is_kept ? group->bytes : 0;
        leak.rate_bytes += is_alike ? group->series.rate_bytes : 0;
        leak.blocks += is_alike ? group->blocks : 0;
    }
    if (leak.group->series.spans_training && leak.origin->activity == ACTIVITY_FORWARD)
        leak.noun = "step";
    finding->measured = true;
    describe(&leak, finding);
    return true;
}

bool leak_find(const struct moment *moment, struct finding *finding) {
    return find(&(struct suspects){finding->process, moment}, finding);
}

bool rule_leak(const struct shortage *shortage, struct finding *finding) {
    return find(&(struct suspects){shortage->process, shortage->moment, shortage->failure}, finding);
}

bool rule_leaked_contexts(const struct shortage *shortage, struct finding *finding) {
    const struct overhead *overhead = &shortage->moment->overhead;
    if (overhead->contexts < CONTEXTS_LEAST)
        return false;
    const struct origin *origin = &shortage->process->origins.items[overhead->context_origin];
    finding->avoidable_bytes =
        (uint64_t)shortage->ledger->bytes_of[ROW_CONTEXT] / overhead->contexts * (overhead->contexts - 1);
    finding->measured = false;
    finding->stack = origin->stack;
    finding->site = origin_site(shortage->process, origin);
    finding->summary =
        text_format("The process has %u contexts on this GPU, the newest from %s. All but one of them cost %s.",
                    overhead->contexts, finding->site->label, SIZE_TEXT(finding->avoidable_bytes));
    finding_advise(finding, REMEDY_DESTROY_CONTEXTS, finding->site, .saves_bytes = finding->avoidable_bytes);
    return true;
}

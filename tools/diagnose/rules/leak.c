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
    const struct holding *lot;    /* the one that keeps the most */
    const struct holding *keeper; /* the one whose holder is named */
    const struct origin *origin;
    uint64_t bytes, rate_bytes; /* of all the lots that are alike */
    uint64_t blocks;
    const char *noun;
};

static bool is_unwanted_pile(const struct suspects *suspects, const struct holding *lot, const struct origin *origin) {
    const struct series *series = &lot->series;
    /* With no failure to explain, a few iterations are too little to accuse a line. */
    if (!suspects->failure && series->iterations < UNPROVOKED_ITERATIONS_LEAST)
        return false;
    /* A framework keeps nothing from one pass to the next by itself, so these count even once they have stopped. */
    if (origin->activity)
        return series->iterations > 2 && series->shape != SHAPE_SAWTOOTH;
    if (series->shape != SHAPE_GROWING)
        return false;
    /* A network written without modules makes its weights, and saves its layers, in plain loops. */
    bool is_networks = lot->role && lot->role < CUDASPY_TEMPORARY;
    if (is_networks && !series->spans_training &&
        !(lot->role == CUDASPY_SAVED_FOR_BACKWARD && holding_is_collected(lot)))
        return false;
    /* A loop that did little else, and was over before the failure, is a load through a staging buffer. */
    bool has_moved_on = suspects->failure && suspects->failure->iteration.number == 1;
    return series->spans_work || !has_moved_on;
}

static enum leak_kind kind_of(const struct suspects *suspects, const struct holding *lot) {
    const struct origin *origin = &suspects->process->origins.items[lot->origin];
    if (!holding_is_shown(suspects->moment, lot) || lot->site->is_managed)
        return NO_LEAK;
    if (lot->role == CUDASPY_GARBAGE || (lot->named && lot->named->flags & CUDASPY_NAMED_IN_CYCLE))
        return IS_GARBAGE;
    if (lot->named && lot->named->flags & CUDASPY_NAMED_BY_ERROR)
        return KEPT_BY_ERROR;
    if (lot->named && strstr(lot->named->holder, "plan cache"))
        return IN_PLAN_CACHE;
    if (site_purpose_is(lot->site, PURPOSE_HAS_FEW_BUFFERS)) {
        /* One buffer grows by being replaced, or by mapping more handles. */
        bool is_one_buffer = lot->site->uses_handles || lot->series.by_replacing;
        return lot->series.shape == SHAPE_GROWING && !is_one_buffer ? PILES_UP : NO_LEAK;
    }
    if (lot->role == CUDASPY_KV_CACHE && (lot->series.by_replacing || !holding_is_collected(lot)))
        return NO_LEAK;
    if (!lot->series.by_replacing)
        return is_unwanted_pile(suspects, lot, origin) ? PILES_UP : NO_LEAK;
    bool joins = lot->series.appends && !origin->activity && !(origin->traits & TRAIT_GENERATES) && lot->blocks <= 2;
    return origin->memory == TENSOR_MEMORY && (joins || origin->traits & TRAIT_GATHERS_PREDICTIONS) ? IS_JOINED
                                                                                                    : NO_LEAK;
}

static uint64_t kept_bytes(const struct suspects *suspects, const struct holding *lot, enum leak_kind kind) {
    if (kind == PILES_UP)
        return lot->series.kept_bytes + lot->rounding_bytes;
    /* The refused block is the next copy of it. */
    bool is_refused = kind == IS_JOINED && suspects->failure && suspects->failure->origin == lot->origin;
    return lot->bytes + (is_refused ? min_of(suspects->failure->bytes, ABSURD_BYTES) : 0);
}

static bool keeps_graphs(const struct leak *leak) {
    const struct holding *lot = leak->lot;
    return lot->role == CUDASPY_SAVED_FOR_BACKWARD || (lot->named && lot->named->flags & CUDASPY_NAMED_HAS_GRAPH);
}

static void advise_on_arrays(const struct leak *leak, struct finding *finding) {
    const struct site *site = leak->lot->site;
    uint64_t bytes = min_of(finding->avoidable_bytes, leak->bytes);
    if (leak->origin->activity && leak->origin->activity != ACTIVITY_FORWARD && leak->lot->role != CUDASPY_HELD)
        finding_advise(finding, REMEDY_DROP_MODELS, site, .saves_bytes = finding->avoidable_bytes);
    else if (keeps_graphs(leak))
        finding_advise(finding, finding->holder ? REMEDY_DETACH_NAMED : REMEDY_DETACH, site, finding->holder,
                       .saves_bytes = bytes);
    else
        finding_advise(finding, finding->holder ? REMEDY_CLEAR_CONTAINER : REMEDY_DROP_ARRAYS, site, finding->holder,
                       .saves_bytes = bytes);
    if (leak->lot->role == CUDASPY_SAVED_FOR_BACKWARD && !leak->lot->series.spans_training)
        finding_advise(finding, REMEDY_NO_GRAD_IF_INFERENCE, site);
}

static void advise_on_pile(const struct leak *leak, struct finding *finding) {
    const struct site *site = leak->lot->site;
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
        const struct frame *helper = sites_helper(finding->process, site, leak->lot->stack);
        if (helper)
            finding_advise(finding, REMEDY_FREE_IN_HELPER, .name = frame_label(helper));
        if (leak->lot->series.frees_others)
            finding_advise(finding, REMEDY_BOUND_QUEUE, site);
    }
}

static const char *growth_text(const struct leak *leak) {
    return text_format("%s in each of %s", SIZE_TEXT(leak->rate_bytes),
                       text_count(leak->lot->series.iterations, leak->noun));
}

static void describe_pile(const struct leak *leak, struct finding *finding) {
    const struct holding *lot = leak->lot;
    const char *label = lot->site->label;
    if (finding->holder) {
        const char *size = "";
        if (holding_is_collected(leak->keeper))
            size = text_format(" (a %s of %" PRIu64 ")", leak->keeper->named->container, leak->keeper->named->items);
        finding->summary =
            text_format("`%s`%s keeps %s%s, made at %s. It grew %s.", finding->holder, size, SIZE_TEXT(leak->bytes),
                        keeps_graphs(leak) ? " through its tensors' graphs" : "", label, growth_text(leak));
    } else {
        bool is_plain = lot->site->memory != TENSOR_MEMORY && !site_is_unpooled(lot->site);
        const struct frame *caller = sites_telling_caller(finding->process, lot->site, lot->stack);
        finding->summary =
            text_format("%s grew %s, and keeps %s in %s.%s", label, growth_text(leak), SIZE_TEXT(leak->bytes),
                        text_count(leak->blocks, is_plain ? "buffer" : site_noun(lot->site)),
                        caller ? text_format(" Most were for %s.", frame_label(caller)) : "");
    }
    text_add(&finding->evidence, "the stack that makes them %s",
             lot->series.frees_others ? "frees some, but fewer than it makes" : "freed none");
    /* A log cannot show whether a block will be used again, but training is done with a step once it has run. */
    if (!leak->origin->activity || !lot->series.spans_training)
        finding_doubt(finding, "If all of it is still needed, the job is too large instead.");
    advise_on_pile(leak, finding);
}

static void describe_joined(const struct leak *leak, struct finding *finding) {
    const struct site *site = leak->lot->site;
    bool by_trainer = leak->origin->traits & TRAIT_GATHERS_PREDICTIONS;
    finding->summary = text_format("%s at %s, on the GPU. They grew %s, to %s, and each join makes a second copy.",
                                   by_trainer ? "The Trainer gathers every batch's predictions"
                                              : "Each iteration's result is joined to the earlier ones",
                                   site->label, growth_text(leak), SIZE_TEXT(leak->bytes));
    if (!by_trainer)
        finding_doubt(finding, "If all of it is needed there, the job is too large instead.");
    /* What has been gathered, and its copy. The newest piece is on the GPU either way. */
    finding_advise(finding, by_trainer ? REMEDY_EVAL_ACCUMULATION : REMEDY_GATHER_ON_HOST, site,
                   .saves_bytes = min_of(finding->avoidable_bytes, 2 * leak->bytes));
}

static void describe(const struct leak *leak, struct finding *finding) {
    const char *label = leak->lot->site->label, *holder = finding->holder ? finding->holder : "an object";
    uint64_t bytes = min_of(finding->avoidable_bytes, leak->bytes);
    if (leak->kind == PILES_UP) {
        describe_pile(leak, finding);
    } else if (leak->kind == IS_JOINED) {
        describe_joined(leak, finding);
    } else if (leak->kind == IS_GARBAGE) {
        finding->summary =
            text_format("Dead objects in a reference cycle keep %s through `%s`, made at %s. Python frees "
                        "them only when its collector next runs.",
                        SIZE_TEXT(leak->bytes), holder, label);
        finding_advise(finding, REMEDY_BREAK_CYCLE, .name = holder, .saves_bytes = bytes);
    } else if (leak->kind == KEPT_BY_ERROR) {
        finding->summary = text_format("A stored exception keeps the frames of an earlier attempt, and with them %s "
                                       "made at %s: `%s`.",
                                       SIZE_TEXT(leak->bytes), label, holder);
        finding_advise(finding, REMEDY_DROP_EXCEPTION, .name = holder, .saves_bytes = bytes);
    } else {
        finding->summary =
            text_format("CuPy's FFT plan cache keeps a plan for each new shape at %s: %s in %s.",
                        site_place(leak->lot->site), SIZE_TEXT(leak->bytes), text_count(leak->blocks, "block"));
        if (leak->blocks <= 2)
            finding_doubt(finding, "If those plans are all in use, the job is too large instead.");
        finding_advise(finding, REMEDY_LIMIT_PLAN_CACHE, .saves_bytes = bytes);
    }
}

/* An optimizer's state is named after its optimizer, and a container of the program's says more than that. */
static const struct holding *find_keeper(const struct suspects *suspects, const struct leak *leak) {
    if (leak->kind != PILES_UP || leak->lot->role != CUDASPY_OPTIMIZER_STATE)
        return leak->lot;
    ARRAY_EACH (suspects->moment->lots, lot)
        if (lot->role == CUDASPY_WEIGHTS && holding_is_collected(lot) && kind_of(suspects, lot))
            return lot;
    return leak->lot;
}

static bool find(const struct suspects *suspects, struct finding *finding) {
    /* The site and kind that keep the most, and of their lots the largest. */
    const struct process *process = suspects->process;
    uint64_t *site_bytes = memory_new(process->sites.count * sizeof *site_bytes), most_bytes = 0;
    const struct site *worst = NULL;
    ARRAY_EACH (suspects->moment->lots, lot) {
        enum leak_kind kind = kind_of(suspects, lot);
        uint64_t bytes = kind ? kept_bytes(suspects, lot, kind) : 0,
                 *sum = &site_bytes[lot->site - process->sites.items];
        finding->avoidable_bytes += bytes;
        *sum += bytes;
        worst = *sum > most_bytes ? lot->site : worst;
        most_bytes = max_of(most_bytes, *sum);
    }
    memory_free(site_bytes);
    if (!worst)
        return false;
    struct leak leak = {.noun = "iteration"};
    ARRAY_EACH (suspects->moment->lots, lot)
        if (!leak.lot && lot->site == worst && (leak.kind = kind_of(suspects, lot)))
            leak.lot = lot;
    if (!leak.lot)
        return false;
    leak.origin = &process->origins.items[leak.lot->origin];
    finding_blame(finding, leak.lot);
    leak.keeper = find_keeper(suspects, &leak);
    finding->holder = holding_variable(leak.keeper);
    /* With a new label for each block, no one of them is to blame. */
    if (leak.lot->named && leak.lot->named->is_label && leak.lot->bytes < most_bytes / 2)
        finding->holder = NULL;
    ARRAY_EACH (suspects->moment->lots, lot) {
        bool shares_holder = lot->named && leak.lot->named && lot->named->holder == leak.lot->named->holder;
        bool is_alike = (lot->site == worst || shares_holder) && kind_of(suspects, lot) == leak.kind;
        /* The line that fills a variable also makes the current iteration's blocks, which that does not keep. */
        bool is_kept = finding->holder && leak.keeper == leak.lot ? shares_holder : is_alike;
        leak.bytes += is_kept ? lot->bytes : 0;
        leak.rate_bytes += is_alike ? lot->series.rate_bytes : 0;
        leak.blocks += is_alike ? lot->blocks : 0;
    }
    if (leak.lot->series.spans_training && leak.origin->activity == ACTIVITY_FORWARD)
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

#include "diagnose/forecast.h"

#include "model/parts.h"

/* Cross-entropy works in float32. As the backward pass begins it holds the log-probabilities, their gradient and the
 * logits' gradient. */
enum { HEAD_BYTES_A_LOGIT = 12 };

struct job {
    const struct process *process;
    const struct failure *failure;
    const struct moment *moment;
    const struct origin *origin;
    const struct census *census;
    uint64_t request_bytes;
};

static const struct origin *origin_of(const struct job *job, const struct group *group) {
    return &job->process->origins.items[group->origin];
}

static bool leads_with(const struct named *named, uint64_t batch) {
    return named && batch > 1 && strchr(named->shape, 'x') && strtoull(named->shape, NULL, 10) == batch;
}

/* The layers still to come are taken to save as much as the average of those that have finished. That holds only for
 * layers that are alike, as their weights show, and not for the stages of a convolutional network. */
static void add_later_layers(const struct job *job, struct forecast *forecast) {
    const char *container = census_text(job->census, "layers");
    uint64_t finished_bytes = 0, started_bytes = 0, finished = min_of(forecast->layer, forecast->layers);
    uint64_t least_weight_bytes = UINT64_MAX, most_weight_bytes = 0;
    ARRAY_EACH (job->moment->layers, layer) {
        const char *number = layer->name + strlen(container);
        if (!text_starts(layer->name, container) || *number != '.')
            continue;
        if (layer->weight_bytes) {
            least_weight_bytes = min_of(least_weight_bytes, layer->weight_bytes);
            most_weight_bytes = max_of(most_weight_bytes, layer->weight_bytes);
        }
        started_bytes += layer->saved_bytes;
        finished_bytes += strtoull(number + 1, NULL, 10) < finished ? layer->saved_bytes : 0;
    }
    if (!finished_bytes || (finished < forecast->layers && most_weight_bytes / 3 * 2 > least_weight_bytes))
        return;
    forecast->layer_bytes = finished_bytes / finished;
    uint64_t whole_bytes = max_of(forecast->layer_bytes * forecast->layers, started_bytes);
    double growth = (double)whole_bytes / (double)started_bytes;
    forecast->saved_bytes += whole_bytes - started_bytes;
    forecast->attention_bytes = (uint64_t)((double)forecast->attention_bytes * growth);
    forecast->cache_bytes = (uint64_t)((double)forecast->cache_bytes * growth);
}

/* The stages of a convolutional network differ, so there the census says what share of the pass has been saved. The
 * running module's input is about to be. Returns false if it does not say, or too little has run to go by. */
static bool add_later_stages(const struct job *job, struct forecast *forecast) {
    const double share_least = 0.05;
    double share = (double)census_number(job->census, "saved_millionths", 0) / 1e6;
    if (share < share_least || share > 1 || !forecast->saved_bytes || census_number(job->census, "checkpointing", 0))
        return false;
    forecast->saved_bytes = (uint64_t)((double)(forecast->saved_bytes + forecast->working_bytes) / share);
    forecast->working_bytes = 0;
    return true;
}

static void sum_by_role(const struct job *job, struct forecast *forecast) {
    ARRAY_EACH (job->moment->by_origin, group) {
        if (group->site->memory != TENSOR_MEMORY)
            continue;
        bool is_passing = group->role == CUDASPY_SAVED_FOR_BACKWARD || group->role == CUDASPY_TEMPORARY;
        if (group->role == CUDASPY_WEIGHTS)
            forecast->weight_bytes += group->bytes;
        else if (group->role == CUDASPY_GRADIENTS)
            forecast->gradient_bytes += group->bytes;
        else if (group->role == CUDASPY_OPTIMIZER_STATE)
            forecast->state_bytes += group->bytes;
        else if (group->role == CUDASPY_KV_CACHE)
            forecast->cache_bytes += group->bytes;
        else if (is_passing && origin_of(job, group)->activity == ACTIVITY_OPTIMIZER)
            forecast->update_bytes += group->bytes;
        else if (group->topic == topic_loss)
            forecast->head_bytes += group->bytes;
        else if (group->role == CUDASPY_SAVED_FOR_BACKWARD)
            forecast->saved_bytes += group->bytes;
        else if (is_passing || leads_with(group->named, forecast->batch))
            forecast->working_bytes += group->bytes;
        else
            forecast->other_bytes += group->bytes;
        if (group->role == CUDASPY_SAVED_FOR_BACKWARD && origin_of(job, group)->traits & TRAIT_EAGER_ATTENTION)
            forecast->attention_bytes += group->bytes;
    }
}

/* A layer's input is taken to be of the commonest size among the large tensors that the layers save. */
static uint64_t find_hidden_bytes(const struct job *job, uint64_t layer_bytes) {
    enum { GROUPS_COMPARED = 64 };
    const group_list *groups = &job->moment->by_origin;
    const struct group *end = groups->items + min_of(groups->count, GROUPS_COMPARED);
    uint64_t best_bytes = 0, best_blocks = 0;
    for (const struct group *group = groups->items; group < end; group++) {
        uint64_t blocks = 0;
        for (const struct group *other = groups->items; other < end; other++)
            if (other->role == CUDASPY_SAVED_FOR_BACKWARD && other->newest_bytes == group->newest_bytes)
                blocks += other->blocks;
        if (blocks > best_blocks && group->newest_bytes >= layer_bytes / GROUPS_COMPARED) {
            best_blocks = blocks;
            best_bytes = group->newest_bytes;
        }
    }
    return best_bytes;
}

static enum graph_use find_graph_use(const struct job *job, enum activity stage) {
    const struct iteration *iteration = &job->failure->iteration;
    if (stage == ACTIVITY_BACKWARD || stage == ACTIVITY_OPTIMIZER || iteration->ran_backward)
        return GRAPH_TRAINS;
    bool has_optimizer = census_fact(job->census, "optimizer") != NULL;
    /* A compiled pass has no graph until it returns. */
    bool will_save = stage == ACTIVITY_FORWARD && has_optimizer && census_number(job->census, "grad_enabled", 0);
    if (!will_save && !moment_role_bytes(job->moment, CUDASPY_SAVED_FOR_BACKWARD))
        return GRAPH_NONE;
    bool is_evaluating = census_number(job->census, "training", 1) == 0;
    /* A model comes from a hub in evaluation mode, and is often trained that way. */
    if (is_evaluating && (iteration->backward_passes || !has_optimizer))
        return GRAPH_UNUSED;
    if (iteration->ran_forward && iteration->backward_passes)
        return GRAPH_UNUSED;
    return has_optimizer ? GRAPH_TRAINS : GRAPH_MAY_BE_UNUSED;
}

static void add_optimizer(const struct job *job, struct forecast *forecast) {
    const struct fact *optimizer = census_fact(job->census, "optimizer");
    forecast->gradient_bytes = max_of(forecast->gradient_bytes, census_number(job->census, "trainable_bytes", 0));
    bool is_adam = optimizer ? strstr(optimizer->text, "Adam") != NULL : (job->origin->traits & TRAIT_ADAM) != 0;
    if (optimizer || is_adam)
        forecast->state_bytes =
            max_of(forecast->state_bytes, optimizer ? optimizer->number : 2 * forecast->gradient_bytes);
    /* By default Adam takes the root of all its second moments at once. */
    if (is_adam && (!optimizer || strcmp(census_text(job->census, "optimizer_mode"), "foreach") == 0))
        forecast->update_bytes = max_of(forecast->update_bytes, forecast->gradient_bytes);
    if (forecast->stage == ACTIVITY_OPTIMIZER)
        forecast->is_whole = optimizer || is_adam;
    else if (!optimizer && job->failure->iteration.backward_passes <= (forecast->stage == ACTIVITY_BACKWARD))
        forecast->is_whole = false;
}

static uint64_t level_before_backward(const struct job *job) {
    int64_t level_bytes = (int64_t)job->moment->tensor_bytes + job->failure->iteration.before_backward_bytes;
    return level_bytes > 0 ? (uint64_t)level_bytes : 0;
}

/* By now the backward pass has freed some or all of what the forward pass saved. */
static void recall_forward(const struct job *job, struct forecast *forecast) {
    const struct iteration *iteration = &job->failure->iteration;
    uint64_t state_bytes = iteration->backward_passes > 1 ? forecast->state_bytes : 0;
    uint64_t lasting_bytes =
        forecast->weight_bytes + state_bytes + forecast->other_bytes + forecast->head_bytes + forecast->working_bytes;
    forecast->saved_bytes = max_of(forecast->saved_bytes, excess(level_before_backward(job), lasting_bytes));
    if (forecast->stage == ACTIVITY_BACKWARD)
        forecast->working_bytes += job->request_bytes;
    forecast->is_whole = true;
}

static void finish_forward(const struct job *job, struct forecast *forecast) {
    const struct iteration *iteration = &job->failure->iteration;
    bool is_past_layers = forecast->layers && forecast->layer >= forecast->layers;
    if (is_past_layers || job->origin->traits & TRAIT_LOSS)
        forecast->head_bytes += job->request_bytes;
    else
        forecast->working_bytes += job->request_bytes;
    forecast->kept_gradient_bytes = forecast->gradient_bytes;
    /* A pass that saves nothing may not have reached its largest tensor yet. */
    forecast->is_whole =
        forecast->graph != GRAPH_NONE && (is_past_layers || forecast->layer_bytes || forecast->has_stages);
    if (!forecast->is_whole && iteration->size_ratio > 0) {
        *(forecast->graph == GRAPH_NONE ? &forecast->working_bytes : &forecast->saved_bytes) +=
            iteration->to_come_bytes;
        forecast->is_whole = true;
    }
    if (forecast->graph == GRAPH_NONE)
        return;
    uint64_t logits = forecast->batch * max_of(forecast->tokens, 1) * census_number(job->census, "output_width", 0);
    if (forecast->graph == GRAPH_TRAINS && logits < ABSURD_BYTES)
        forecast->head_bytes = max_of(forecast->head_bytes, logits * HEAD_BYTES_A_LOGIT);
}

static bool is_mostly_a_network(const struct moment *moment) {
    uint64_t bytes = 0;
    for (enum cudaspy_role role = CUDASPY_WEIGHTS; role <= CUDASPY_KV_CACHE; role++)
        bytes += moment_role_bytes(moment, role);
    return bytes > moment->tensor_bytes / 2;
}

struct forecast forecast_make(const struct process *process, const struct failure *failure, uint64_t held_bytes) {
    const struct census *census = failure->episode.census;
    const struct job job = {process,          failure,
                            &failure->moment, failure_origin(process, failure),
                            census,           min_of(failure->bytes, ABSURD_BYTES)};
    const struct group *own = moment_origin_group(job.moment, failure->origin);
    bool makes_weights = !job.origin->activity && own && own->role == CUDASPY_WEIGHTS;
    struct forecast forecast = {.stage = makes_weights ? ACTIVITY_LOADING : job.origin->activity};
    forecast.applies = job.moment->tensor_bytes && (forecast.stage || is_mostly_a_network(job.moment));
    if (!forecast.applies)
        return forecast;
    forecast.batch = min_of(census_number(census, "batch", 0), UINT32_MAX);
    forecast.tokens = min_of(census_number(census, "tokens", 0), UINT32_MAX);
    if (census_fact(census, "layer")) {
        forecast.layer = census_number(census, "layer", 0);
        forecast.layers = min_of(census_number(census, "layers", 0), UINT16_MAX);
    }
    forecast.graph = find_graph_use(&job, forecast.stage);
    sum_by_role(&job, &forecast);
    forecast.has_stages = forecast.stage == ACTIVITY_FORWARD && add_later_stages(&job, &forecast);
    if (forecast.stage != ACTIVITY_BACKWARD && !forecast.has_stages)
        add_later_layers(&job, &forecast);
    forecast.hidden_bytes = find_hidden_bytes(&job, forecast.layer_bytes);
    if (forecast.stage == ACTIVITY_LOADING) {
        uint64_t whole_bytes =
            job.origin->traits & TRAIT_READS_CHECKPOINT ? 0 : census_number(census, "parameter_bytes", 0);
        forecast.is_whole = whole_bytes > forecast.weight_bytes + job.request_bytes;
        forecast.weight_bytes = max_of(whole_bytes, forecast.weight_bytes + job.request_bytes);
    } else if (forecast.stage == ACTIVITY_BACKWARD || forecast.stage == ACTIVITY_OPTIMIZER) {
        recall_forward(&job, &forecast);
    } else {
        finish_forward(&job, &forecast);
    }
    if (forecast.graph == GRAPH_TRAINS)
        add_optimizer(&job, &forecast);
    if (census_fact(census, "autocast")) {
        forecast.cast_bytes = min_of(forecast.weight_bytes / 2, forecast.saved_bytes / 2);
        forecast.saved_bytes -= forecast.cast_bytes;
    }
    uint64_t beside_bytes = excess(held_bytes, job.moment->tensor_bytes);
    forecast.other_bytes += beside_bytes;
    if (forecast.graph == GRAPH_UNUSED && failure->iteration.backward_passes)
        forecast.trained_bytes = beside_bytes + level_before_backward(&job);
    return forecast;
}

uint64_t forecast_peak_bytes(const struct forecast *forecast) {
    /* The layers' temporaries are gone by the time of the loss. */
    uint64_t pass_bytes = forecast->kept_gradient_bytes + forecast->cast_bytes + forecast->saved_bytes +
                          max_of(forecast->head_bytes, forecast->working_bytes);
    uint64_t update_bytes = forecast->gradient_bytes + forecast->update_bytes;
    uint64_t lasting_bytes =
        forecast->other_bytes + forecast->weight_bytes + forecast->state_bytes + forecast->cache_bytes;
    return max_of(lasting_bytes + max_of(pass_bytes, update_bytes), forecast->trained_bytes);
}

struct forecast forecast_scaled(struct forecast forecast, double share) {
    uint64_t *scaling[] = {&forecast.saved_bytes,   &forecast.attention_bytes, &forecast.head_bytes,
                           &forecast.working_bytes, &forecast.cache_bytes,     &forecast.layer_bytes,
                           &forecast.hidden_bytes};
    for (size_t index = 0; index < COUNT_OF(scaling); index++)
        *scaling[index] = (uint64_t)((double)*scaling[index] * share);
    return forecast;
}

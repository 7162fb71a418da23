#include "fit/trace.h"

#include <math.h>

#include "common/hash.h"
#include "diagnose/ledger.h"
#include "diagnose/rule.h"
#include "fit/moves.h"

/* After this many steps, a track keeps only the moments at which a source finds the card fuller than it ever has. */
enum { WHOLE_STEPS_MOST = 1 << 18 };

struct numbered_source {
    uint64_t key;
    uint32_t number; /* from 1 */
};

/* One source in one track. */
struct tally {
    uint64_t live_bytes, highest_level_bytes;
    int64_t unwritten_bytes;
    bool is_listed;
};

struct writer {
    struct trace *trace;
    const struct process *process;
    const struct device *device;
    struct track *track;
    uint32_t *numbers; /* by origin and position; from 1 */
    ARRAY(struct tally) tallies;
    ARRAY(uint32_t) unwritten;
    uint64_t level_bytes;
    /* A convolution's latest block, until the next move shows whether it is a workspace. */
    struct move undecided;
};

static const char *label_of(const struct process *process, const struct origin *origin) {
    static const char *const labels[] = {[ACTIVITY_LOADING] = "weights",
                                         [ACTIVITY_FORWARD] = "activations",
                                         [ACTIVITY_BACKWARD] = "gradients",
                                         [ACTIVITY_OPTIMIZER] = "the optimizer's step",
                                         [ACTIVITY_CALLBACK] = NULL};
    if (origin->traits & TRAIT_OPTIMIZER_STATE)
        return "optimizer state";
    if (origin->traits & TRAIT_KV_CACHE)
        return "KV cache";
    const char *label = origin->memory == TENSOR_MEMORY ? labels[origin->activity] : NULL;
    return label ? label : origin_site(process, origin)->label;
}

static uint32_t source_of(struct writer *writer, const struct move *move) {
    struct trace *trace = writer->trace;
    uint32_t *number = &writer->numbers[(size_t)move->origin * POSITIONS + move->position];
    if (!*number) {
        const struct origin *origin = &writer->process->origins.items[move->origin];
        uint64_t key = hash_mix(moves_origin_key(writer->process, origin), move->position) | 1;
        struct numbered_source *known = TABLE_PUT(&trace->numbers, struct numbered_source, key);
        if (!known->number) {
            ARRAY_ADD(trace->sources, (struct source){key, label_of(writer->process, origin), move->bytes,
                                                      .takes_pages = origin->kind == CUDASPY_KIND_LINEAR});
            known->number = (uint32_t)trace->sources.count;
        }
        *number = known->number;
    }
    ARRAY_EXTEND(writer->tallies, *number);
    return *number - 1;
}

/* Frees are written first, so that the steps never show a level that the run did not reach. */
static void write_sums(struct writer *writer) {
    for (int sign = -1; sign <= 1; sign += 2)
        ARRAY_EACH (writer->unwritten, source) {
            struct tally *tally = &writer->tallies.items[*source];
            if (tally->unwritten_bytes * sign > 0)
                ARRAY_ADD(writer->track->steps, (struct trace_step){tally->unwritten_bytes, *source});
        }
    ARRAY_EACH (writer->unwritten, source) {
        writer->tallies.items[*source].unwritten_bytes = 0;
        writer->tallies.items[*source].is_listed = false;
    }
    writer->unwritten.count = 0;
}

static void write_move(struct writer *writer, const struct move *move) {
    uint32_t number = source_of(writer, move);
    struct source *source = &writer->trace->sources.items[number];
    struct tally *tally = &writer->tallies.items[number];
    int64_t bytes = move->kind == MOVE_FREE ? -(int64_t)move->bytes : (int64_t)move->bytes;
    writer->level_bytes += (uint64_t)bytes;
    tally->live_bytes += (uint64_t)bytes;
    source->peak_bytes = max_of(source->peak_bytes, tally->live_bytes);
    bool is_new_high = bytes > 0 && writer->level_bytes > tally->highest_level_bytes;
    if (is_new_high)
        tally->highest_level_bytes = writer->level_bytes;
    if (writer->track->steps.count < WHOLE_STEPS_MOST) {
        ARRAY_ADD(writer->track->steps, (struct trace_step){bytes, number, true});
        return;
    }
    tally->unwritten_bytes += bytes;
    if (!tally->is_listed)
        ARRAY_ADD(writer->unwritten, number);
    tally->is_listed = true;
    if (is_new_high)
        write_sums(writer);
}

/* cuDNN's workspaces are left out: their sizes do not follow the value, and if one is refused it uses a smaller one. */
static void take_move(const struct move *move, void *data) {
    struct writer *writer = data;
    const struct origin *origin = &writer->process->origins.items[move->origin];
    bool is_outside_pool = writer->track->has_fixed_pool && origin->memory != TENSOR_MEMORY;
    if (move->kind == MOVE_LAUNCHES || origin->device != writer->device->number || is_outside_pool)
        return;
    struct move undecided = writer->undecided;
    writer->undecided.origin = 0;
    if (undecided.origin && move->kind == MOVE_FREE && move->block_key == undecided.block_key)
        return;
    if (undecided.origin)
        write_move(writer, &undecided);
    if (move->kind == MOVE_ALLOCATION && origin->traits & TRAIT_CONVOLUTION)
        writer->undecided = *move;
    else
        write_move(writer, move);
    if (move->kind == MOVE_REFUSAL)
        write_move(writer, &(struct move){move->bytes, .origin = move->origin, MOVE_FREE, move->position});
}

static uint64_t overhead_at(const struct moment *moment) {
    if (moment->free_bytes == UNKNOWN_BYTES)
        return 0;
    return excess(moment->total_bytes, moment->free_bytes + footprint_bytes(&moment->footprint));
}

/* The pool that a framework took at its start, if its tensors have to stay inside that; otherwise 0. */
static uint64_t fixed_pool_bytes(const struct process *process, const struct device *device) {
    uint64_t first_block_bytes = 0, first_tensor_bytes = 0;
    ARRAY_EACH (process->origins, origin) {
        if (origin->device != device->number || !origin->site || first_tensor_bytes)
            continue;
        if (origin->memory == TENSOR_MEMORY)
            first_tensor_bytes = origin->first_bytes;
        else if (origin->memory == DEVICE_MEMORY && !origin_is_shown(process, origin))
            first_block_bytes = max_of(first_block_bytes, origin->first_bytes);
    }
    uint64_t pool_bytes = device->sizes.peak_cache_bytes;
    bool came_whole = first_block_bytes >= pool_bytes && pool_bytes > 2 * first_tensor_bytes;
    return came_whole && pool_bytes > device->end.total_bytes / 16 ? pool_bytes : 0;
}

static struct track start_track(const struct process *process, const struct device *device) {
    struct track track = {.card = device->uuid ? device->uuid : "",
                          .start_unix_us = process->start_unix_us,
                          .end_unix_us = process->start_unix_us + process->duration_us,
                          .total_bytes = device->end.total_bytes,
                          .context_bytes = ledger_context_bytes(device)};
    if (process->ended == ENDED_RUNNING)
        track.end_unix_us = UINT64_MAX;
    uint64_t measured_bytes = max_of(overhead_at(&device->peak), overhead_at(&device->end));
    /* The driver never gives out its last page. */
    track.overhead_bytes = (measured_bytes ? measured_bytes : track.context_bytes) + GPU_PAGE_BYTES;
    uint64_t pool_bytes = fixed_pool_bytes(process, device);
    track.has_fixed_pool = pool_bytes > 0;
    if (track.has_fixed_pool)
        track.overhead_bytes = excess(track.total_bytes, pool_bytes);
    return track;
}

struct trace *trace_make(const struct model *model, const struct process *failed, const struct failure *refusal) {
    struct trace *trace = NEW(struct trace);
    ARRAY_EACH (model->processes, process)
        EACH_DEVICE (process, device) {
            if (!device->end.total_bytes)
                continue;
            struct writer writer = {trace, process, device, ARRAY_PUSH(trace->tracks, start_track(process, device)),
                                    memory_new(process->origins.count * POSITIONS * sizeof *writer.numbers)};
            moves_visit(process, process == failed ? refusal : NULL, take_move, &writer);
            if (writer.undecided.origin)
                write_move(&writer, &writer.undecided);
            trace->has_cache |= device->has_tensors;
            trace->has_opaque_pool |= opaque_pool(&device->peak) != NULL;
            memory_free(writer.numbers);
            ARRAY_FREE(writer.tallies);
            ARRAY_FREE(writer.unwritten);
        }
    return trace;
}

const struct source *trace_source(const struct trace *trace, uint64_t key) {
    const struct numbered_source *known = TABLE_FIND(&trace->numbers, struct numbered_source, key);
    return known ? &trace->sources.items[known->number - 1] : NULL;
}

/* Small blocks share a page and never straddle two. Larger ones take whole pages. */
static double paged_bytes(double bytes) {
    if (bytes > (double)MIB)
        return ceil(bytes / (double)GPU_PAGE_BYTES - 1e-9) * (double)GPU_PAGE_BYTES;
    return (double)GPU_PAGE_BYTES / floor((double)GPU_PAGE_BYTES / (ceil(fmax(bytes, 1) / 512 - 1e-9) * 512));
}

static double step_bytes(const struct trace *trace, const struct trace_step *step, const struct scale *scales) {
    struct scale scale = scales ? scales[step->source] : (struct scale){1, 1};
    double bytes = fabs((double)step->bytes) * scale.size;
    if (step->is_one_block && trace->sources.items[step->source].takes_pages)
        bytes = paged_bytes(bytes);
    return copysign(bytes * scale.number, (double)step->bytes);
}

struct track_peak {
    double bytes;
    size_t steps;
};

static struct track_peak play_track(const struct trace *trace, const struct track *track, const struct scale *scales) {
    struct track_peak peak = {0};
    double level_bytes = 0;
    ARRAY_EACH (track->steps, step) {
        level_bytes += step_bytes(trace, step, scales);
        if (level_bytes > peak.bytes)
            peak = (struct track_peak){level_bytes, (size_t)(step - track->steps.items) + 1};
    }
    return peak;
}

/* Whether `other` was on the same card when `track` ended. Their peaks are then taken to coincide. */
static bool is_beside(const struct track *track, const struct track *other) {
    return strcmp(track->card, other->card) == 0 && other->start_unix_us <= track->end_unix_us &&
           other->end_unix_us >= track->end_unix_us;
}

static struct demand demand_beside(const struct trace *trace, const struct track *track,
                                   const struct track_peak *peaks) {
    double bytes = 0;
    uint64_t context_bytes = 0;
    bool is_alone = true;
    ARRAY_EACH (trace->tracks, other) {
        is_alone &= other == track || (!is_beside(track, other) && !is_beside(other, track));
        if (other != track && (track->has_fixed_pool || !is_beside(track, other)))
            continue;
        bytes += peaks[other - trace->tracks.items].bytes;
        context_bytes += other->context_bytes;
    }
    /* What one of several processes measured has the others' blocks in it. */
    uint64_t overhead_bytes = is_alone || track->has_fixed_pool ? track->overhead_bytes : context_bytes;
    uint64_t block_bytes = (uint64_t)fmin(round(bytes), (double)ABSURD_BYTES);
    return (struct demand){block_bytes + overhead_bytes, track->total_bytes, overhead_bytes, track->has_fixed_pool};
}

static double fullness(struct demand demand) {
    return (double)(demand.need_bytes - demand.overhead_bytes) /
           (double)max_of(excess(demand.total_bytes, demand.overhead_bytes), 1);
}

struct demand trace_play(const struct trace *trace, const struct scale *scales, double *live_bytes) {
    struct track_peak *peaks = memory_new(trace->tracks.count * sizeof *peaks);
    ARRAY_EACH (trace->tracks, track)
        peaks[track - trace->tracks.items] = play_track(trace, track, scales);
    struct demand most = {0};
    const struct track *fullest = NULL;
    ARRAY_EACH (trace->tracks, track) {
        struct demand demand = demand_beside(trace, track, peaks);
        if (!fullest || fullness(demand) > fullness(most)) {
            most = demand;
            fullest = track;
        }
    }
    ARRAY_EACH (trace->tracks, track) {
        if (!live_bytes || !fullest || (track != fullest && (most.has_fixed_pool || !is_beside(fullest, track))))
            continue;
        for (size_t index = 0; index < peaks[track - trace->tracks.items].steps; index++)
            live_bytes[track->steps.items[index].source] += step_bytes(trace, &track->steps.items[index], scales);
    }
    memory_free(peaks);
    return most;
}

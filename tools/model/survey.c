#include "model/survey.h"

#include "base/progress.h"
#include "common/hash.h"
#include "common/options.h"
#include "log/privacy.h"
#include "log/quick.h"
#include "model/cells.h"

enum { NODES_MOST = 1 << 26, TENANTS_MOST = 1024, FACTS_MOST = 256, SETTINGS_MOST = 256 };

struct survey {
    struct process *process;
    struct symbols *symbols;
    struct episodes *episodes;
    ARRAY(struct module *) modules;
    uint32_t path[CUDASPY_STACK_MAX + 1]; /* the nodes of the previous stack, by depth */
    size_t depth;
    struct table snapshots; /* each thread's latest */
    struct census *census;  /* the latest */
    struct cells cells;
    struct table names; /* so that a call's name is kept once */
};

struct name {
    uint64_t key;
    const char *text;
};

struct thread_snapshot {
    uint64_t key;
    struct snapshot *snapshot;
};

static const char *shared_name(struct survey *survey, struct cudaspy_text text) {
    struct name *name = TABLE_PUT(&survey->names, struct name, hash_bytes(0, text.data, text.length) | 1);
    return name->text = name->text ? name->text : text_clean(text);
}

/* Containers within containers, such as a tree of JAX's, read as one: "moments[][][]" becomes "moments[]". */
static const char *shared_path(struct survey *survey, struct cudaspy_text path) {
    char plain[CUDASPY_NAME_MAX];
    size_t length = 0;
    for (size_t index = 0; index < min_of(path.length, sizeof plain); index++) {
        plain[length++] = path.data[index];
        if (length >= 4 && memcmp(plain + length - 4, "[][]", 4) == 0)
            length -= 2;
    }
    return shared_name(survey, (struct cudaspy_text){plain, length});
}

static bool add_stack(struct survey *survey, const struct cudaspy_stack *stack) {
    struct process *process = survey->process;
    if (stack->shared > survey->depth)
        return false;
    survey->depth = stack->shared;
    const uint8_t *at = (const uint8_t *)stack->frames.data, *end = at + stack->frames.length;
    while (at < end) {
        uint64_t frame = codec_get_number(&at);
        if (frame == 0 || frame >= process->frames.count || survey->depth == CUDASPY_STACK_MAX ||
            process->nodes.count == NODES_MOST)
            return false;
        ARRAY_ADD(process->nodes, (struct node){(uint32_t)frame, survey->path[survey->depth]});
        survey->path[++survey->depth] = (uint32_t)process->nodes.count - 1;
    }
    ARRAY_ADD(process->stacks, survey->path[survey->depth]);
    return true;
}

static enum memory_class memory_of(uint64_t kind) {
    if (kind == CUDASPY_KIND_TENSOR)
        return TENSOR_MEMORY;
    if (kind == CUDASPY_KIND_IMPORTED)
        return IMPORTED_MEMORY;
    return kind > CUDASPY_KIND_LAST_DEVICE ? HOST_MEMORY : DEVICE_MEMORY;
}

/* One that only a later release knows counts as none. */
static enum cudaspy_allocator_id allocator_of(const struct cudaspy_origin *origin) {
    if (origin->kind == CUDASPY_KIND_TENSOR && origin->allocator == CUDASPY_NO_ALLOCATOR)
        return CUDASPY_PYTORCH;
    return origin->allocator < CUDASPY_ALLOCATOR_COUNT ? (enum cudaspy_allocator_id)origin->allocator
                                                       : CUDASPY_NO_ALLOCATOR;
}

static bool add_origin(struct survey *survey, const struct cudaspy_origin *origin) {
    if (origin->stack >= survey->process->stacks.count || origin->kind >= CUDASPY_KIND_COUNT ||
        origin->device >= DEVICES_MAX)
        return false;
    const char *call = shared_name(survey, origin->call);
    bool is_driver_call = text_starts(call, "cu") && !text_starts(call, "cuda");
    process_device(survey->process, origin->device)->used = true;
    ARRAY_ADD(survey->process->origins,
              (struct origin){(unsigned)origin->stack, 0, (uint8_t)origin->kind, (uint8_t)origin->device,
                              (uint8_t)origin->flags, (uint8_t)memory_of(origin->kind),
                              origin->via.length ? shared_name(survey, origin->via) : call,
                              is_driver_call ? call : NULL, .allocator = (uint8_t)allocator_of(origin),
                              .context = origin->context});
    return true;
}

static void add_setting(struct process *process, const struct cudaspy_setting *record) {
    struct setting setting = {text_clean(record->name), text_clean(record->value)};
    ARRAY_EACH (process->settings, known)
        if (strcmp(known->name, setting.name) == 0) {
            *known = setting;
            return;
        }
    if (process->settings.count < SETTINGS_MOST)
        ARRAY_ADD(process->settings, setting);
}

static void describe_device(struct device *device, const struct cudaspy_device *record) {
    device->name = text_clean(record->name);
    device->uuid = text_clean(record->uuid);
    device->bus_id = text_clean(record->bus_id);
    device->total_bytes = min_of(record->total_bytes, ABSURD_BYTES);
    device->resident_threads = min_of(record->resident_threads, UINT32_MAX);
    device->integrated = record->integrated;
}

static bool define(struct survey *survey, const struct cudaspy_record *record) {
    struct process *process = survey->process;
    switch (record->type) {
    case CUDASPY_MODULE:
        ARRAY_ADD(survey->modules, symbols_module(survey->symbols, &record->module));
        return true;
    case CUDASPY_FRAME:
        if (record->frame.module >= survey->modules.count)
            return false;
        ARRAY_ADD(process->frames, symbols_location(survey->modules.items[record->frame.module], record->frame.offset));
        return true;
    case CUDASPY_SOURCE_FRAME:
        ARRAY_ADD(process->frames, symbols_source_location(&record->source_frame));
        process->has_python = true;
        return true;
    case CUDASPY_STACK:
        return add_stack(survey, &record->stack);
    case CUDASPY_ORIGIN:
        return add_origin(survey, &record->origin);
    case CUDASPY_SETTING:
        add_setting(process, &record->setting);
        return true;
    case CUDASPY_GAP:
        text_add(&process->notes, "incomplete: %s", text_clean(record->gap.reason));
        return true;
    case CUDASPY_CELL:
        cells_add(&survey->cells, &record->cell);
        return true;
    case CUDASPY_FOLD:
        process->folded_until_us = record->time_us;
        return true;
    default:
        return record->type != 0;
    }
}

static void survey_snapshot(struct survey *survey, const struct cudaspy_record *record) {
    struct thread_snapshot *latest =
        TABLE_PUT(&survey->snapshots, struct thread_snapshot, record->thread + UINT64_C(1));
    struct snapshot *snapshot = latest->snapshot;
    if (record->type == CUDASPY_SNAPSHOT) {
        latest->snapshot = NEW(struct snapshot);
        latest->snapshot->limits = record->snapshot;
        episodes_add_snapshot(survey->episodes, record->thread, latest->snapshot);
    } else if (snapshot && record->type == CUDASPY_HOLDER && snapshot->tenants.count < TENANTS_MOST) {
        struct cudaspy_holder shown = privacy_holder(record->holder), *holder = &shown;
        ARRAY_ADD(snapshot->tenants,
                  (struct tenant){holder->pid, min_of(holder->bytes, ABSURD_BYTES), holder->flags,
                                  min_of(holder->age_s, UINT32_MAX), holder->other_cards,
                                  shared_name(survey, holder->user), shared_name(survey, holder->name)});
    } else if (snapshot && record->type == CUDASPY_CARD && snapshot->cards.count < DEVICES_MAX) {
        ARRAY_ADD(snapshot->cards, record->card);
    }
}

static void end_census(const struct survey *survey) {
    if (survey->census)
        census_sort(survey->census);
}

static void survey_census(struct survey *survey, const struct cudaspy_record *record) {
    const struct cudaspy_named *named = &record->named;
    struct census *census = survey->census;
    if (record->type == CUDASPY_CENSUS) {
        end_census(survey);
        survey->census = NEW(struct census);
        survey->census->problem = text_clean(record->census.problem);
        episodes_add_census(survey->episodes, survey->census);
    } else if (census && record->type == CUDASPY_NAMED && named->role < CUDASPY_ROLE_COUNT) {
        ARRAY_ADD(census->blocks,
                  (struct named){named->address, named->bytes, named->items, (enum cudaspy_role)named->role,
                                 (unsigned)named->flags, shared_path(survey, named->holder),
                                 shared_name(survey, named->container), shared_name(survey, named->layer),
                                 shared_name(survey, named->element), shared_name(survey, named->shape)});
    } else if (census && record->type == CUDASPY_FACT && census->facts.count < FACTS_MOST) {
        ARRAY_ADD(census->facts, (struct fact){text_clean(record->fact.name), text_clean(record->fact.text),
                                               min_of(record->fact.number, ABSURD_BYTES)});
    }
}

static void survey_call(struct survey *survey, const struct cudaspy_record *record) {
    struct process *process = survey->process;
    const struct cudaspy_call *call = &record->call;
    if (!process->crash_result && cudaspy_is_kernel_crash(call->result)) {
        process->crash_result = (unsigned)call->result;
        process->crash_ordinal = process->record_count;
    }
    process->driver_started |= call->effect == CUDASPY_DRIVER_STARTED || call->effect == CUDASPY_CONTEXT_OPENED;
}

static void add_allocator(struct process *process, struct device *device, const struct cudaspy_allocator *record) {
    if (record->id == CUDASPY_NO_ALLOCATOR || record->id >= CUDASPY_ALLOCATOR_COUNT)
        return;
    if (record->problem.length)
        process->unseen_because[record->id] = text_clean(record->problem);
    else
        device->has_tensors = device->sees[record->id] = true;
}

/* Records that name a device first. */
static bool survey_device(struct survey *survey, const struct cudaspy_record *record) {
    if (record->device.device >= DEVICES_MAX)
        return false;
    struct device *device = process_device(survey->process, record->device.device);
    if (record->type == CUDASPY_DEVICE)
        describe_device(device, &record->device);
    if (record->type == CUDASPY_ALLOCATOR)
        add_allocator(survey->process, device, &record->allocator);
    /* Release 0.2.0 wrote no ALLOCATOR records. */
    if (record->type == CUDASPY_CACHE)
        add_allocator(survey->process, device, &(struct cudaspy_allocator){.id = CUDASPY_PYTORCH});
    if (record->type == CUDASPY_PEAK && (record->peak.of_tensors || !device->has_tensors))
        device->peak_ordinal = survey->process->record_count;
    if (record->type == CUDASPY_CARD)
        survey_snapshot(survey, record);
    return true;
}

static void note_size(struct origin *origin, uint64_t bytes) {
    origin->first_bytes = origin->has_size ? origin->first_bytes : bytes;
    origin->has_size = true;
}

/* Records that name an origin first. */
static inline bool survey_event(struct survey *survey, const struct cudaspy_record *record) {
    if (!origin_exists(record->alloc.origin, survey->process->origins.count))
        return false;
    struct origin *origin = &survey->process->origins.items[record->alloc.origin];
    switch (record->type) {
    case CUDASPY_ALLOC:
    case CUDASPY_UNFREE:
        note_size(origin, record->alloc.bytes);
        return true;
    case CUDASPY_FAILURE:
        note_size(origin, record->failure.bytes);
        return true;
    case CUDASPY_CALL:
        survey_call(survey, record);
        return true;
    case CUDASPY_RELEASED:
        return record->released.context != 0;
    default:
        return record->type != CUDASPY_FOLDED || record->folded.size_class < SIZE_CLASSES;
    }
}

static inline bool survey_record(struct survey *survey, const struct cudaspy_record *record) {
    switch (record->type) {
    case CUDASPY_ALLOC:
    case CUDASPY_FREE:
    case CUDASPY_RELEASED:
    case CUDASPY_UNFREE:
    case CUDASPY_CALL:
    case CUDASPY_FAILURE:
    case CUDASPY_READING:
    case CUDASPY_CODE:
    case CUDASPY_FOLDED:
        return survey_event(survey, record);
    case CUDASPY_DEVICE:
    case CUDASPY_SAMPLE:
    case CUDASPY_POOL:
    case CUDASPY_PEAK:
    case CUDASPY_CARD:
    case CUDASPY_CACHE:
    case CUDASPY_ALLOCATOR:
        return survey_device(survey, record);
    case CUDASPY_SNAPSHOT:
    case CUDASPY_HOLDER:
        survey_snapshot(survey, record);
        return true;
    case CUDASPY_CENSUS:
    case CUDASPY_NAMED:
    case CUDASPY_FACT:
        survey_census(survey, record);
        return true;
    case CUDASPY_SWAP_TOTALS:
        swapping_add(&survey->process->swapping, &record->swap);
        return true;
    case CUDASPY_RESCUE:
        return record->rescue.mode < COUNT_OF(fallback_names) - 1;
    default:
        return define(survey, record);
    }
}

/* Most records are blocks from origins whose size is known already, and there is nothing to learn from them. After a
 * failure each allocation matters, and only frees can be passed over. */
static void skim_blocks(struct process *process, struct stream *stream, bool skips_allocations) {
    const struct origin *origins = process->origins.items;
    const uint8_t *cursor = stream->cursor;
    struct codec codec = stream->codec;
    uint64_t count = 0, origin_count = process->origins.count;
    for (struct quick_block block; quick_peek(cursor, stream->limit, &block); count++) {
        if (!origin_exists(block.origin, origin_count))
            break;
        /* One comparison, because a branch on the type alone would often be mispredicted. */
        bool can_skip_allocation = skips_allocations & origins[block.origin].has_size;
        if ((block.type == CUDASPY_ALLOC) > can_skip_allocation)
            break;
        cursor = quick_pass(&codec, cursor, &block);
    }
    stream->cursor = cursor;
    stream->codec = codec;
    process->record_count += count;
}

static void note_losses(struct process *process, const struct stream *stream, uint64_t good_offset, bool invalid) {
    const struct log *log = process->log;
    process->damaged = invalid || stream->stopped_by == CODEC_DAMAGED;
    bool cut = log->cut || (good_offset < log->end_offset && !log->running);
    if (process->damaged || cut)
        text_add(&process->notes, "the log is %s at byte %" PRIu64 " and was read up to there",
                 process->damaged ? "damaged" : "cut off", good_offset - log->base_offset);
    process->damaged |= cut;
    if (log->header.lost_records) {
        text_add(&process->notes, "incomplete: at least %s could not be written to the log",
                 text_count(log->header.lost_records, "record"));
        process->damaged = true;
    }
}

void survey_process(struct process *process, struct symbols *symbols, struct episodes *episodes) {
    static struct stream stream;
    struct survey survey = {process, symbols, episodes};
    ARRAY_ADD(survey.modules, NULL);
    ARRAY_ADD(process->frames, NULL);
    ARRAY_ADD(process->nodes, (struct node){0});
    ARRAY_ADD(process->stacks, 0);
    ARRAY_ADD(process->origins, (struct origin){.call = ""});

    log_rewind(process->log, &stream);
    uint64_t good_offset = stream_offset(&stream), reported_offset = good_offset;
    bool valid = true;
    for (struct cudaspy_record record;; process->record_count++) {
        skim_blocks(process, &stream, !episodes_want_allocations(episodes));
        good_offset = stream_offset(&stream);
        process->duration_us = stream.codec.time_us;
        if (!stream_next(&stream, &record) || !(valid = survey_record(&survey, &record)))
            break;
        episodes_record(episodes, &record);
        if (good_offset - reported_offset > PROGRESS_STEP_BYTES) {
            progress_advance(good_offset - reported_offset);
            reported_offset = good_offset;
        }
    }
    progress_advance(good_offset - reported_offset);
    note_losses(process, &stream, good_offset, !valid);
    process->duration_us = max_of(process->duration_us, process->damaged ? 0 : process->log->header.exit_us);
    end_census(&survey);
    cells_name_frames(&survey.cells, process);
    TABLE_CLEAR(&survey.snapshots, struct thread_snapshot);
    TABLE_CLEAR(&survey.names, struct name);
    ARRAY_FREE(survey.modules);
}

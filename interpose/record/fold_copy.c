#include "record/fold_copy.h"

#include "common/units.h"

void fold_copy_start(struct fold_copy *copy, const struct fold_plan *plan, struct successor *output) {
    copy->plan = plan;
    copy->output = output;
}

static void emit(struct fold_copy *copy, const struct cudaspy_record *record) {
    struct cudaspy_text bytes = codec_encode(&copy->codec, record, copy->encoded);
    successor_append(copy->output, bytes.data, bytes.length);
}

static void emit_totals(struct fold_copy *copy, uint64_t number) {
    const struct fold_origin *origin = TABLE_FIND(&copy->plan->origins, struct fold_origin, number);
    for (uint64_t classes = origin ? origin->size_classes : 0; classes; classes &= classes - 1) {
        unsigned size_class = (unsigned)__builtin_ctzll(classes);
        const struct fold_total *total =
            TABLE_FIND(&copy->plan->totals, struct fold_total, fold_total_key(number, size_class));
        struct cudaspy_folded folded = {number, size_class, total->blocks, total->implied_frees, total->bytes};
        emit(copy, &(struct cudaspy_record){CUDASPY_FOLDED, copy->codec.thread, .folded = folded});
    }
}

static inline void count_dropped(struct fold_copy *copy, const struct cudaspy_record *record) {
    struct cudaspy_work *work = &copy->dropped_work;
    work->flags |= record->type == CUDASPY_FREE || record->type == CUDASPY_RELEASED ? CUDASPY_WORK_FREED : 0;
    work->dropped_allocations += record->type == CUDASPY_ALLOC;
    if (record->type == CUDASPY_WORK) {
        work->flags |= record->work.flags;
        work->launch_batches += record->work.launch_batches;
        work->dropped_allocations += record->work.dropped_allocations;
    }
    copy->last_dropped.thread = record->thread;
    copy->last_dropped.time_us = record->time_us;
}

static void emit_dropped_work(struct fold_copy *copy) {
    struct cudaspy_work work = copy->dropped_work;
    if (work.flags || work.launch_batches || work.dropped_allocations)
        emit(copy, &(struct cudaspy_record){CUDASPY_WORK, copy->last_dropped.thread, copy->last_dropped.time_us,
                                            .work = work});
    copy->dropped_work = (struct cudaspy_work){0};
}

static void keep(struct fold_copy *copy, struct cudaspy_record *record) {
    if (record->type == CUDASPY_ALLOC || record->type == CUDASPY_FAILURE)
        emit_dropped_work(copy);
    if (record->type == CUDASPY_FAILURE)
        record->failure.folded = fold_plan_sum(copy->plan, copy->ordinal);
    if (record->type == CUDASPY_CODE)
        record->code.bytes = fold_plan_sum(copy->plan, copy->ordinal);
    emit(copy, record);
    if (record->type == CUDASPY_ORIGIN)
        emit_totals(copy, ++copy->origins);
}

void fold_copy_kept(struct fold_copy *copy, struct stream *input, uint64_t until_offset) {
    struct cudaspy_record record = {0};
    for (; stream_offset(input) < until_offset && stream_next(input, &record); copy->ordinal++) {
        if (fold_plan_drops(copy->plan, copy->ordinal))
            count_dropped(copy, &record);
        else
            keep(copy, &record);
    }
}

void fold_copy_summary(struct fold_copy *copy, const struct codec *cut) {
    emit_dropped_work(copy);
    TABLE_EACH (&copy->plan->phases.by_name, struct fold_phase, phase) {
        struct cudaspy_phase fields = {phase->visits, phase->peak_bytes, phase->peak_tensor_bytes,
                                       text_of(phase->name)};
        emit(copy, &(struct cudaspy_record){CUDASPY_PHASE, copy->codec.thread, .phase = fields});
    }
    emit(copy, &(struct cudaspy_record){CUDASPY_FOLD, cut->thread, cut->time_us, .fold = {copy->plan->step_us}});
    copy->folded_bytes = successor_bytes(copy->output);
}

bool fold_copy_tail(struct fold_copy *copy, struct stream *input, uint64_t until_offset) {
    /* The FOLD record has brought the time and the thread into step; the first address does the rest. */
    struct cudaspy_record record = {0};
    while (!copy->is_verbatim && stream_offset(input) < until_offset && stream_next(input, &record)) {
        emit(copy, &record);
        copy->is_verbatim = copy->codec.address == input->codec.address;
    }
    while (copy->is_verbatim && stream_offset(input) < until_offset) {
        if (input->cursor == input->limit && !stream_refill(input)) {
            input->stopped_by = CODEC_INCOMPLETE;
            break;
        }
        successor_append(copy->output, input->cursor, (size_t)(input->limit - input->cursor));
        input->cursor = input->limit;
    }
    return copy->is_verbatim;
}

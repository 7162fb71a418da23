#include "model/phases.h"

#include "common/hash.h"

enum { MARKS_MOST = 2000, PHASES_MOST = 4096 };

struct phase_number {
    uint64_t key;
    size_t index;
};

void phases_raise(struct phases *phases) {
    const struct usage *usage = phases->process->usage;
    phases->current->peak_bytes = max_of(phases->current->peak_bytes, usage[DEVICE_MEMORY].live_bytes);
    phases->current->peak_tensor_bytes = max_of(phases->current->peak_tensor_bytes, usage[TENSOR_MEMORY].live_bytes);
}

static struct phase *phase_named(struct phases *phases, struct cudaspy_text name) {
    struct process *process = phases->process;
    uint64_t key = hash_bytes(0, name.data, name.length) | 1;
    struct phase_number *known = TABLE_FIND(&phases->numbers, struct phase_number, key);
    if (!known && process->phases.count < PHASES_MOST) {
        known = TABLE_PUT(&phases->numbers, struct phase_number, key);
        known->index = process->phases.count;
        ARRAY_ADD(process->phases, (struct phase){text_clean(name)});
    }
    return known ? &process->phases.items[known->index] : NULL;
}

void phases_record(struct phases *phases, const struct cudaspy_record *record) {
    struct process *process = phases->process;
    bool is_mark = record->type == CUDASPY_MARK;
    size_t current = phases->current ? (size_t)(phases->current - process->phases.items) : SIZE_MAX;
    struct phase *phase = phase_named(phases, is_mark ? record->mark.name : record->phase.name);
    phases->current = is_mark ? phase : current == SIZE_MAX ? NULL : &process->phases.items[current];
    if (phase && is_mark) {
        phase->visits++;
        phases_raise(phases);
        if (process->marks.count < MARKS_MOST)
            ARRAY_ADD(process->marks, (struct mark){record->time_us, phase->name});
    } else if (phase) {
        phase->visits += record->phase.visits;
        phase->peak_bytes = max_of(phase->peak_bytes, record->phase.peak_bytes);
        phase->peak_tensor_bytes = max_of(phase->peak_tensor_bytes, record->phase.peak_tensor_bytes);
    }
}

void phases_release(struct phases *phases) {
    TABLE_CLEAR(&phases->numbers, struct phase_number);
}

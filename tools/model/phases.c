#include "model/phases.h"

#include "common/hash.h"

enum { MARKS_MOST = 2000 };

static const char no_phase[] = "(no phase)";

/* Phases are numbered from 1. */
struct numbered_phase {
    uint64_t key;
    size_t number;
};

struct phases {
    const struct usage *usage;
    phase_list found;
    mark_list marks;
    struct table numbers;
    size_t current;
};

struct phases *phases_start(const struct totals *totals) {
    struct phases *phases = NEW(struct phases);
    phases->usage = totals_of_process(totals);
    return phases;
}

static void raise_peaks(struct phase *phase, uint64_t bytes, uint64_t tensor_bytes) {
    phase->peak_bytes = max_of(phase->peak_bytes, bytes);
    phase->peak_tensor_bytes = max_of(phase->peak_tensor_bytes, tensor_bytes);
}

void phases_allocated(struct phases *phases) {
    if (phases->current)
        raise_peaks(&phases->found.items[phases->current - 1], phases->usage[DEVICE_MEMORY].live_bytes,
                    phases->usage[TENSOR_MEMORY].live_bytes);
}

static size_t number_of(struct phases *phases, struct cudaspy_text name) {
    uint64_t key = hash_bytes(0, name.data, name.length) | 1;
    struct numbered_phase *known = TABLE_PUT(&phases->numbers, struct numbered_phase, key);
    if (!known->number) {
        ARRAY_ADD(phases->found, (struct phase){name.length ? text_clean(name) : no_phase});
        known->number = phases->found.count;
    }
    return known->number;
}

void phases_record(struct phases *phases, const struct cudaspy_record *record) {
    if (record->type == CUDASPY_MARK) {
        phases->current = number_of(phases, record->mark.name);
        struct phase *phase = &phases->found.items[phases->current - 1];
        phase->visits++;
        phases_allocated(phases);
        if (phases->marks.count < MARKS_MOST)
            ARRAY_ADD(phases->marks, (struct mark){record->time_us, phase->name});
    } else if (record->type == CUDASPY_PHASE) {
        size_t number = number_of(phases, record->phase.name);
        struct phase *phase = &phases->found.items[number - 1];
        phase->visits += record->phase.visits;
        raise_peaks(phase, record->phase.peak_bytes, record->phase.peak_tensor_bytes);
    }
}

const char *phases_current(const struct phases *phases) {
    const char *name = phases->current ? phases->found.items[phases->current - 1].name : no_phase;
    return name == no_phase ? NULL : name;
}

void phases_finish(struct phases *phases, phase_list *found, mark_list *marks) {
    *found = phases->found;
    *marks = phases->marks;
    TABLE_CLEAR(&phases->numbers, struct numbered_phase);
    memory_free(phases);
}

#include "model/cells.h"

#include "common/hash.h"

struct cell {
    uint64_t key, number;
};

void cells_add(struct cells *cells, const struct cudaspy_cell *record) {
    if (record->event == CUDASPY_CELL_COMPILED && record->file_hash)
        TABLE_PUT(&cells->by_file, struct cell, record->file_hash)->number = record->number;
}

void cells_name_frames(struct cells *cells, struct process *process) {
    if (cells->by_file.count == 0)
        return;
    for (size_t index = 1; index < process->frames.count; index++) {
        ARRAY_EACH (process->frames.items[index]->frames, frame) {
            const struct cell *cell =
                frame->is_python ? TABLE_FIND(&cells->by_file, struct cell, hash_file_name(frame->file)) : NULL;
            if (cell)
                frame->file = text_format("In [%" PRIu64 "]", cell->number);
        }
    }
    TABLE_CLEAR(&cells->by_file, struct cell);
}

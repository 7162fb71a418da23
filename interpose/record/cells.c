#include "record/cells.h"

#include "common/units.h"
#include "record/log.h"
#include "record/record.h"

enum { KEPT_MOST = 4096 };

static struct cudaspy_cell compiled[KEPT_MOST];
static _Atomic uint64_t compiled_count;

static void write_cell(struct cudaspy_cell cell) {
    log_write(&(struct cudaspy_record){CUDASPY_CELL, .cell = cell});
}

void cells_record(struct cudaspy_cell cell) {
    if (record_is_interrupted())
        return;
    record_lock();
    if (cell.event == CUDASPY_CELL_COMPILED)
        compiled[compiled_count++ % KEPT_MOST] = cell;
    if (record_started())
        write_cell(cell);
    record_unlock();
}

bool cells_were_seen(void) {
    return compiled_count > 0;
}

void cells_write_earlier(void) {
    for (uint64_t index = excess(compiled_count, KEPT_MOST); index < compiled_count; index++)
        write_cell(compiled[index % KEPT_MOST]);
}

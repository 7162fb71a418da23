#include "swap/objects.h"

#include "record/record.h"

UNDER_LOCK object_list objects;

static UNDER_LOCK struct { uint64_t live_bytes, peak_bytes; } usage[CUDASPY_NO_DEVICE];

void objects_add(uint64_t address, uint64_t bytes, unsigned device, bool is_tensor) {
    struct object object = {address, bytes, {forecast_now()}, device, is_tensor};
    objects_clear(address, bytes);
    if (!EXTENT_ADD(objects, &object))
        return;
    usage[device].live_bytes += bytes;
    usage[device].peak_bytes = max_of(usage[device].peak_bytes, usage[device].live_bytes);
    if (stock_is_short())
        forecast_birth(address, bytes);
}

void objects_clear(uint64_t address, uint64_t bytes) {
    for (struct object *object; (object = EXTENT_FIRST(objects, address, address + bytes)) != NULL;) {
        EXTENT_EACH (chunks, chunk, object->address, object->address + object->bytes)
            chunk->notes.last_use = forecast_now();
        usage[object->device].live_bytes -= object->bytes;
        forecast_end(&object->history);
        VECTOR_REMOVE(objects, object);
    }
}

uint64_t objects_peak_bytes(unsigned device) {
    return usage[device].peak_bytes;
}

size_t objects_absent_chunks(struct object *object) {
    if (object->counted_at != chunk_totals.changes + 1) {
        object->counted_at = chunk_totals.changes + 1;
        object->absent_chunks = 0;
        EXTENT_EACH (chunks, chunk, object->address, object->address + object->bytes)
            object->absent_chunks += chunk->frame.place != ON_DEVICE && !chunk->frame.is_dedicated;
    }
    return object->absent_chunks;
}

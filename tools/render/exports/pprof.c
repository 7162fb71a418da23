/* pprof's profile.proto, gzipped. The few messages are written directly; the numbers are the fields' in that file. */
#include <zlib.h>

#include "common/hash.h"
#include "model/stack.h"
#include "model/stack_totals.h"
#include "render/exports/export.h"

enum { PROFILE_SAMPLE_TYPE = 1, PROFILE_SAMPLE, PROFILE_LOCATION = 4, PROFILE_FUNCTION, PROFILE_STRING };
enum { SAMPLE_LOCATION = 1, SAMPLE_VALUE, SAMPLE_LABEL };
enum { LOCATION_ID = 1, LOCATION_LINE = 4 };
enum { FUNCTION_ID = 1, FUNCTION_NAME, FUNCTION_FILE = 4 };
enum { WIRE_NUMBER = 0, WIRE_BYTES = 2, NUMBER_MOST_BYTES = 10 };

typedef ARRAY(uint8_t) message;

struct numbered {
    uint64_t key, number;
};

struct profile {
    message bytes;
    struct table strings, locations;
};

static void put_raw_number(message *out, uint64_t value) {
    array_reserve(&out->items, &out->capacity, out->count + NUMBER_MOST_BYTES, 1);
    out->count = (size_t)(codec_put_number(out->items + out->count, value) - out->items);
}

static void put_number(message *out, unsigned field, uint64_t value) {
    put_raw_number(out, field << 3 | WIRE_NUMBER);
    put_raw_number(out, value);
}

static void put_bytes(message *out, unsigned field, const void *data, size_t length) {
    put_raw_number(out, field << 3 | WIRE_BYTES);
    put_raw_number(out, length);
    array_reserve(&out->items, &out->capacity, out->count + length, 1);
    out->count = (size_t)((uint8_t *)mempcpy(out->items + out->count, data, length) - out->items);
}

static void put_message(message *out, unsigned field, message *inner) {
    put_bytes(out, field, inner->items, inner->count);
    ARRAY_FREE(*inner);
}

static void put_pair(message *out, unsigned field, uint64_t first, uint64_t second) {
    message pair = {0};
    put_number(&pair, 1, first);
    put_number(&pair, 2, second);
    put_message(out, field, &pair);
}

static uint64_t string_number(struct profile *profile, const char *text) {
    struct numbered *entry = TABLE_PUT(&profile->strings, struct numbered, hash_bytes(0, text, strlen(text)) | 1);
    if (!entry->number) {
        entry->number = profile->strings.count;
        put_bytes(&profile->bytes, PROFILE_STRING, text, strlen(text));
    }
    return entry->number - 1;
}

/* Each frame is a location with a function of the same number. */
static uint64_t location_number(struct profile *profile, const struct frame *frame) {
    struct numbered *entry = TABLE_PUT(&profile->locations, struct numbered, (uintptr_t)frame);
    if (entry->number)
        return entry->number;
    uint64_t number = entry->number = profile->locations.count;
    message function = {0}, location = {0};
    put_number(&function, FUNCTION_ID, number);
    put_number(&function, FUNCTION_NAME,
               string_number(profile, frame->function ? frame->function : frame_label(frame)));
    put_number(&function, FUNCTION_FILE, string_number(profile, frame->file ? frame->file : ""));
    put_message(&profile->bytes, PROFILE_FUNCTION, &function);
    put_number(&location, LOCATION_ID, number);
    put_pair(&location, LOCATION_LINE, number, frame->line);
    put_message(&profile->bytes, PROFILE_LOCATION, &location);
    return number;
}

static void put_string_pair(struct profile *profile, message *out, unsigned field, const char *first,
                            const char *second) {
    uint64_t first_number = string_number(profile, first);
    put_pair(out, field, first_number, string_number(profile, second));
}

static void put_samples(struct profile *profile, const struct process *process, const struct moment *moment) {
    stack_total_list totals = moment_stack_totals(process, moment);
    const char *pid = text_format("%" PRIu64, process->pid), *device = text_format("%u", moment->device->number);
    ARRAY_EACH (totals, total) {
        message sample = {0};
        if (total->label)
            put_number(&sample, SAMPLE_LOCATION, location_number(profile, total->label));
        struct stack_walk walk = stack_walk(process, total->stack);
        for (const struct frame *frame; (frame = stack_next(&walk)) != NULL;)
            put_number(&sample, SAMPLE_LOCATION, location_number(profile, frame));
        put_number(&sample, SAMPLE_VALUE, total->blocks);
        put_number(&sample, SAMPLE_VALUE, total->bytes);
        put_string_pair(profile, &sample, SAMPLE_LABEL, "pid", pid);
        put_string_pair(profile, &sample, SAMPLE_LABEL, "gpu", device);
        put_message(&profile->bytes, PROFILE_SAMPLE, &sample);
    }
}

void export_pprof(const struct export *export) {
    struct profile profile = {0};
    string_number(&profile, "");
    put_string_pair(&profile, &profile.bytes, PROFILE_SAMPLE_TYPE, "inuse_objects", "count");
    put_string_pair(&profile, &profile.bytes, PROFILE_SAMPLE_TYPE, "inuse_space", "bytes");
    ARRAY_EACH (export->model->processes, process)
        EACH_DEVICE (process, device)
            if (export_moment(export, process, device))
                put_samples(&profile, process, export_moment(export, process, device));

    enum { GZIP_WINDOW = 16 + MAX_WBITS, MEMORY_LEVEL = 8 };
    z_stream stream = {.next_in = profile.bytes.items, .avail_in = (uInt)profile.bytes.count};
    deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, GZIP_WINDOW, MEMORY_LEVEL, Z_DEFAULT_STRATEGY);
    stream.avail_out = (uInt)deflateBound(&stream, stream.avail_in);
    uint8_t *packed = stream.next_out = memory_new(stream.avail_out);
    deflate(&stream, Z_FINISH);
    fwrite(packed, 1, stream.total_out, export->out);
    deflateEnd(&stream);
    TABLE_CLEAR(&profile.strings, struct numbered);
    TABLE_CLEAR(&profile.locations, struct numbered);
}

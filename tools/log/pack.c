#include "log/pack.h"

#include <fcntl.h>
#include <zlib.h>

#include "base/progress.h"

static const char magic[8] = "CUDASPYP";
static const char damaged[] = "the pack is damaged or cut off";

#define UNPACKED_MOST_BYTES (64 * GIB)
#define SYMBOLS_MOST_BYTES (256 * MIB)
enum { LOGS_MOST = 65536 };

static gzFile open_past_magic(const char *path) {
    char start[sizeof magic];
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    gzFile in = descriptor < 0 ? NULL : gzdopen(descriptor, "rb");
    if (in && gzread(in, start, sizeof start) == sizeof start && memcmp(start, magic, sizeof magic) == 0)
        return in;
    gzclose(in);
    return NULL;
}

bool pack_is(const char *path) {
    gzFile in = open_past_magic(path);
    return in && (gzclose(in), true);
}

/* zlib meets a cut while it reads ahead, and from 1.3.2 forgets that at the next read. */
static int read_bytes(gzFile in, void *out, size_t bytes) {
    int error;
    gzerror(in, &error);
    return error == Z_OK ? gzread(in, out, (unsigned)bytes) : -1;
}

static bool read_number(gzFile in, uint64_t *number) {
    return read_bytes(in, number, sizeof *number) == sizeof *number;
}

static const char *unpack_log(gzFile in, FILE *spool, uint64_t bytes, struct log *log) {
    static char buffer[STREAM_BUFFER_BYTES];
    uint64_t running;
    log->base_offset = (uint64_t)ftello(spool);
    if (!read_number(in, &running))
        return damaged;
    if (bytes > UNPACKED_MOST_BYTES - log->base_offset)
        return "the pack holds more than the 64 GiB that can be read";
    for (uint64_t left = bytes, step; left > 0; left -= step) {
        step = min_of(left, sizeof buffer);
        if (read_bytes(in, buffer, step) != (int)step)
            return damaged;
        if (fwrite(buffer, 1, step, spool) != step || fflush(spool) != 0)
            return text_format("cannot unpack into a temporary file: %s", strerror(errno));
    }
    log->descriptor = fileno(spool);
    const char *problem = log_check(log, bytes);
    log->running = running;
    return problem;
}

static const char *unpack(gzFile in, FILE *spool, const char *path, log_list *logs, text_list *symbols) {
    uint64_t bytes;
    for (size_t count = 0; read_number(in, &bytes) && bytes > 0; count++) {
        struct log log = {.path = CLEAN(path)};
        const char *problem =
            count < LOGS_MOST ? unpack_log(in, spool, bytes, &log) : "the pack holds more than 65,536 logs";
        if (problem)
            return problem;
        log.descriptor = fcntl(log.descriptor, F_DUPFD_CLOEXEC, 0);
        ARRAY_ADD(*logs, log);
    }
    if (!read_number(in, &bytes) || bytes > SYMBOLS_MOST_BYTES)
        return damaged;
    char *text = memory_new(bytes + 1);
    /* Reading past the end checks the checksum. */
    if (read_bytes(in, text, bytes + 1) != (int)bytes || !gzeof(in))
        return damaged;
    ARRAY_ADD(*symbols, text);
    return NULL;
}

const char *pack_open(const char *path, log_list *logs, text_list *symbols) {
    gzFile in = open_past_magic(path);
    FILE *spool = tmpfile();
    size_t before = logs->count;
    const char *problem = in && spool ? unpack(in, spool, path, logs, symbols) : strerror(errno);
    if (gzclose(in) != Z_OK && !problem)
        problem = damaged;
    if (spool)
        fclose(spool);
    while (problem && logs->count > before)
        close(logs->items[--logs->count].descriptor);
    return problem;
}

static bool write_bytes(gzFile out, const void *data, size_t bytes) {
    return gzfwrite(data, 1, bytes, out) == bytes;
}

static bool write_log(gzFile out, const struct log *log) {
    static char buffer[STREAM_BUFFER_BYTES];
    uint64_t fields[] = {log->end_offset - log->base_offset, log->running};
    /* The header as it was when the log was opened: a running process has moved on since. */
    bool written = write_bytes(out, fields, sizeof fields) && write_bytes(out, &log->header, sizeof log->header);
    for (uint64_t at = log->base_offset + sizeof log->header, step; written && at < log->end_offset; at += step) {
        step = min_of(log->end_offset - at, sizeof buffer);
        written = pread(log->descriptor, buffer, step, (off_t)at) == (ssize_t)step && write_bytes(out, buffer, step);
        progress_advance(step);
    }
    return written;
}

bool pack_write(FILE *file, const log_list *logs, const char *symbols) {
    uint64_t total_bytes = 0, end[] = {0, strlen(symbols)};
    ARRAY_EACH (*logs, log)
        total_bytes += log->end_offset - log->base_offset;
    progress_start("packing", total_bytes);
    gzFile out = gzdopen(dup(fileno(file)), "wb1");
    bool written = out && write_bytes(out, magic, sizeof magic);
    ARRAY_EACH (*logs, log)
        written = written && write_log(out, log);
    written = written && write_bytes(out, end, sizeof end) && write_bytes(out, symbols, strlen(symbols));
    progress_end();
    return gzclose(out) == Z_OK && written;
}

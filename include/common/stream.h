/* Reads a log's records from a descriptor through a fixed buffer. It does not map the file, because the writer trims
 * it at exit and a reader of a mapping would then fault. */
#ifndef COMMON_STREAM_H
#define COMMON_STREAM_H

#include <errno.h>
#include <unistd.h>

#include "common/codec.h"

enum { STREAM_BUFFER_BYTES = 1 << 16 };

struct stream {
    int descriptor;
    uint64_t read_offset, end_offset;
    const uint8_t *cursor, *limit;
    struct codec codec;
    enum codec_status stopped_by;
    uint8_t buffer[STREAM_BUFFER_BYTES + CODEC_OVERREAD_BYTES];
};

static inline void stream_start(struct stream *stream, int descriptor, uint64_t start_offset, uint64_t end_offset) {
    stream->descriptor = descriptor;
    stream->read_offset = start_offset;
    stream->end_offset = end_offset;
    stream->cursor = stream->limit = stream->buffer;
    stream->codec = (struct codec){0};
}

/* Where the next record starts. */
static inline uint64_t stream_offset(const struct stream *stream) {
    return stream->read_offset - (uint64_t)(stream->limit - stream->cursor);
}

static inline bool stream_refill(struct stream *stream) {
    if (stream->read_offset >= stream->end_offset)
        return false;
    size_t kept = (size_t)(stream->limit - stream->cursor), wanted = STREAM_BUFFER_BYTES - kept;
    if (wanted > stream->end_offset - stream->read_offset)
        wanted = stream->end_offset - stream->read_offset;
    memmove(stream->buffer, stream->cursor, kept);
    ssize_t got =
        TEMP_FAILURE_RETRY(pread(stream->descriptor, stream->buffer + kept, wanted, (off_t)stream->read_offset));
    size_t added = got > 0 ? (size_t)got : 0;
    stream->cursor = stream->buffer;
    stream->limit = stream->buffer + kept + added;
    stream->read_offset += added;
    return added > 0;
}

/* False at the end, at a cut and at damage. The record's texts last until the next call. */
static inline __attribute__((always_inline)) bool stream_next(struct stream *stream, struct cudaspy_record *record) {
    enum codec_status status;
    do
        status = codec_decode(&stream->codec, &stream->cursor, stream->limit, record);
    while (status == CODEC_INCOMPLETE && stream_refill(stream));
    stream->stopped_by = status;
    return status == CODEC_DECODED;
}

#endif

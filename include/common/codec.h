/* Records to bytes and back, generated from the table in format.h. */
#ifndef COMMON_CODEC_H
#define COMMON_CODEC_H

#include <stdbool.h>
#include <string.h>

#include "cudaspy/format.h"

enum {
    CODEC_BUFFER_BYTES = CUDASPY_RECORD_MAX + 2,
    CODEC_OVERREAD_BYTES = 48, /* the decoder checks bounds between fields, so it may look this far past the end */
};

/* What deltas are relative to. Zero at the first record. */
struct codec {
    uint64_t time_us;
    uint64_t address;
    uint32_t thread;
};

static inline struct cudaspy_text text_of(const char *string) {
    return (struct cudaspy_text){string ? string : "", string ? strlen(string) : 0};
}

static inline uint8_t *codec_put_number(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

static inline uint64_t codec_get_number(const uint8_t **in) {
    uint64_t value = *(*in)++;
    if (value < 0x80)
        return value;
    value &= 0x7f;
    for (unsigned shift = 7; shift < 64; shift += 7) {
        uint64_t byte = *(*in)++;
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            break;
    }
    return value;
}

/* The first byte is: more follows (1 bit), negative (1), which shift (2), the value's low bits (4). */
static const uint8_t codec_shifts[4] = {0, 9, 16, 21};

static inline uint8_t *codec_put_size(uint8_t *out, uint64_t value) {
    unsigned negative = (unsigned)(value >> 63);
    uint64_t magnitude = negative ? -value : value;
    unsigned zeros = (unsigned)__builtin_ctzll(magnitude | 1ULL << 21);
    unsigned scale = (unsigned)(zeros >= 9) + (zeros >= 16) + (zeros >= 21);
    magnitude >>= codec_shifts[scale];
    *out++ = (uint8_t)((unsigned)(magnitude > 15) << 7 | negative << 6 | scale << 4 | (magnitude & 15));
    return magnitude > 15 ? codec_put_number(out, magnitude >> 4) : out;
}

static inline uint64_t codec_get_size(const uint8_t **in) {
    unsigned first = *(*in)++;
    uint64_t magnitude = first & 15;
    if (first & 0x80)
        magnitude |= codec_get_number(in) << 4;
    magnitude <<= codec_shifts[first >> 4 & 3];
    return first & 0x40 ? -magnitude : magnitude;
}

static inline uint8_t *codec_put_text(uint8_t *out, struct cudaspy_text text) {
    size_t length = text.length < CUDASPY_TEXT_MAX ? text.length : CUDASPY_TEXT_MAX;
    out = codec_put_number(out, length);
    if (length)
        memcpy(out, text.data, length);
    return out + length;
}

/* Leaves *in past `end` if the text does not fit. */
static inline struct cudaspy_text codec_get_text(const uint8_t **in, const uint8_t *end) {
    uint64_t length = *in < end ? codec_get_number(in) : 0;
    if (*in > end || length > (uint64_t)(end - *in)) {
        *in = end + 1;
        return text_of("");
    }
    *in += length;
    return (struct cudaspy_text){(const char *)*in - length, length};
}

/* Encodes into `buffer`, of CODEC_BUFFER_BYTES, and returns the part of it that is the record. */
static inline __attribute__((always_inline)) struct cudaspy_text
codec_encode(struct codec *codec, const struct cudaspy_record *record, uint8_t *buffer) {
    uint8_t *body = buffer + 2, *out = body;
    *out++ = (uint8_t)record->type;
    uint64_t elapsed_us = record->time_us > codec->time_us ? record->time_us - codec->time_us : 0;
    out = codec_put_number(out, elapsed_us);
    codec->time_us += elapsed_us;
    uint32_t step = record->thread - codec->thread;
    out = codec_put_number(out, step << 1 ^ -(step >> 31));
    codec->thread = record->thread;
    const uint8_t *first_field = out;

#define PUT_NUMBER(name) out = codec_put_number(out, fields->name);
#define PUT_SIZE(name) out = codec_put_size(out, fields->name);
#define PUT_ADDRESS(name) out = codec_put_size(out, fields->name - codec->address), codec->address = fields->name;
#define PUT_TEXT(name) out = codec_put_text(out, fields->name);
#define PUT_RECORD(number, NAME, name, put_fields)           \
    case number: {                                           \
        const struct cudaspy_##name *fields = &record->name; \
        put_fields break;                                    \
    }
    switch (record->type) {
        CUDASPY_RECORDS(PUT_RECORD, PUT_NUMBER, PUT_SIZE, PUT_ADDRESS, PUT_TEXT)
    default:
        break;
    }
    /* Missing fields read as zero, and no text holds a NUL. */
    while (out > first_field && out[-1] == 0)
        out--;
    size_t length = (size_t)(out - body);
    uint8_t *start = length < 0x80 ? body - 1 : body - 2;
    codec_put_number(start, length);
    return (struct cudaspy_text){(const char *)start, (size_t)(out - start)};
}

enum codec_status { CODEC_DECODED, CODEC_INCOMPLETE, CODEC_DAMAGED };

/* Decodes the record at *cursor and moves past it. CODEC_OVERREAD_BYTES after `limit` must be readable. Texts point
 * into the input. */
static inline __attribute__((always_inline)) enum codec_status
codec_decode(struct codec *codec, const uint8_t **cursor, const uint8_t *limit, struct cudaspy_record *record) {
    const uint8_t *in = *cursor;
    if (in >= limit)
        return CODEC_INCOMPLETE;
    uint64_t length = codec_get_number(&in);
    if (in > limit)
        return CODEC_INCOMPLETE;
    if (length < 3 || length > CUDASPY_RECORD_MAX)
        return CODEC_DAMAGED;
    if (length > (uint64_t)(limit - in))
        return CODEC_INCOMPLETE;
    const uint8_t *end = in + length;
    record->type = *in++;
    record->time_us = codec->time_us += codec_get_number(&in);
    uint32_t step = (uint32_t)codec_get_number(&in);
    record->thread = codec->thread += step >> 1 ^ -(step & 1);

#define GET_NUMBER(name) fields->name = in < end ? codec_get_number(&in) : 0;
#define GET_SIZE(name) fields->name = in < end ? codec_get_size(&in) : 0;
#define GET_ADDRESS(name) fields->name = codec->address += in < end ? codec_get_size(&in) : 0;
#define GET_TEXT(name) fields->name = codec_get_text(&in, end);
#define GET_RECORD(number, NAME, name, get_fields)     \
    case number: {                                     \
        struct cudaspy_##name *fields = &record->name; \
        get_fields break;                              \
    }
    switch (record->type) {
        CUDASPY_RECORDS(GET_RECORD, GET_NUMBER, GET_SIZE, GET_ADDRESS, GET_TEXT)
    default:
        break;
    }
    if (in > end)
        return CODEC_DAMAGED;
    *cursor = end;
    return CODEC_DECODED;
}

#endif

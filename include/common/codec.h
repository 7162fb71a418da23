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

#define CODEC_INLINE static inline __attribute__((always_inline))
#define CODEC_MORE_BITS UINT64_C(0x8080808080808080)

static inline uint8_t *codec_put_number(uint8_t *out, uint64_t value) {
    for (; value >= 0x80; value >>= 7)
        *out++ = (uint8_t)(value | 0x80);
    *out++ = (uint8_t)value;
    return out;
}

/* Lengths vary from record to record, and a mispredicted branch costs more than a whole record. So a value of up to
 * eight bytes is handled as one word, whose seven-bit groups are spread out or closed up by shifts. */
CODEC_INLINE uint8_t *codec_put_word(uint8_t *out, uint64_t value) {
    /* For a number below 64, this multiplication divides by 7. */
    unsigned extra_bytes = (63U - (unsigned)__builtin_clzll(value | 1)) * 37 / 256;
    if (__builtin_expect(value < 1U << 28, 1)) {
        /* Adding the upper bits to themselves moves them up by one. */
        uint32_t word = (uint32_t)value;
        word += word & ~0x7fU;
        word += word & ~0x7fffU;
        word += word & ~0x7fffffU;
        word |= (uint32_t)(UINT64_C(0x808080) << 8 * extra_bytes >> 24);
        memcpy(out, &word, sizeof word);
        return out + extra_bytes + 1;
    }
    value = (value & 0x000000000fffffffU) | (value & 0x00fffffff0000000U) << 4;
    value = (value & 0x00003fff00003fffU) | (value & 0x0fffc0000fffc000U) << 2;
    value = (value & 0x007f007f007f007fU) | (value & 0x3f803f803f803f80U) << 1;
    value |= CODEC_MORE_BITS & ((UINT64_C(1) << 8 * extra_bytes) - 1);
    memcpy(out, &value, sizeof value);
    return out + extra_bytes + 1;
}

CODEC_INLINE uint64_t codec_close_up(uint64_t word) {
    word = (word & 0x007f007f007f007fU) | (word & 0x7f007f007f007f00U) >> 1;
    word = (word & 0x00003fff00003fffU) | (word & 0x3fff00003fff0000U) >> 2;
    return (uint32_t)word | word >> 32 << 28;
}

/* Returns the low 64 bits; *top gets those above. */
CODEC_INLINE uint64_t codec_get_wide(const uint8_t **in, uint64_t *top) {
    uint64_t word;
    memcpy(&word, *in, sizeof word);
    uint64_t last_bytes = ~word & CODEC_MORE_BITS;
    *top = 0;
    if (__builtin_expect(last_bytes != 0, 1)) {
        *in += (unsigned)__builtin_ctzll(last_bytes) / 8 + 1;
        return codec_close_up(word & (last_bytes ^ (last_bytes - 1)));
    }
    uint64_t ninth = (*in)[8], tenth = ninth & 0x80 ? (*in)[9] & 0x7fU : 0;
    *in += 9 + (ninth >> 7);
    *top = tenth >> 1;
    return codec_close_up(word) | (ninth & 0x7f) << 56 | tenth << 63;
}

CODEC_INLINE uint64_t codec_get_number(const uint8_t **in) {
    uint64_t top;
    return codec_get_wide(in, &top);
}

/* For a value that is nearly always below 128. */
CODEC_INLINE uint64_t codec_get_small(const uint8_t **in) {
    return __builtin_expect(**in < 0x80, 1) ? *(*in)++ : codec_get_number(in);
}

/* A SIZE is a number of up to 67 bits: which shift (2 bits, lowest), negative (1), and the shifted magnitude. */
CODEC_INLINE unsigned codec_shift(uint64_t scale) {
    return 0x15100900U >> 8 * scale & 0xff; /* 0, 9, 16 or 21 */
}

CODEC_INLINE uint8_t *codec_put_size(uint8_t *out, uint64_t value) {
    if (value == 0)
        return codec_put_number(out, 0);
    uint64_t negative = value >> 63, magnitude = (value ^ -negative) + negative;
    /* Two bits for each count of trailing zeros: the scale is 1 from 9 of them, 2 from 16, and 3 at 21. */
    uint64_t scale = UINT64_C(0xeaa55540000) >> 2 * __builtin_ctzll(magnitude | 1U << 21) & 3;
    magnitude >>= codec_shift(scale);
    uint64_t low_bits = magnitude << 3 | negative << 2 | scale;
    if (__builtin_expect(magnitude >> 53 == 0, 1))
        return codec_put_word(out, low_bits);
    *out++ = (uint8_t)(low_bits | 0x80);
    return codec_put_number(out, magnitude >> 4);
}

CODEC_INLINE uint64_t codec_size_of(uint64_t bits, uint64_t top) {
    static const int64_t units[] = {1, 1 << 9, 1 << 16, 1 << 21, -1, -(1 << 9), -(1 << 16), -(1 << 21)};
    return (bits >> 3 | top << 61) * (uint64_t)units[bits & 7];
}

CODEC_INLINE uint64_t codec_get_size(const uint8_t **in) {
    uint64_t top, bits = codec_get_wide(in, &top);
    return codec_size_of(bits, top);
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
CODEC_INLINE struct cudaspy_text codec_encode(struct codec *codec, const struct cudaspy_record *record,
                                              uint8_t *buffer) {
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

CODEC_INLINE uint32_t codec_step_thread(struct codec *codec, uint32_t step) {
    return codec->thread += step >> 1 ^ -(step & 1);
}

/* Decodes the record at *cursor and moves past it. CODEC_OVERREAD_BYTES after `limit` must be readable. Texts point
 * into the input. */
CODEC_INLINE enum codec_status codec_decode(struct codec *codec, const uint8_t **cursor, const uint8_t *limit,
                                            struct cudaspy_record *record) {
    const uint8_t *in = *cursor;
    if (in >= limit)
        return CODEC_INCOMPLETE;
    uint64_t length = codec_get_small(&in);
    if (in > limit)
        return CODEC_INCOMPLETE;
    if (length < 3 || length > CUDASPY_RECORD_MAX)
        return CODEC_DAMAGED;
    if (length > (uint64_t)(limit - in))
        return CODEC_INCOMPLETE;
    const uint8_t *end = in + length;
    record->type = *in++;
    record->time_us = codec->time_us += codec_get_small(&in);
    record->thread = codec_step_thread(codec, (uint32_t)codec_get_small(&in));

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
    /* A record that the analyser's quick reader would pass must pass here too. */
    if (in > end && record->type != CUDASPY_ALLOC && record->type != CUDASPY_FREE)
        return CODEC_DAMAGED;
    *cursor = end;
    return CODEC_DECODED;
}

#endif

/* Nearly every record is a short ALLOC or FREE. These read such a one with no branch that depends on its values, and
 * leave any other to codec_decode. */
#ifndef LOG_QUICK_H
#define LOG_QUICK_H

#include "common/codec.h"

/* A short record starts with four numbers of one byte each. */
enum { QUICK_LENGTH, QUICK_TYPE, QUICK_ELAPSED, QUICK_THREAD, QUICK_ORIGIN };

struct quick_block {
    uint64_t origin, address, bytes;
    uint32_t type;
    unsigned head_bytes; /* up to the end of the origin */
    unsigned record_bytes;
};

CODEC_INLINE uint64_t quick_word(const uint8_t *in) {
    uint64_t word;
    memcpy(&word, in, sizeof word);
    return word;
}

/* The bits up to and including the lowest that is set; all of them if none is. */
CODEC_INLINE uint64_t quick_through(uint64_t marks) {
    return marks ^ (marks - 1);
}

/* Whether the record at `in` is of that kind, with an origin of three bytes at most. If so, sets all but the address
 * and the size. */
CODEC_INLINE bool quick_peek(const uint8_t *in, const uint8_t *limit, struct quick_block *block) {
    if (limit - in < 0x80 || (uint32_t)quick_word(in) & 0x80808080U)
        return false;
    block->type = in[QUICK_TYPE];
    block->record_bytes = in[QUICK_LENGTH] + 1U;
    if (block->type != CUDASPY_ALLOC && block->type != CUDASPY_FREE)
        return false;
    uint64_t low = in[QUICK_ORIGIN], continues = low >> 7, middle = in[QUICK_ORIGIN + 1] * continues;
    block->origin = (low & 0x7f) + (middle << 7);
    block->head_bytes = QUICK_ORIGIN + 1 + (unsigned)continues;
    if (__builtin_expect(middle >= 0x80, 0)) {
        uint64_t high = in[QUICK_ORIGIN + 2];
        if (high >= 0x80)
            return false;
        block->origin = (block->origin & 0x3fff) + (high << 14);
        block->head_bytes++;
    }
    return block->head_bytes <= block->record_bytes;
}

/* After quick_peek: reads the address and the size, unless they take more than a word or another field follows. A pass
 * that leaves this out cannot decode addresses afterwards. */
CODEC_INLINE bool quick_read_fields(struct codec *codec, const uint8_t *in, struct quick_block *block) {
    static const uint64_t masks[] = {
        0, 0xff, 0xffff, 0xffffff, 0xffffffff, 0xffffffffff, 0xffffffffffff, 0xffffffffffffff, UINT64_MAX};
    unsigned length = block->record_bytes - block->head_bytes;
    if (length > sizeof(uint64_t))
        return false;
    uint64_t word = quick_word(in + block->head_bytes) & masks[length];
    uint64_t last_bytes = ~word & CODEC_MORE_BITS;
    if (!last_bytes || word > quick_through(last_bytes & (last_bytes - 1)))
        return false;
    unsigned top_bit = (unsigned)__builtin_ctzll(last_bytes);
    unsigned address_bits = top_bit - top_bit / 8; /* seven for each byte */
    uint64_t both = codec_close_up(word);
    block->address = codec->address += codec_size_of(both & ((UINT64_C(1) << address_bits) - 1), 0);
    block->bytes = codec_size_of(both >> address_bits, 0);
    return true;
}

/* Takes the record's time and thread into `codec`, and returns where the next one starts. */
CODEC_INLINE const uint8_t *quick_pass(struct codec *codec, const uint8_t *in, const struct quick_block *block) {
    codec->time_us += in[QUICK_ELAPSED];
    if (in[QUICK_THREAD])
        codec_step_thread(codec, in[QUICK_THREAD]);
    return in + block->record_bytes;
}

#endif

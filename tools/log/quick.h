/* Nearly every record is a short ALLOC or FREE. These read such a one as two words, with no branch that depends on its
 * values, and leave any other to codec_decode. */
#ifndef LOG_QUICK_H
#define LOG_QUICK_H

#include "common/codec.h"

struct quick_block {
    uint64_t head; /* the first eight bytes: length, type, time, thread, and the origin */
    uint64_t origin, address, bytes;
    unsigned head_bytes;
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

CODEC_INLINE unsigned quick_record_bytes(const struct quick_block *block) {
    return (unsigned)(block->head & 0xff) + 1;
}

CODEC_INLINE uint32_t quick_type(const struct quick_block *block) {
    return block->head >> 8 & 0xff;
}

/* Whether the record at `in` is of that kind. If so, sets its origin. */
CODEC_INLINE bool quick_peek(const uint8_t *in, const uint8_t *limit, struct quick_block *block) {
    if (limit - in < 0x80)
        return false;
    uint64_t head = block->head = quick_word(in), stops = ~head & 0x0080808000000000U;
    if (head & 0x80800080U || quick_type(block) - CUDASPY_ALLOC > CUDASPY_FREE - CUDASPY_ALLOC || !stops)
        return false;
    uint64_t groups = (head & quick_through(stops)) >> 32;
    block->origin = (groups & 0x7f) | (groups >> 1 & 0x3f80) | groups >> 16 << 14;
    block->head_bytes = (unsigned)__builtin_ctzll(stops) / 8 + 1;
    return block->head_bytes <= quick_record_bytes(block);
}

/* After quick_peek: reads the address and the size, unless they take more than a word or another field follows. A pass
 * that leaves this out cannot decode addresses afterwards. */
CODEC_INLINE bool quick_read_fields(struct codec *codec, const uint8_t *in, struct quick_block *block) {
    unsigned length = quick_record_bytes(block) - block->head_bytes;
    if (length > sizeof(uint64_t))
        return false;
    uint64_t word = quick_word(in + block->head_bytes) & ((UINT64_C(1) << 4 * length << 4 * length) - 1);
    uint64_t stops = ~word & CODEC_MORE_BITS;
    if (!stops || word & ~quick_through(stops & (stops - 1)))
        return false;
    unsigned address_bits = ((unsigned)__builtin_ctzll(stops) + 1) / 8 * 7;
    uint64_t both = codec_close_up(word), size_bits = both >> address_bits;
    block->address = codec->address += codec_size_of(both ^ size_bits << address_bits, 0);
    block->bytes = codec_size_of(size_bits, 0);
    return true;
}

/* Takes the record's time and thread into `codec`, and returns where the next one starts. */
CODEC_INLINE const uint8_t *quick_pass(struct codec *codec, const uint8_t *in, const struct quick_block *block) {
    codec->time_us += block->head >> 16 & 0xff;
    if (block->head & 0xff000000U)
        codec_step_thread(codec, (uint32_t)block->head >> 24);
    return in + quick_record_bytes(block);
}

#endif

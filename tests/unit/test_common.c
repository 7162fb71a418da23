/* The pieces that the library and the program share. */
#include "common/hash.h"
#include "common/options.h"
#include "log/quick.h"
#include "support/harness.h"
#include "symbols/demangle.h"

#define REFUSED UINT64_C(0xBAD)

static const struct {
    const char *variable, *text;
    uint64_t value;
} spellings[] = {
    {"CUDASPY_LIMIT", "8G", 8 * GIB},
    {"CUDASPY_LIMIT", "8GiB", 8 * GIB},
    {"CUDASPY_LIMIT", " 8 gb\r\n", 8 * GIB},
    {"CUDASPY_LIMIT", "1.5g", 1536 * MIB},
    {"CUDASPY_LIMIT", ".5 Ti", 512 * GIB},
    {"CUDASPY_FALLBACK_MIN", "4096", 4096},
    {"CUDASPY_LIMIT", "8", REFUSED},
    {"CUDASPY_LIMIT", "8589934592", 8 * GIB},
    {"CUDASPY_HOST_MAX", "16", REFUSED},
    {"CUDASPY_RESERVE", "256", REFUSED},
    {"CUDASPY_FALLBACK_MIN", "4096 Bytes", 4096},
    {"CUDASPY_LIMIT", "OFF", 0},
    {"CUDASPY_LIMIT", "", 0},
    {"CUDASPY_LIMIT", "1,5G", REFUSED},
    {"CUDASPY_LIMIT", "1.000", REFUSED},
    {"CUDASPY_LIMIT", "-1G", REFUSED},
    {"CUDASPY_LIMIT", "G", REFUSED},
    {"CUDASPY_LIMIT", "1.2.3M", REFUSED},
    {"CUDASPY_LIMIT", "99999999999T", REFUSED},
    {"CUDASPY_LIMIT", "8 G B", REFUSED},
    {"CUDASPY_WAIT", "  ", 30000000},
    {"CUDASPY_LOG_MAX", "64", REFUSED},
    {"CUDASPY_RESERVE", "0", 0},
    {"CUDASPY_WAIT", "30", 30000000},
    {"CUDASPY_WAIT", "1.5 Min", 90000000},
    {"CUDASPY_WAIT", "250MS", 250000},
    {"CUDASPY_WAIT", "soon", REFUSED},
    {"CUDASPY_QUIET", "TRUE", 1},
    {"CUDASPY_QUIET", "no", 0},
    {"CUDASPY_QUIET", "maybe", REFUSED},
    {"CUDASPY_CENSUS", " Off", 0},
    {"CUDASPY_CENSUS", "", 1},
    {"CUDASPY_FAIL", " 12 ", 12},
    {"CUDASPY_FAIL", "12k", REFUSED},
    {"CUDASPY_FALLBACK", "Shrink", CUDASPY_SHRINK},
    {"CUDASPY_FALLBACK", "wait , shrink,wait", CUDASPY_WAIT | CUDASPY_SHRINK << 8},
    {"CUDASPY_FALLBACK", ",", REFUSED},
};

TEST(options_read_as_people_type_them, SIMULATED) {
    for (size_t index = 0; index < COUNT_OF(spellings); index++) {
        const struct option_row *row = option_rows;
        while (strcmp(row->variable, spellings[index].variable) != 0)
            row++;
        uint64_t value = REFUSED;
        bool valid = option_parse(row, spellings[index].text, &value);
        ck_assert_msg(value == spellings[index].value && valid == (value != REFUSED), "%s=%s", row->variable,
                      spellings[index].text);
    }
}

TEST(sizes_and_times_print_short, SIMULATED) {
    ck_assert_str_eq(text_format("%s, %s, %s, %s", SIZE_TEXT(0), SIZE_TEXT(700 * MIB), SIZE_TEXT(30003 * MIB),
                                 SIZE_TEXT(UINT64_MAX)),
                     "0 B, 700 MiB, 29.3 GiB, 16.0 EiB");
    ck_assert_str_eq(
        text_format("%s, %s, %s", DURATION_TEXT(340000), DURATION_TEXT(134000000), DURATION_TEXT(11100000000)),
        "340 ms, 2m14s, 3h05m");
}

TEST(sizes_and_times_round_once_to_the_nearest, SIMULATED) {
    ck_assert_str_eq(SIZE_TEXT(927 * MIB + 470 * KIB), "927 MiB");
    ck_assert_str_eq(text_format("%s, %s, %s, %s", DURATION_TEXT(1270000), DURATION_TEXT(999600),
                                 DURATION_TEXT(59960000), DURATION_TEXT(9960)),
                     "1.3 s, 1.0 s, 1m00s, 10 ms");
}

/* Every magnitude, round and not, positive and negative. */
static uint64_t any_value(unsigned *seed) {
    uint64_t bits = hash_mix((uint64_t)rand_r(seed), 1) >> rand_r(seed) % 64 << rand_r(seed) % 64;
    return rand_r(seed) % 2 ? bits : -bits;
}

TEST(records_come_back_as_they_were_written, SIMULATED) {
    static uint8_t buffer[CODEC_BUFFER_BYTES + CODEC_OVERREAD_BYTES];
    static char name[5000];
    struct codec writer = {0}, reader = {0};
    unsigned seed = 1;
    memset(name, 'n', sizeof name);
    for (uint64_t round = 0, time_us = 0; round < 50000; round++) {
        struct cudaspy_record written = {CUDASPY_ALLOC, (uint32_t)any_value(&seed), time_us += any_value(&seed) >> 24,
                                         .alloc = {any_value(&seed), any_value(&seed), any_value(&seed),
                                                   round % 3 ? 0 : any_value(&seed)}},
                              read;
        if (round % 50 == 0)
            written = (struct cudaspy_record){CUDASPY_MARK, 1, time_us,
                                              .mark = {{name, (size_t)rand_r(&seed) % sizeof name}}};
        struct cudaspy_text bytes = codec_encode(&writer, &written, buffer);
        const uint8_t *cursor = (const uint8_t *)bytes.data, *end = cursor + bytes.length;
        bool same =
            codec_decode(&reader, &cursor, end - 1, &read) == CODEC_INCOMPLETE &&
            codec_decode(&reader, &cursor, end, &read) == CODEC_DECODED && cursor == end && read.type == written.type &&
            read.thread == written.thread && read.time_us == written.time_us &&
            (read.type == CUDASPY_MARK ? read.mark.name.length == min_of(written.mark.name.length, CUDASPY_TEXT_MAX)
                                       : memcmp(&read.alloc, &written.alloc, sizeof read.alloc) == 0);
        if (!same)
            ck_abort_msg("round %" PRIu64, round);
    }
}

TEST(the_quick_reader_agrees_with_the_decoder, SIMULATED) {
    static uint8_t buffer[CODEC_BUFFER_BYTES];
    struct codec writer = {0}, reader = {0};
    unsigned seed = 2, quickly_read = 0;
    for (uint64_t round = 0, address = 0; round < 50000; round++) {
        address += round % 7 ? (uint64_t)((int64_t)any_value(&seed) >> rand_r(&seed) % 64) : 0;
        struct cudaspy_record written = {round % 2 ? CUDASPY_ALLOC : CUDASPY_FREE, (uint32_t)rand_r(&seed) % 70,
                                         round * 100,
                                         .alloc = {any_value(&seed) % (1 << 22) + 1, address,
                                                   round % 2 ? any_value(&seed) >> 30 : 0, round % 10 == 1}};
        const uint8_t *start = (const uint8_t *)codec_encode(&writer, &written, buffer).data;
        struct quick_block block;
        if (quick_peek(start, buffer + sizeof buffer, &block) && quick_read_fields(&reader, start, &block)) {
            quick_pass(&reader, start, &block);
            quickly_read++;
            if (block.type != written.type || block.origin != written.alloc.origin || block.address != address ||
                block.bytes != written.alloc.bytes || written.alloc.absent_bytes || reader.thread != written.thread ||
                reader.time_us != written.time_us)
                ck_abort_msg("round %" PRIu64, round);
        }
        reader = writer;
    }
    ck_assert(quickly_read > 10000 && quickly_read < 45000);
}

TEST(a_reader_passes_over_types_and_fields_that_it_does_not_know, SIMULATED) {
    static const uint8_t bytes[16 + CODEC_OVERREAD_BYTES] = {5, 99, 0, 0, 1, 2, 6, CUDASPY_WORK, 0, 0, 1, 77, 78};
    const uint8_t *cursor = bytes;
    struct codec codec = {0};
    struct cudaspy_record record;
    ck_assert(codec_decode(&codec, &cursor, bytes + 13, &record) == CODEC_DECODED && record.type == 99);
    ck_assert(codec_decode(&codec, &cursor, bytes + 13, &record) == CODEC_DECODED && record.work.flags == 1 &&
              cursor == bytes + 13);
}

TEST(small_neighbouring_pairs_hash_apart, SIMULATED) {
    struct table seen = {0};
    for (uint64_t first = 0; first < 256; first++)
        for (uint64_t second = 0; second < 256; second++)
            TABLE_INSERT(&seen, uint64_t, hash_mix(first, second) | 1);
    ck_assert_uint_eq(seen.count, 1 << 16);
}

TEST(the_table_agrees_with_an_array, SIMULATED) {
    struct entry {
        uint64_t key, value;
    };
    static uint64_t values[4096];
    struct table table = {0};
    unsigned seed = 1;
    size_t count = 0;
    for (uint64_t round = 1; round < 300000; round++) {
        size_t index = (size_t)rand_r(&seed) % COUNT_OF(values);
        uint64_t key = index % 2 ? index << 24 : hash_mix(0, index);
        struct entry *entry = TABLE_FIND(&table, struct entry, key);
        if ((entry ? entry->value : 0) != values[index])
            ck_abort_msg("round %" PRIu64, round);
        values[index] = entry ? 0 : round;
        if (entry)
            TABLE_REMOVE(&table, entry);
        else
            TABLE_PUT(&table, struct entry, key)->value = round;
    }
    TABLE_EACH (&table, struct entry, entry)
        count++;
    ck_assert_uint_eq(count, table.count);
}

TEST(symbols_become_plain_qualified_names, SIMULATED) {
    static const char *const names[][2] = {{"_ZN3app4Mesh4loadEm", "app::Mesh::load"},
                                           {"_Z4takeIdEPT_m.constprop.0", "take<double>"},
                                           {"_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"},
                                           {"_ZN12_GLOBAL__N_14growEv", "(anonymous namespace)::grow"},
                                           {"solve.cold", "solve"},
                                           {"main.train", "main.train"},
                                           {"_Znotaname", "_Znotaname"}};
    for (size_t index = 0; index < COUNT_OF(names); index++)
        ck_assert_str_eq(demangle(names[index][0]), names[index][1]);
}

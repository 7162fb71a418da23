/* What a fold keeps of records that only a Python program can make, and that its tables grow in small steps. */
#include <sys/resource.h>

#include "record/fold_plan.h"
#include "support/harness.h"

enum { OUT_OF_MEMORY = 2, SHORTAGES = 300, CENSUS_EVERY = 50, LAST_CENSUS_AFTER = 150 };

static struct {
    FILE *file;
    struct codec codec;
    uint64_t count;
} written;

/* Returns its ordinal. */
static uint64_t add(struct cudaspy_record record) {
    static uint8_t buffer[CODEC_BUFFER_BYTES];
    struct cudaspy_text bytes = codec_encode(&written.codec, &record, buffer);
    ck_assert_uint_eq(fwrite(bytes.data, 1, bytes.length, written.file), bytes.length);
    return written.count++;
}

static void make_plan(struct fold_plan *plan) {
    static struct stream stream;
    fflush(written.file);
    uint64_t bytes = (uint64_t)ftell(written.file);
    stream_start(&stream, fileno(written.file), 0, bytes);
    fold_survey_continue(&plan->survey, &stream, bytes);
    ck_assert(fold_plan_start(plan, bytes, 0, false));
    stream_start(&stream, fileno(written.file), 0, bytes);
    ck_assert(fold_plan_continue(plan, &stream, bytes));
}

TEST(the_latest_census_stays_with_its_shortage_and_the_blocks_between, SIMULATED) {
    struct {
        uint64_t failure, reuse, census, named, fact;
    } ordinals[SHORTAGES] = {0};
    written.file = tmpfile();
    add((struct cudaspy_record){CUDASPY_PROCESS});
    add((struct cudaspy_record){CUDASPY_ORIGIN, .origin = {.kind = CUDASPY_KIND_TENSOR}});
    for (size_t index = 0; index < SHORTAGES; index++) {
        ordinals[index].failure = add((struct cudaspy_record){CUDASPY_FAILURE, .failure = {1, OUT_OF_MEMORY}});
        for (int retry = 0; retry < 20; retry++) {
            add((struct cudaspy_record){CUDASPY_ALLOC, .alloc = {1, 512, 512}});
            add((struct cudaspy_record){CUDASPY_FREE, .free = {1, 512}});
        }
        ordinals[index].reuse = add((struct cudaspy_record){CUDASPY_ALLOC, .alloc = {1, 512, 512}});
        if (index % CENSUS_EVERY == 0 && index <= LAST_CENSUS_AFTER) {
            ordinals[index].census = add((struct cudaspy_record){CUDASPY_CENSUS});
            ordinals[index].named = add((struct cudaspy_record){CUDASPY_NAMED, .named = {.address = 512}});
            ordinals[index].fact = add((struct cudaspy_record){CUDASPY_FACT});
        }
        add((struct cudaspy_record){CUDASPY_FREE, .free = {1, 512}});
    }
    static struct fold_plan plan;
    make_plan(&plan);
    for (size_t index = 2 * (size_t)CENSUS_EVERY; index <= LAST_CENSUS_AFTER; index += CENSUS_EVERY) {
        bool is_older = index < LAST_CENSUS_AFTER;
        ck_assert(fold_plan_drops(&plan, ordinals[index].failure) == is_older);
        ck_assert(fold_plan_drops(&plan, ordinals[index].reuse) == is_older);
        ck_assert(fold_plan_drops(&plan, ordinals[index].census) == is_older);
        ck_assert(fold_plan_drops(&plan, ordinals[index].named) == is_older);
        ck_assert(fold_plan_drops(&plan, ordinals[index].fact) == is_older);
    }
    ck_assert_uint_eq(fold_plan_sum(&plan, ordinals[LAST_CENSUS_AFTER].failure), 0);
}

static long page_faults(void) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt;
}

TEST(a_growing_table_keeps_its_entries_and_touches_few_pages_at_a_time, SIMULATED) {
    enum { KEYS = 400000, MOST_PAGES = 100 };
    struct table table = {0};
    for (uint64_t key = 1; key <= KEYS; key++) {
        bool grows = table.count >= table.most;
        long faults = grows ? page_faults() : 0;
        TABLE_PUT(&table, struct fold_total, key << 9)->blocks = key;
        if (grows)
            ck_assert_int_lt(page_faults() - faults, MOST_PAGES);
        struct fold_total *older = TABLE_FIND(&table, struct fold_total, (key + 1) / 2 << 9);
        if (!older || older->blocks != (key + 1) / 2)
            ck_abort_msg("lost at key %" PRIu64, key);
        if (key % 4 == 0)
            TABLE_REMOVE(&table, older);
        size_t count = 0;
        if (grows && key % 1024 == 0) {
            TABLE_EACH (&table, struct fold_total, entry)
                count++;
            ck_assert_uint_eq(count, key - key / 4);
        }
    }
}

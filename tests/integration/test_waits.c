/* No call does an amount of work for the log that grows with the run. */
#include "log/log.h"
#include "support/harness.h"

TEST(the_file_that_a_fold_replaced_is_not_freed_by_a_call, SIMULATED) {
    skip_under_emulation();
    const char *freed = must("CUDASPY_LOG_MAX=4M $RECORD $PROGRAMS/logging counts_freed_bytes 300000");
    ck_assert_uint_gt(NUMBER(report(""), "/processes/0/folded_until_us"), 0);
    ck_assert_str_eq(freed, "0\n");
}

#define TWO_CARDS "unset CUDASPY_SIM_STATE; export CUDASPY_SIM_GPUS=8G,8G; "

/* The first device is reset after one round and after two more, and the second after two and two. */
static void assert_contexts_ended(json_object *process, uint64_t blocks) {
    ck_assert_uint_eq(NUMBER(process, "/released"), 7 * blocks);
    ck_assert_uint_eq(NUMBER(process, "/devices/0/live_bytes"), 512 * blocks);
    ck_assert_uint_eq(NUMBER(process, "/devices/1/live_bytes"), 0);
    ck_assert_uint_eq(NUMBER(process, "/devices/1/peak/sites/0/bytes"), 2 * blocks * 1024);
}

TEST(the_end_of_a_context_is_one_record_and_reads_as_a_free_of_each_block, SIMULATED) {
    /* The later contexts end with more blocks than one batch of changes holds. */
    must(TWO_CARDS "$RECORD $PROGRAMS/logging ends_contexts 5000 && mv *.cudaspy log");
    static struct stream stream;
    struct log log;
    ck_assert_ptr_null(log_open(&log, "log"));
    log_rewind(&log, &stream);
    for (struct cudaspy_record record; stream_next(&stream, &record);)
        ck_assert_uint_ne(record.type, CUDASPY_FREE);
    assert_contexts_ended(at(report("log"), "/processes/0"), 5000);
    ck_assert_str_eq(must("$CUDASPY events log | grep ' free ' | grep -c cuDevicePrimaryCtxReset"), "35000\n");
}

TEST(the_end_of_a_context_survives_folding, SIMULATED) {
    must(TWO_CARDS "CUDASPY_LOG_MAX=1M $RECORD $PROGRAMS/logging ends_contexts 1000 20000");
    json_object *process = at(report(""), "/processes/0");
    ck_assert_uint_gt(NUMBER(process, "/folded_until_us"), 0);
    assert_contexts_ended(process, 1000);
    ck_assert_uint_eq(NUMBER(process, "/frees"), 160000);
}

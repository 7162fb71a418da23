/* No call does an amount of work for the log that grows with the run. */
#include "support/harness.h"

TEST(the_file_that_a_fold_replaced_is_not_freed_by_a_call, SIMULATED) {
    skip_under_emulation();
    const char *freed = must("CUDASPY_LOG_MAX=4M $RECORD $PROGRAMS/logging counts_freed_bytes 300000");
    ck_assert_uint_gt(NUMBER(report(""), "/processes/0/folded_until_us"), 0);
    ck_assert_str_eq(freed, "0\n");
}

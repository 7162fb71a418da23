/* Logs that a real GPU wrote, made by scripts/record-logs.sh. Every later release must read them whole. */
#include "support/harness.h"

static const struct {
    const char *file, *verdict, *culprit;
    uint64_t allocations, failures, peak_bytes;
} logs[] = {
    {"leak.cudaspy-pack", "leak", "make_plan"},
};

TEST_EACH(a_real_log_gives_its_report, SIMULATED, logs) {
    json_object *value = report(text_format("$SOURCE/tests/logs/%s", logs[_i].file)),
                *process = at(value, "/processes/0");
    ck_assert_str_eq(TEXT(value, "/verdict/name"), logs[_i].verdict);
    if (logs[_i].culprit)
        assert_contains(TEXT(value, "/verdict/site"), logs[_i].culprit);
    ck_assert(json_object_get_boolean(at(process, "/complete")));
    ck_assert_uint_eq(NUMBER(process, "/allocations"), logs[_i].allocations);
    ck_assert_uint_eq(NUMBER(process, "/failures"), logs[_i].failures);
    ck_assert_uint_eq(NUMBER(process, "/peak_bytes"), logs[_i].peak_bytes);
    assert_lacks(TEXT(process, "/devices/0/name"), "simulated");
}

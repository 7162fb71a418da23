#include <unistd.h>

#include "support/harness.h"

#define SHRINK "CUDASPY_FALLBACK=shrink $RECORD $PROGRAMS/rescues"

static const char *const shrinkable[] = {"reserve_all", "looks_ordinary",    "reset",
                                         "handles",     "tiny_on_full_card", "many_threads"};

TEST_EACH(shrink_carries_a_program_through, EITHER, shrinkable) {
    setenv("CUDASPY_SIM_GPUS", "4G", 1);
    ck_assert_int_eq(shell("$PROGRAMS/rescues %s", shrinkable[_i]).status, 1);
    /* A real card can refuse a context just after the process that filled it has gone. */
    sleep(on_real_gpu ? 1 : 0);
    must(SHRINK " %s", shrinkable[_i]);
    json_object *value = assert_verdict("rescued", NULL);
    ck_assert_str_eq(TEXT(value, "/failures/0/outcome"), "rescued");
    ck_assert_uint_ge(NUMBER(value, "/failures/0/rescue/device_bytes") + NUMBER(value, "/failures/0/rescue/host_bytes"),
                      NUMBER(value, "/failures/0/requested_bytes"));
}

TEST(an_old_card_is_filled_from_smaller_chunks, SIMULATED) {
    /* A GTX 690's figures: 2,050,109,440 bytes free, and at most 1,341,915,136 in a block. */
    setenv("CUDASPY_SIM_GPUS", "2601660416", 1);
    setenv("CUDASPY_SIM_LARGEST", "1341915136", 1);
    struct result result = shell(SHRINK " reserve_all");
    ck_assert_int_eq(result.status, 0);
    assert_contains(result.err, "cudaspy: shrink: cuMemAlloc(1.9 GiB)");
    json_object *value = assert_verdict("rescued", NULL);
    ck_assert_uint_eq(NUMBER(value, "/failures/0/requested_bytes"), 2050109440);
    ck_assert_uint_gt(NUMBER(value, "/failures/0/rescue/device_bytes"), 1850 * MIB);
    ck_assert_uint_gt(NUMBER(value, "/failures/0/rescue/attempts"), 2);
    ck_assert_str_eq(TEXT(value, "/verdict/also/0/name"), "asked-for-all-free");
}

TEST(a_rescue_is_announced_once_and_legacy_ipc_is_explained, EITHER) {
    const char *notes = must(SHRINK " looks_ordinary 2>&1");
    ck_assert_ptr_null(strstr(strstr(notes, "shrink:") + 1, "shrink:"));
    assert_contains(notes, "cannot share a rescued buffer");
}

TEST(a_peer_reaches_buffers_rescued_before_and_after, SIMULATED) {
    must("CUDASPY_SIM_GPUS=4G,4G " SHRINK " peer");
}

TEST(ordinary_allocations_leave_the_reserve_after_a_rescue, EITHER) {
    ck_assert_int_ge(strtol(must("CUDASPY_RESERVE=200M " SHRINK " keeps_reserve"), NULL, 10), 196);
    assert_verdict("rescued", NULL);
}

static const struct {
    const char *settings, *mode, *reason;
    enum where where;
} refusals[] = {
    {"", "in_pool", "stream-ordered", EITHER},
    {"", "in_capture", "captured", EITHER},
    {"", "one_request 100T", "absurd", EITHER},
    {"", "one_request 30T", "host memory", SIMULATED},
    {"CUDASPY_HOST_MAX=1G", "one_request", "CUDASPY_HOST_MAX", EITHER},
    {"CUDASPY_FALLBACK_MIN=3G", "one_request", "CUDASPY_FALLBACK_MIN", EITHER},
    {"CUDASPY_SIM_INTEGRATED=1", "one_request", "integrated", SIMULATED},
};

TEST_EACH(what_is_not_rescued_gets_the_original_error_and_a_reason, EITHER, refusals) {
    if (on_real_gpu && refusals[_i].where == SIMULATED)
        skip("only the simulated driver can show this");
    if (strstr(refusals[_i].mode, " 30T")) {
        skip_under_sanitizers();
        skip_under_emulation();
    }
    ck_assert_str_eq(must("%s " SHRINK " %s", refusals[_i].settings, refusals[_i].mode), "2\n");
    json_object *value = report("");
    assert_contains(TEXT(value, "/failures/0/rescue/refusal"), refusals[_i].reason);
    assert_contains(TEXT(value, "/notes"), refusals[_i].reason);
}

static const char *const steps[] = {"cuMemGetAllocationGranularity", "cuMemAddressReserve", "cuMemCreate", "cuMemMap",
                                    "cuMemSetAccess"};

TEST_EACH(a_failure_at_any_step_of_a_rescue_leaks_nothing, SIMULATED, steps) {
    ck_assert_str_eq(must("CUDASPY_SIM_FAIL=%s:1+ " SHRINK " one_request", steps[_i]), "2\n");
    for (int call = 1; call <= 4; call++) {
        must("CUDASPY_SIM_FAIL=%s:%d " SHRINK " one_request", steps[_i], call);
        must("CUDASPY_SIM_FAIL=%s:%d+ " SHRINK " one_request", steps[_i], call);
    }
}

TEST(a_truncated_buffer_refuses_an_overrun, EITHER) {
    assert_contains(must("CUDASPY_FALLBACK=truncate $RECORD $PROGRAMS/rescues truncated 2>&1"),
                    "truncate: cuMemAlloc(2 GiB) got only");
    ck_assert_str_eq(TEXT(assert_verdict("rescued", NULL), "/failures/0/rescue/mode"), "truncate");
}

TEST(competing_threads_fail_by_themselves_and_finish_under_wait, EITHER) {
    ck_assert_int_eq(shell("$RECORD $PROGRAMS/rescues competing").status, 1);
    assert_contains(TEXT(assert_verdict("working-set-too-large", NULL), "/verdict/advice"), "CUDASPY_FALLBACK=wait");
    must("CUDASPY_FALLBACK=wait $RECORD $PROGRAMS/rescues competing");
    ck_assert_uint_eq(NUMBER(assert_verdict("rescued", NULL), "/processes/0/frees"), 30);
}

TEST(a_hopeless_wait_ends_with_the_original_error, EITHER) {
    const char *out = must("CUDASPY_FALLBACK=wait CUDASPY_WAIT='400 ms' $RECORD $PROGRAMS/rescues hopeless");
    ck_assert(text_starts(out, "2 "));
    ck_assert_int_ge(strtol(out + 2, NULL, 10), 400);
    assert_contains(TEXT(report(""), "/failures/0/rescue/refusal"), "CUDASPY_WAIT");
    must("CUDASPY_FALLBACK=wait CUDASPY_WAIT=1h $RECORD $PROGRAMS/rescues hopeless 1T");
    assert_contains(TEXT(report(""), "/failures/0/rescue/refusal"), "whole card");
}

TEST(fallbacks_are_tried_in_order, EITHER) {
    ck_assert_str_eq(must("CUDASPY_FALLBACK=' Wait, SHRINK' CUDASPY_WAIT=0.2 $RECORD $PROGRAMS/rescues one_request 1G"),
                     "0\n");
    json_object *rescue = at(report(""), "/failures/0/rescue");
    ck_assert_str_eq(TEXT(rescue, "/mode"), "shrink");
    ck_assert_uint_ge(NUMBER(rescue, "/elapsed_us"), 200000);
}

static const char *const block_sizes[] = {"300M", "3M", "256K"};

TEST_EACH(a_limit_acts_as_a_smaller_card, EITHER, block_sizes) {
    ck_assert_str_eq(must("CUDASPY_LIMIT='2 GiB' $RECORD $PROGRAMS/rescues fill %s", block_sizes[_i]), "2048 2048\n");
    json_object *failure = at(report(""), "/failures/0");
    ck_assert_uint_eq(NUMBER(failure, "/total_bytes"), 2 * GIB);
    ck_assert(json_object_get_boolean(at(failure, "/injected")));
    assert_contains(must("$CUDASPY report | tr -s ' \\n' ' '"), "(by the limit)");
}

TEST(a_limit_reproduces_a_verdict_and_shrink_respects_it, EITHER) {
    shell("CUDASPY_LIMIT=3G $RECORD $PROGRAMS/shortages leak");
    assert_verdict("leak", "make_plan");
    must("CUDASPY_LIMIT=3G $RECORD $PROGRAMS/shortages idle_pool");
    must("CUDASPY_LIMIT=2G " SHRINK " reserve_all");
    ck_assert_uint_lt(NUMBER(assert_verdict("rescued", NULL), "/failures/0/rescue/device_bytes"), 1536 * MIB);
}

static const char *const host_modes[] = {"shrink", "swap"};

TEST_EACH(a_leak_that_fills_the_hosts_share_too_is_still_a_leak, SIMULATED, host_modes) {
    shell("CUDASPY_LIMIT=2G CUDASPY_HOST_MAX=1G CUDASPY_FALLBACK=%s $RECORD $PROGRAMS/shortages leak", host_modes[_i]);
    json_object *value = assert_verdict("leak", "make_plan"), *ledger = at(last_failure(value), "/ledger");
    ck_assert_int_lt(ledger_bytes(ledger, "on-host"), -(int64_t)(512 * MIB));
    ck_assert_int_gt(ledger_bytes(ledger, "site"), (int64_t)(2 * GIB));
    ck_assert_uint_gt(NUMBER(value, "/verdict/remedies/0/saves_bytes"), GIB);
}

TEST(the_nth_allocation_fails_on_request, EITHER) {
    ck_assert_str_eq(must("CUDASPY_FAIL=3 $RECORD $PROGRAMS/rescues five"), "00200");
    ck_assert_uint_eq(NUMBER(assert_verdict("recovered", NULL), "/failures/0/requested_bytes"), 3 * MIB);
    ck_assert_str_eq(must("CUDASPY_FAIL=5 $RECORD $PROGRAMS/rescues five"), "00002");
    assert_verdict("injected", "five");
}

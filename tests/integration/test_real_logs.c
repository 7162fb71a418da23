/* Logs that a real GPU wrote, made by scripts/record-logs.sh. Every later release must read them whole. */
#include "support/harness.h"

static const struct {
    const char *file, *verdict, *culprit;
    uint64_t allocations, failures, peak_bytes;
} logs[] = {
    {"folded.cudaspy-pack", "no-oom", NULL, 80000, 0, 87040},
    {"jax_preallocation.cudaspy-pack", "preallocation", "XLA for jax_took_it (shortages.py:75)", 5, 3, 120089265672},
    {"kernel_stack.cudaspy-pack", "kernel-local-memory", "hidden_costs (runtime.cu:77)", 2, 1, 74778738692},
    {"known_calls.cudaspy-pack", "no-oom", NULL, 56, 0, 3146128},
    {"leak.cudaspy-pack", "leak", "make_plan (leak.cu:14)", 390, 1, 149258362271},
    {"neighbour.cudaspy-pack", "other-process", "hold (neighbours.c:19)", 1, 0, 90065928180},
    {"rescued.cudaspy-pack", "rescued", "main (reserve_all.cu:22)", 1, 1, 149557411840},
    {"torch_kept_losses.cudaspy-pack", "leak", "kept_losses (shortages.py:30)", 287, 3, 149420114944},
    {"torch_pinned_segment.cudaspy-pack", "cache-fragmentation", "pinned_segment (shortages.py:52)", 1, 3, 89735036928},
    {"torch_training.cudaspy-pack", "no-oom", NULL, 20, 0, 226756608},
    {"unpacked.cudaspy", "cache-fragmentation", "pinned_segment (shortages.py:52)", 1, 3, 89735036928},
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

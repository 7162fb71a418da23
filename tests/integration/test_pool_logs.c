/* What a real GPU wrote for the jobs of tests/gpu/pool_jobs.py, with JAX 0.11.2 and CuPy 14.2. */
#include "support/harness.h"

static json_object *report_on(const char *job) {
    return report(text_format("$SOURCE/tests/logs/%s.cudaspy-pack", job));
}

/* As each job printed them, from its framework's own statistics. */
static const struct {
    const char *job;
    uint64_t allocations, live_bytes, peak_bytes, pool_bytes;
} figures[] = {
    {"jax_statistics", 463, 3354624, 105263616, 3003121664},
    {"cupy_statistics", 51, 273920, 593920, 1211392},
};

TEST_EACH(a_real_pools_figures_equal_its_frameworks, SIMULATED, figures) {
    json_object *value = report_on(figures[_i].job), *tensors = at(value, "/processes/0/devices/0/tensors");
    ck_assert_str_eq(TEXT(value, "/verdict/name"), "no-oom");
    ck_assert_uint_eq(NUMBER(tensors, "/allocations"), figures[_i].allocations);
    ck_assert_uint_eq(NUMBER(tensors, "/live_bytes"), figures[_i].live_bytes);
    ck_assert_uint_eq(NUMBER(tensors, "/peak_bytes"), figures[_i].peak_bytes);
    ck_assert_uint_eq(NUMBER(tensors, "/reserved_bytes"), figures[_i].pool_bytes);
}

static const struct {
    const char *job, *verdict, *site, *advice;
} answers[] = {
    {"jax_leak", "leak", "jax_leak (pool_jobs.py:70)", "clear history"},
    {"jax_vmap", "oversized-request", "kernel_density (pool_jobs.py:90)", "jax.lax.map"},
    {"jax_undonated", "framework-limit", "flax_training (pool_jobs.py:31)", "donate_argnums"},
    {"jax_starves_cupy", "preallocation", "XLA for jax_starves_cupy (pool_jobs.py:100)", "PREALLOCATE=false"},
    {"cupy_plans", "leak", "spectrum (pool_jobs.py:140)", "get_plan_cache"},
    {"cupy_leak", "leak", "cupy_leak (pool_jobs.py:132)", "clear frames"},
    {"cupy_capped", "framework-limit", "cupy_capped (pool_jobs.py:151)", "set_limit"},
};

TEST_EACH(a_real_pools_shortage_gets_its_verdict_line_and_remedy, SIMULATED, answers) {
    json_object *verdict = at(report_on(answers[_i].job), "/verdict");
    ck_assert_str_eq(TEXT(verdict, "/name"), answers[_i].verdict);
    ck_assert_str_eq(TEXT(verdict, "/site"), answers[_i].site);
    assert_contains(TEXT(verdict, "/advice"), answers[_i].advice);
}

TEST(a_tree_of_arrays_is_one_plain_row, SIMULATED) {
    ck_assert_str_eq(TEXT(last_failure(report_on("jax_undonated")), "/ledger/0/holder"), "moments[]");
}

TEST(a_sweep_that_cupy_survived_met_only_its_idle_pool, SIMULATED) {
    json_object *value = report_on("cupy_sweep_inside");
    ck_assert_str_eq(TEXT(value, "/verdict/name"), "recovered");
    ck_assert_int_gt(ledger_bytes(at(last_failure(value), "/ledger"), "cache-idle"), 4 * GIB);
    assert_lacks(TEXT(value, "/verdict"), "realloc-peak");
}

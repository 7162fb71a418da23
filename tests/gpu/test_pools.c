/* Inside JAX's and CuPy's pools. */
#include "support/pythons.h"

#define JOB "python3 $SOURCE/tests/gpu/pool_jobs.py"
#define SMALL_POOL "XLA_PYTHON_CLIENT_MEM_FRACTION=0.02"

static const struct {
    const char *package, *job;
} counted[] = {{"optax", "jax_statistics"}, {"cupy", "cupy_statistics"}};

TEST_EACH(array_figures_equal_the_frameworks_own, REAL, counted) {
    skip_without_package(counted[_i].package);
    json_object *figures = json_tokener_parse(must(SMALL_POOL " $RECORD " JOB " %s | tail -1", counted[_i].job));
    json_object *tensors = at(report(""), "/processes/0/devices/0/tensors");
    ck_assert_uint_eq(NUMBER(tensors, "/allocations"), NUMBER(figures, "/0"));
    ck_assert_uint_eq(NUMBER(tensors, "/live_bytes"), NUMBER(figures, "/1"));
    ck_assert_uint_eq(NUMBER(tensors, "/peak_bytes"), NUMBER(figures, "/2"));
    ck_assert_uint_eq(NUMBER(tensors, "/reserved_bytes"), NUMBER(figures, "/3"));
}

/* Otherwise XLA chooses its kernels by timing them, and any two runs can differ. The last line has the pool's figures,
 * which depend on when its threads free. */
TEST(jax_computes_the_same, REAL) {
    skip_without_package("optax");
    must("export " SMALL_POOL " XLA_FLAGS='--xla_gpu_autotune_level=0 --xla_gpu_deterministic_ops=true'; " JOB
         " jax_statistics | head -n -1 >plain && $RECORD " JOB
         " jax_statistics | head -n -1 >recorded && test -s plain && diff plain recorded");
}

static const struct {
    const char *package, *settings, *job, *culprit, *verdict;
} shortages[] = {
    {"jax", SMALL_POOL, "jax_leak", "jax_leak", "leak"},
    {"jax", SMALL_POOL, "jax_capped", "jax_capped", "framework-limit"},
    {"jax", SMALL_POOL, "jax_vmap", "jax_vmap", "oversized-request"},
    {"optax", SMALL_POOL, "jax_undonated", "flax_training", "framework-limit"},
    {"jax", "CUDASPY_LIMIT=8G", "jax_starves_cupy", "jax_starves_cupy", "preallocation"},
    {"cupy", "CUDASPY_LIMIT=8G", "cupy_leak", "cupy_leak", "leak"},
    {"cupy", "CUDASPY_LIMIT=8G", "cupy_plans", "cupy_plans", "leak"},
    {"cupy", "", "cupy_capped", "cupy_capped", "framework-limit"},
};

TEST_EACH(a_pools_shortage_gets_its_verdict_and_line, REAL, shortages) {
    skip_without_package(shortages[_i].package);
    must("! %s $RECORD " JOB " %s", shortages[_i].settings, shortages[_i].job);
    const char *line = must("grep -n 'culprit: %s$' $SOURCE/tests/gpu/pool_jobs.py", shortages[_i].culprit);
    ck_assert_uint_eq(NUMBER(assert_verdict(shortages[_i].verdict, NULL), "/verdict/frame/line"),
                      strtoull(line, NULL, 10));
}

/* swap keeps every byte, whatever the kernels touch, the threads do and the driver refuses. */
#include "support/harness.h"
#include "support/records.h"

#define SWAP "CUDASPY_FALLBACK=swap $RECORD $PROGRAMS/swapping"

static const char *const allocators[] = {"plain", "cached", "expandable"};
static const char *const tensor_allocators[] = {"cached", "expandable"};

static void use_allocator(const char *name) {
    compile_once("libc10_cuda.so", "cc -shared -fPIC -isystem $CUDA_INCLUDE $FIXTURES/torch_calls.c $DRIVER");
    setenv("ALLOCATOR", name, 1);
    setenv("CUDASPY_RESERVE", "40M", 1);
    setenv("CUDASPY_SIM_GPUS", "2G", 1);
    setenv("CUDASPY_SIM_PENDING", "1", 1);
}

static struct cudaspy_swap totals(void) {
    return last_record(CUDASPY_SWAP_TOTALS).swap;
}

TEST_EACH(many_threads_with_hidden_pointers_keep_every_byte, EITHER, allocators) {
    use_allocator(allocators[_i]);
    ck_assert_int_eq(shell("$PROGRAMS/swapping many_threads").status, 1);
    /* Whether a run moves memory depends on its threads' timing, and only those that do count. */
    uint64_t wanted = scaled("SWAP_SEEDS", 2), moving_runs = 0;
    for (unsigned seed = 1; moving_runs < wanted && seed <= 4 * wanted; seed++) {
        must("rm -f *.cudaspy; CUDASPY_SIM_PENDING=%u " SWAP " many_threads %u 200", seed, seed);
        moving_runs += totals().in_bytes > 0 && totals().out_bytes > 0;
    }
    ck_assert_uint_eq(moving_runs, wanted);
}

static const char *const steps[] = {"cuMemCreate",         "cuMemAddressReserve", "cuMemMap",       "cuMemSetAccess",
                                    "cuMemUnmap",          "cuMemcpyAsync",       "cuStreamCreate", "cuStreamWaitEvent",
                                    "cuStreamSynchronize", "cuEventCreate",       "cuEventRecord",  "cuEventQuery",
                                    "cuCtxRecordEvent",    "cuCtxPushCurrent",    "cuLaunchKernel"};

TEST_EACH(a_failure_at_any_step_of_a_move_loses_no_byte_and_leaks_nothing, SIMULATED, steps) {
    use_allocator("plain");
    for (unsigned run = 0; run < scaled("SWAP_SEEDS", 1) * COUNT_OF(allocators); run++)
        must("ALLOCATOR=%s CUDASPY_SIM_FAIL=%s:%u%% " SWAP " many_threads %u 30",
             allocators[run % COUNT_OF(allocators)], steps[_i], 5 + (run + _i) % 4 * 2, run);
}

TEST(a_driver_that_cannot_compile_the_copy_kernel_still_swaps, SIMULATED) {
    use_allocator("cached");
    must("CUDASPY_SIM_FAIL=cuModuleLoadData:1 " SWAP " stale_pointers");
    ck_assert_uint_gt(totals().out_bytes, 0);
}

TEST(the_simulated_driver_faults_when_memory_is_unmapped_under_work, SIMULATED) {
    use_allocator("expandable");
    assert_contains(shell("$PROGRAMS/swapping careless").err, "unmapped under pending work");
}

TEST_EACH(a_loop_moves_little_more_than_what_does_not_fit, SIMULATED, allocators) {
    use_allocator(allocators[_i]);
    must("CUDASPY_SIM_HOST_DELAY=300ms " SWAP " loop 640 20");
    json_object *value = assert_verdict("rescued", NULL), *swap = at(value, "/processes/0/swap");
    ck_assert_str_eq(TEXT(last_failure(value), "/rescue/mode"), "swap");
    /* With the 832 MiB that make the card small. */
    ck_assert_uint_eq(NUMBER(swap, "/true_peak_bytes"), 1632 * MIB);
    ck_assert_uint_eq(NUMBER(swap, "/per_step/launches"), 21);
    /* 160 MiB are over. Moving out what was used longest ago would bring in all 800 MiB in each round. */
    ck_assert_uint_ge(NUMBER(swap, "/per_step/in_bytes"), 160 * MIB);
    ck_assert_uint_le(NUMBER(swap, "/per_step/in_bytes"), 300 * MIB);
    assert_contains(TEXT(value, "/verdict/summary"), "`swap` carried a peak of 1.6 GiB");
    assert_contains(TEXT(value, "/verdict/summary"), "In each step it moved");
}

/* swap times the kernel once to learn that, and on a busy machine one timing can be long. */
TEST_EACH(what_a_loop_only_streams_through_stays_where_it_is, SIMULATED, allocators) {
    use_allocator(allocators[_i]);
    uint64_t least_bytes = UINT64_MAX, most_bytes = 2 * (800 * MIB);
    for (int tries = 0; tries < 5 && least_bytes > most_bytes; tries++) {
        must("rm -f *.cudaspy; " SWAP " loop 640 20");
        least_bytes = min_of(least_bytes, totals().in_bytes);
    }
    ck_assert_uint_le(least_bytes, most_bytes);
}

TEST(a_job_that_is_too_large_is_offered_swap_with_its_cost, SIMULATED) {
    shell("CUDASPY_SIM_GPUS=4G $RECORD $PROGRAMS/piles sawtooth");
    assert_contains(TEXT(report(""), "/verdict/advice"), "CUDASPY_FALLBACK=swap: ");
    assert_contains(TEXT(report(""), "/verdict/advice"), "more a step");
}

TEST_EACH(a_job_that_fits_is_never_stopped, EITHER, allocators) {
    use_allocator(allocators[_i]);
    assert_lacks(must(SWAP " loop 840 2 2>&1"), "swap:");
    ck_assert_uint_eq(LENGTH(assert_verdict("no-oom", NULL), "/failures"), 0);
}

TEST_EACH(idle_gaps_in_a_cache_move_out_once, SIMULATED, tensor_allocators) {
    use_allocator(tensor_allocators[_i]);
    must(SWAP " gaps");
    ck_assert_uint_le(totals().out_bytes, 100 * MIB);
}

TEST(a_cache_is_freed_only_when_the_card_would_refuse_it_and_that_may_help, SIMULATED) {
    use_allocator("cached");
    /* The room and the reserve hold 240 MiB. Here no refusal frees anything, so they grow rarer. */
    ck_assert_str_eq(must(SWAP " growing_cache 0"), "240 280 360 440 520 600 720 ");
    /* With 440 MiB of tensors, a cache of half as much again is worth keeping. */
    ck_assert_str_eq(must(SWAP " growing_cache 10"), "240 640 760 ");
}

static const struct {
    const char *allocator, *mode;
    enum where where;
} awkward[] = {
    {"cached", "graph_copies", EITHER},
    {"cached", "graph_temporary", EITHER},
    {"expandable", "graph_temporary", EITHER},
    {"cached", "stale_pointers", EITHER},
    {"expandable", "stale_pointers", EITHER},
    {"cached", "never_idle", EITHER},
    {"cached", "make_way", EITHER},
    {"cached", "room_returns", EITHER},
    {"plain", "shared", EITHER},
    {"expandable", "shared", EITHER},
    {"cached", "reset", EITHER},
    {"plain", "deep_stacks", EITHER},
    {"cached", "peer", SIMULATED},
};

TEST_EACH(awkward_programs_keep_every_byte, EITHER, awkward) {
    if (on_real_gpu && awkward[_i].where == SIMULATED)
        skip("it needs two GPUs");
    use_allocator(awkward[_i].allocator);
    must("CUDASPY_SIM_GPUS=2G,2G " SWAP " %s", awkward[_i].mode);
    ck_assert_uint_gt(totals().stops, 0);
}

TEST(legacy_ipc_fails_with_a_note, EITHER) {
    use_allocator("plain");
    assert_contains(must(SWAP " shared 2>&1"), "cuIpcGetMemHandle cannot share memory that swap manages");
}

TEST(past_the_host_cap_the_program_gets_an_ordinary_error, EITHER) {
    use_allocator("plain");
    /* The room, the cap, and in the end the reserve. */
    ck_assert_str_eq(must("CUDASPY_HOST_MAX=400M " SWAP " until_refused"), "640\n");
    assert_contains(TEXT(last_failure(report("")), "/rescue/refusal"), "CUDASPY_HOST_MAX");
}

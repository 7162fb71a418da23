/* Every verdict has a program that earns it and a near miss that must not. */
#include "support/harness.h"

struct scenario {
    const char *command, *verdict;
    const char *culprit; /* its function, or NULL if no line is to blame */
    const char *words;   /* that the report must have, or NULL */
};

static const struct scenario scenarios[] = {
    {"shortages healthy", "no-oom"},
    {"shortages leak_without_failure", "no-oom", NULL, "has not yet filled the card"},
    {"shortages leak", "leak", "make_plan", "freed none"},
    {"shortages leak_between_launches", "leak", "make_plan", "inferred"},
    {"shortages small_leak_beside_large_buffer", "leak", "make_plan"},
    {"shortages retry_then_leak", "leak", "make_plan"},
    {"neighbours leak_beside_small_neighbour", "leak", "make_plan"},
    {"shortages one_way_load", "working-set-too-large", "load_layer", "how much more was to come is unknown"},
    {"piles plateau_then_long_prompt", "working-set-too-large", NULL, "should have been freed, it is a leak"},
    {"piles sawtooth", "working-set-too-large"},
    {"piles load_then_kernels_then_cache", "working-set-too-large"},
    {"piles sawtooth_with_one_long_step", "working-set-too-large"},
    {"piles leak_with_one_late_free", "leak", "leak_with_one_late_free"},
    {"piles leak_after_two_clean_rounds", "leak", "leak_after_two_clean_rounds", "inferred"},
    {"piles leak_that_reads_free_memory", "leak", "make_plan"},
    {"piles fills_while_another_thread_works", "leak", "make_plan", "the job is too large instead"},
    {"shortages checks_once", "working-set-too-large", "checks_once", "that line then got a smaller block"},
    {"piles leak_that_ignores_errors", "leak", "leak_that_ignores_errors", "freed none"},
    {"piles leak_with_one_long_life", "leak", "leak_with_one_long_life", "frees some"},
    {"piles leak_of_three", "leak", "make_plan", "[leak, inferred]"},
    {"piles leak_by_one_caller", "leak", "image", "Most were for sharpen (piles.c:"},
    {"piles ring 12", "working-set-too-large"},
    {"piles ring 500", "working-set-too-large"},
    {"piles backlog", "leak", "backlog", "put a bound on it"},
    {"piles load_weights", "leak", "make_plan", "[leak, inferred]"},
    {"piles download_results", "leak", "make_plan", "[leak, inferred]"},
    {"piles recursion", "working-set-too-large", "descend", "should have been freed, it is a leak"},
    {"piles staged_fill_then_cache", "working-set-too-large", "make_plan", "should have been freed, it is a leak"},
    {"shortages leak_contexts", "leak", "leak_contexts", "contexts on this GPU"},
    {"shortages ignored_probe_then_shortage", "working-set-too-large", "solve"},
    {"shortages fills_the_card_and_works", "recovered", NULL, "carried on without it"},
    {"shortages three_arrays", "working-set-too-large", "three_arrays", "free that first"},
    {"shortages stale_reading", "asked-for-all-free", "solve"},
    {"shortages all_free_after_a_small_block", "asked-for-all-free", "solve"},
    {"shortages too_small_a_margin", "working-set-too-large", "load_layer", "no card will do"},
    {"shortages three_growing_arrays", "realloc-peak", "three_growing_arrays", "inferred"},
    {"shortages oversized", "oversized-request", "solve"},
    {"shortages nearly_the_card", "working-set-too-large", "solve"},
    {"shortages negative_size", "bogus-size", "solve", "-1794967296"},
    {"shortages absurd_size", "bogus-size", "solve"},
    {"shortages all_free", "asked-for-all-free", "solve", "CUDASPY_FALLBACK=shrink"},
    {"shortages more_than_free", "working-set-too-large"},
    {"shortages small_survivors", "fragmentation", "take_survivors"},
    {"shortages whole_page_holes", "working-set-too-large"},
    {"shortages just_over_a_page", "rounding-waste", "load_layer"},
    {"shortages exactly_a_page", "working-set-too-large"},
    {"shortages growing_buffer", "realloc-peak", "grow_list"},
    {"shortages growing_past_the_card", "working-set-too-large"},
    {"shortages modest_kernel", "working-set-too-large"},
    {"shortages pinned_beside_full_card", "working-set-too-large"},
    {"shortages idle_pool", "no-oom"},
    {"shortages idle_graph_memory", "no-oom"},
    {"neighbours crowded_by_idle_pool", "pool-retention", "hold_in_pool", "cudaMemPoolTrimTo"},
    {"shortages busy_pool", "working-set-too-large"},
    {"shortages back_off", "recovered"},
    {"shortages retry_then_abort", "recovered", NULL, "another cause"},
    {"shortages hopeless_retries", "working-set-too-large"},
    {"shortages unchecked", "oversized-request", "unchecked", "at once"},
    {"neighbours crowded", "other-process", NULL, "neighbours (pid"},
    {"neighbours crowded_by_recorded", "other-process", "hold"},
    {"neighbours crowded_by_orphan", "other-process", NULL, "kill"},
    {"neighbours no_room_for_context", "other-process", NULL, "cuDevicePrimaryCtxRetain"},
    {"neighbours too_large_beside_small_neighbour", "working-set-too-large"},
    {"neighbours strays 3", "stray-contexts"},
    {"neighbours strays 1", "other-process"},
};

/* A sanitizer needs all the address space, and hides the C library's dlsym. */
static const struct scenario limited_scenarios[] = {
    {"shortages pin_staging_buffer", "pinned-host-memory", "pin_staging_buffer"},
    {"shortages address_limit", "address-space-limit", "solve", "ulimit -v"},
    {"shortages address_limit_at_start", "address-space-limit", NULL, "cuInit"},
    {"shortages generous_address_limit", "working-set-too-large"},
    {"shortages hidden_holder", "unexplained"},
};

static const struct scenario kernel_scenarios[] = {
    {"shortages kernel_took_it", "kernel-local-memory", "run_kernel", "deep_stack"},
    {"shortages kernel_needs_it", "kernel-local-memory", "run_kernel", "deep_stack"},
};

static json_object *check_scenario(const struct scenario *scenario) {
    shell("$RECORD $PROGRAMS/%s", scenario->command);
    json_object *value = assert_verdict(scenario->verdict, scenario->culprit);
    if (scenario->words)
        assert_contains(must("$CUDASPY report | tr -s ' \\n' ' '"), scenario->words);
    if (LENGTH(value, "/failures") && strcmp(scenario->verdict, "unexplained") != 0)
        ck_assert_uint_le((uint64_t)llabs(ledger_bytes(at(last_failure(value), "/ledger"), "unattributed")),
                          NUMBER(last_failure(value), "/total_bytes") / 100);
    return value;
}

static void check_on_cards(const struct scenario *scenario, const char *sizes) {
    for (size_t length = 0; (length = list_next(&sizes, length)) > 0;) {
        must("rm -f *.cudaspy .cards");
        setenv("CUDASPY_SIM_GPUS", text_format("%.*s", (int)length, sizes), 1);
        check_scenario(scenario);
        if (on_real_gpu)
            return;
    }
}

TEST_EACH(each_program_gets_its_verdict, EITHER, scenarios) {
    check_on_cards(&scenarios[_i], "4G 11264M 80G");
}

TEST_EACH(a_second_page_that_the_driver_keeps_changes_no_verdict, SIMULATED, scenarios) {
    setenv("CUDASPY_SIM_SECOND_PAGE", "1", 1);
    check_on_cards(&scenarios[_i], "4G 4098M");
}

TEST_EACH(limits_outside_the_card_are_told_from_the_card, EITHER, limited_scenarios) {
    skip_under_sanitizers();
    if (strstr(limited_scenarios[_i].command, "address_limit"))
        skip_under_emulation();
    check_on_cards(&limited_scenarios[_i], "4G 80G");
}

TEST_EACH(a_kernels_stack_is_named, EITHER, kernel_scenarios) {
    check_on_cards(&kernel_scenarios[_i], "24G 80G");
}

static const struct {
    const char *cards;
    struct scenario scenario;
} card_scenarios[] = {
    {"16G,16G", {"neighbours crowded", "wrong-device", "solve", "GPU 1 stood idle"}},
    {"16G,16G", {"neighbours both_cards_crowded", "other-process"}},
    {"16G,16G", {"shortages leak", "leak"}},
    {"16G,16G", {"shortages one_way_load", "working-set-too-large"}},
    {"4G,24G", {"shortages one_way_load", "wrong-device", NULL, "smaller GPU 0"}},
    {"4G,24G", {"shortages oversized", "oversized-request", "solve", "on GPU 1, which stood idle"}},
    {"16G,16G", {"neighbours strays 3 1", "stray-contexts", NULL, "on other GPUs"}},
};

TEST_EACH(a_second_card_changes_the_verdict_only_when_it_would_help, SIMULATED, card_scenarios) {
    setenv("CUDASPY_SIM_GPUS", card_scenarios[_i].cards, 1);
    check_scenario(&card_scenarios[_i].scenario);
}

/* The simulated driver's pools have no chunks to pin. */
TEST(a_pool_that_live_blocks_pin_is_not_told_to_trim, REAL) {
    json_object *value = check_scenario(&(struct scenario){"shortages pool_with_survivors", "pool-retention",
                                                           "pool_with_survivors", "pool of their own"});
    assert_lacks(TEXT(value, "/verdict/advice"), "TrimTo");
}

TEST(an_idle_card_that_is_not_permitted_is_not_advised, SIMULATED) {
    setenv("CUDASPY_SIM_GPUS", "16G,16G", 1);
    setenv("CUDA_VISIBLE_DEVICES", "1", 1);
    json_object *value = check_scenario(&(struct scenario){"neighbours crowded", "other-process"});
    assert_contains(TEXT(value, "/processes/0/devices/0/bus_id"), ":02:");
}

TEST(a_block_refused_with_room_gets_its_bounds, SIMULATED) {
    setenv("CUDASPY_SIM_GPUS", "8G", 1);
    setenv("CUDASPY_SIM_LARGEST", "2G", 1);
    check_scenario(&(struct scenario){"shortages refused_with_room", "fragmentation", "solve",
                                      "between 1 GiB (granted in this run) and 4 GiB"});
}

TEST(halving_blocks_show_each_step_and_what_was_stranded, EITHER) {
    setenv("CUDASPY_SIM_GPUS", "4G", 1);
    shell("$RECORD $PROGRAMS/shortages halving 800M");
    json_object *steps = at(report(""), "/processes/0/devices/0/steps");
    size_t count = json_object_array_length(steps);
    ck_assert_uint_ge(count, 5);
    ck_assert_uint_eq(NUMBER(steps, "/0/requested_bytes"), 800 * MIB);
    ck_assert(json_object_get_boolean(at(steps, "/%zu/failed", count - 1)));
    assert_contains(must("$CUDASPY report --full"), "stranded");
}

static const char *const blindfolds[] = {"CUDASPY_SIM_NO_NVML=1", "CUDASPY_SIM_PID_OFFSET=4000000"};

TEST_EACH(others_bytes_are_given_when_they_cannot_be_named, SIMULATED, blindfolds) {
    shell("%s $RECORD $PROGRAMS/neighbours crowded", blindfolds[_i]);
    json_object *value = assert_verdict("other-process", NULL);
    int64_t held_bytes = (int64_t)(80 * GIB / 100 * 60 + 526 * MIB);
    ck_assert_int_le(llabs(ledger_bytes(at(value, "/failures/0/ledger"), "other-process") - held_bytes), 32 * MIB);
    assert_contains(TEXT(value, "/notes"), _i ? "another namespace" : "NVML was not available");
    assert_lacks(TEXT(value, "/failures/0/ledger"), "neighbours");
}

TEST_EACH(a_process_alone_does_not_take_itself_for_a_stranger, SIMULATED, blindfolds) {
    shell("%s $RECORD $PROGRAMS/shortages one_way_load", blindfolds[_i]);
    ck_assert_int_eq(
        ledger_bytes(at(assert_verdict("working-set-too-large", NULL), "/failures/0/ledger"), "other-process"), 0);
}

TEST(unloaded_modules_do_not_hide_a_neighbour, EITHER) {
    shell("CUDASPY_SIM_NO_NVML=1 $RECORD $PROGRAMS/neighbours crowded_after_unloading_modules");
    ck_assert_int_lt(ledger_bytes(at(assert_verdict("other-process", NULL), "/failures/0/ledger"), "context"), GIB);
}

TEST(managed_memory_is_not_surely_on_the_card, SIMULATED) {
    shell("CUDASPY_SIM_NO_NVML=1 $RECORD $PROGRAMS/neighbours crowded_beside_managed_memory");
    json_object *verdict = at(report(""), "/verdict");
    ck_assert_str_eq(TEXT(verdict, "/basis"), "inferred");
    assert_contains(TEXT(verdict, "/summary"), "may be another process's");
}

TEST(a_load_that_is_then_put_to_work_is_no_leak, SIMULATED) {
    must("$RECORD $PROGRAMS/piles staged_fill_then_work && $CUDASPY report --fail-on leak");
}

TEST(a_buffer_class_is_passed_over_for_its_user, SIMULATED) {
    skip_under_sanitizers();
    shell("$RECORD python3 $FIXTURES/arrays.py");
    ck_assert_uint_eq(NUMBER(assert_verdict("leak", "step"), "/verdict/frame/line"),
                      strtoull(must("grep -n 'the culprit' $FIXTURES/arrays.py"), NULL, 10));
}

TEST(waiting_is_not_advised_for_memory_that_is_taken_again, SIMULATED) {
    shell("$RECORD $PROGRAMS/piles fails_while_another_thread_works");
    assert_lacks(TEXT(assert_verdict("working-set-too-large", NULL), "/verdict/advice"), "=wait");
}

TEST(a_context_refused_without_nvml_is_put_down_to_others, SIMULATED) {
    skip_under_sanitizers();
    shell("CUDASPY_SIM_NO_NVML=1 $RECORD $PROGRAMS/neighbours no_room_for_context");
    ck_assert_str_eq(TEXT(assert_verdict("other-process", NULL), "/verdict/basis"), "inferred");
}

TEST(a_real_neighbour_is_sized_from_another_pid_namespace, REAL) {
    if (shell("unshare --pid --fork --mount-proc true").status != 0)
        skip("pid namespaces are not permitted");
    shell("unshare --pid --fork --mount-proc $RECORD $PROGRAMS/neighbours crowded");
    json_object *failure = at(assert_verdict("other-process", NULL), "/failures/0");
    ck_assert_uint_ge((uint64_t)ledger_bytes(at(failure, "/ledger"), "other-process"),
                      NUMBER(failure, "/total_bytes") / 100 * 60);
}

TEST_TIMES(the_page_model_predicts_the_drivers_figure, EITHER, 4) {
    int64_t drop_bytes = strtoll(must("$RECORD $PROGRAMS/families footprint %d", _i + 1), NULL, 10);
    json_object *device = at(report(""), "/processes/0/devices/0");
    ck_assert_int_le(llabs((int64_t)NUMBER(device, "/end/footprint_bytes") - drop_bytes), GPU_PAGE_BYTES);
    ck_assert_uint_gt(NUMBER(device, "/peak_trapped_bytes"), 0);
}

TEST(a_retry_loop_is_counted_whole_and_snapshotted_sparingly, SIMULATED) {
    shell("$RECORD $PROGRAMS/shortages hopeless_retries 20000");
    json_object *value = assert_verdict("working-set-too-large", NULL);
    ck_assert_uint_eq(NUMBER(value, "/processes/0/failures"), 20000);
    ck_assert_uint_lt(strtoull(must("cat *.cudaspy | wc -c"), NULL, 10), 800000);
}

TEST(gpus_lists_holders_without_making_a_context, EITHER) {
    const char *listing = must("mkfifo alive; $PROGRAMS/neighbours hold 10 <alive >ready & exec 3>alive; "
                               "until [ -s ready ]; do sleep 0.02; done; $CUDASPY gpus --json; $CUDASPY gpus >&2");
    json_object *value = json_tokener_parse(listing), *card = at(value, "/gpus/0");
    ck_assert_uint_eq(LENGTH(card, "/holders"), 1);
    ck_assert_str_eq(TEXT(card, "/holders/0/name"), "neighbours");
    ck_assert_uint_lt(NUMBER(card, "/free_bytes"), NUMBER(card, "/total_bytes") / 10 * 9);
    assert_contains(TEXT(card, "/uuid"), "GPU-");
    json_object_put(value);
}

TEST(probe_finds_the_largest_block_and_gives_all_back, EITHER) {
    setenv("CUDASPY_SIM_GPUS", "2601660416", 1);
    setenv("CUDASPY_SIM_LARGEST", "1341915136", 1);
    struct result result = shell("$CUDASPY probe --json --start '700M, 1.2 gb'");
    assert_contains(result.err, "filling GPU 0 for a moment");
    json_object *value = json_tokener_parse(result.out);
    uint64_t free_bytes = NUMBER(value, "/free_bytes");
    /* A real driver keeps back one page or two. */
    uint64_t kept_back = (on_real_gpu ? free_bytes : 1341915136) / GPU_PAGE_BYTES * GPU_PAGE_BYTES -
                         NUMBER(value, "/largest_block_bytes");
    ck_assert_uint_le(kept_back, on_real_gpu ? 2 * GPU_PAGE_BYTES : 0);
    ck_assert_uint_eq(NUMBER(value, "/free_after_bytes"), free_bytes);
    ck_assert_uint_lt(NUMBER(value, "/runs/1/stranded_bytes"), 3 * GPU_PAGE_BYTES);
    json_object_put(value);
}

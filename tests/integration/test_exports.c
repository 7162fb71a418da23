/* Each export is read by its consumer, and its totals are the report's. */
#include "support/harness.h"

static uint64_t record_and_find_peak(void) {
    must("cp $PROGRAMS/families '=a\"b;\\c'; $RECORD sh -c 'exec ./=a* footprint'");
    return NUMBER(report(""), "/processes/0/peak_bytes");
}

static uint64_t python_number(const char *program) {
    write_file("read.py", program);
    return strtoull(must("python3 read.py"), NULL, 10);
}

TEST(folded_stacks_sum_to_the_peak, SIMULATED) {
    uint64_t peak_bytes = record_and_find_peak();
    assert_contains(must("$CUDASPY export --format Folded | tee out"), ";footprint (families.c:");
    ck_assert_uint_eq(python_number("print(sum(int(line.split()[-1]) for line in open('out')))"), peak_bytes);
}

TEST(csv_is_safe_and_sums_to_the_peak, SIMULATED) {
    uint64_t peak_bytes = record_and_find_peak();
    must("$CUDASPY export --format csv -o out");
    ck_assert_uint_eq(
        python_number(
            "import csv\nrows = list(csv.DictReader(open('out', newline='')))\n"
            "assert rows[0]['program'] == '\\'=a\"b;\\\\c'\nprint(sum(int(row['bytes_at_peak']) for row in rows))"),
        peak_bytes);
}

TEST(the_trace_keeps_the_peak, SIMULATED) {
    uint64_t peak_bytes = record_and_find_peak();
    must("$CUDASPY export --format perfetto -o out");
    ck_assert_uint_eq(
        python_number(
            "import json\nprint(max(event['args']['bytes'] for event in json.load(open('out'))['traceEvents'] "
            "if event['name'] == 'GPU 0 live'))"),
        peak_bytes);
}

TEST(the_snapshot_has_every_process_of_a_large_job, SIMULATED) {
    must(
        "$RECORD sh -c 'for rank in $(seq 20); do $PROGRAMS/traps plain 1; done' && $CUDASPY export -f pytorch -o out");
    ck_assert_uint_eq(python_number("import pickle\nprint(len(pickle.load(open('out', 'rb'))['segments']))"), 20);
}

TEST(the_snapshots_blocks_tile_their_segments, SIMULATED) {
    uint64_t peak_bytes = record_and_find_peak();
    must("$CUDASPY export --format pytorch -o out");
    ck_assert_uint_eq(
        python_number("import pickle\nlive = 0\nfor segment in pickle.load(open('out', 'rb'))['segments']:\n"
                      "    at = segment['address']\n    for block in segment['blocks']:\n"
                      "        assert block['address'] == at\n        at += block['size']\n"
                      "        live += block['size'] * (block['state'] == 'active_allocated')\n"
                      "    assert at == segment['address'] + segment['total_size']\nprint(live)"),
        peak_bytes);
}

TEST(pprof_reads_the_profile, SIMULATED) {
    skip_without("go");
    uint64_t peak_bytes = record_and_find_peak();
    const char *top = must("$CUDASPY export --format pprof -o out && go tool pprof -top -unit=B -lines out");
    assert_contains(top, text_format("of %" PRIu64 "B total", peak_bytes));
    assert_contains(top, "families.c:");
}

TEST(promtool_accepts_the_metrics, SIMULATED) {
    skip_without("promtool");
    uint64_t peak_bytes = record_and_find_peak();
    assert_contains(
        must("$CUDASPY export --format prometheus -o out && promtool check metrics <out && grep ^cudaspy_peak out"),
        text_format("} %" PRIu64 "\n", peak_bytes));
}

TEST(an_export_can_be_of_the_failure_or_the_exit, SIMULATED) {
    must("$RECORD $PROGRAMS/shortages back_off");
    ck_assert_str_eq(must("$CUDASPY export -f folded --at failure"), "");
    assert_contains(must("$CUDASPY export -f folded --at exit"), "back_off");
    ck_assert_int_eq(shell("$CUDASPY export -f folded -o /dev/full").status, 2);
}

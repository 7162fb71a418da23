/* A log on a file system with a cache of its own, as on a cluster. bindfs shows the directory `server` as `client`, so
 * what is read from `server` is what another host would get. */
#include "support/harness.h"

static const char *while_mounted(const char *command) {
    skip_under_emulation();
    skip_under_sanitizers();
    skip_without("bindfs");
    if (shell("mkdir server client && bindfs --no-allow-other server client").status != 0)
        skip("FUSE cannot be mounted here");
    return must("trap 'fusermount -uz client' EXIT; export CUDASPY_DIR=client; %s", command);
}

TEST_TIMES(another_host_finds_every_call_that_returned_before_a_kill, SIMULATED, 2) {
    const char *count = while_mounted(text_format(
        "CUDASPY_LOG_MAX=%s $RECORD $PROGRAMS/logging killed_after 150000; cp -r server seen", _i ? "1M" : "1G"));
    ck_assert_str_eq(count, "150000\n");
    json_object *process = at(report("seen"), "/processes/0");
    ck_assert_str_eq(TEXT(process, "/ended"), "abrupt");
    ck_assert_uint_eq(NUMBER(process, "/allocations"), 150000);
    ck_assert_uint_eq(NUMBER(process, "/frees"), 150000);
    ck_assert((NUMBER(process, "/folded_until_us") > 0) == _i);
}

TEST(a_record_takes_no_system_call_there, SIMULATED) {
    uint64_t writes = strtoull(while_mounted("$RECORD $PROGRAMS/logging counts_writes 10000"), NULL, 10);
    ck_assert_uint_lt(writes, 20);
}

TEST(another_host_can_read_the_log_from_the_start, SIMULATED) {
    while_mounted("$RECORD $PROGRAMS/logging copies_the_servers_files");
    ck_assert_str_eq(TEXT(report("seen"), "/processes/0/program"), "logging");
}

/* NFS would make the program wait for the rest. */
TEST(a_fold_closes_a_log_that_has_nearly_all_been_sent, SIMULATED) {
    skip_under_emulation();
    skip_under_sanitizers();
    must("cc -D_GNU_SOURCE -shared -fPIC -o nfs.so $FIXTURES/seems_nfs.c -ldl && CUDASPY_LOG_MAX=8M "
         "LD_PRELOAD=$LIBRARY:$PWD/nfs.so $PROGRAMS/traps plain 1200000 2>closed");
    const char *folds =
        must("awk '$3 == \"unsent\" && $1 > 4e6 {print ($2 < 4e5 ? \"little\" : $2)}' closed | head -2");
    ck_assert_str_eq(folds, "little\nlittle\n");
}

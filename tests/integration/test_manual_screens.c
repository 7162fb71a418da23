/* The parts of reports that the manual's tutorial and its page on fallbacks quote. */
#include "support/harness.h"

/* A line of dots stands for what is left out, and the pid and the time differ from run to run. */
static void assert_quotes(const char *page, const char *report) {
    write_file("report", report);
    must("awk '/^Out of memory/ {on = 1} /^```/ {on = 0} on' $SOURCE/docs/%s | grep -vE '^([.]{3}$| +pid )' >quoted",
         page);
    ck_assert_str_eq(shell("grep -vxFf report quoted").out, "");
}

TEST(the_first_diagnosis_quotes_the_demo, SIMULATED) {
    skip_under_sanitizers();
    assert_quotes("first-diagnosis.md", shell("$CUDASPY run -- $BUILD/examples/leak_driver_api").err);
}

TEST(the_page_on_fallbacks_quotes_a_real_run, SIMULATED) {
    assert_quotes("fallbacks.md", must("$CUDASPY report $SOURCE/tests/logs/fine_tune_swapped.cudaspy-pack"));
}

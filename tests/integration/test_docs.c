/* The manual says what the program does. */
#include "common/options.h"
#include "diagnose/verdict.h"
#include "support/harness.h"

TEST(the_reference_has_every_option_and_flag, SIMULATED) {
    const char *page = must("cat $SOURCE/docs/commands.md");
    for (const struct option_row *row = option_rows; row < option_rows + COUNT_OF(option_rows); row++)
        assert_contains(
            page, text_format("| `%s` | `--%s` | %s | %s |", row->variable, row->flag, row->meaning, row->documented));
    const char *commands = must("$CUDASPY --help | sed -n '/^Commands:/,/^$/s/^  \\([a-z]*\\) .*/\\1/p' | grep -v run");
    ck_assert_uint_eq(count_lines(commands), 11);
    for (size_t length = 0; (length = list_next(&commands, length)) > 0;)
        ck_assert_str_eq(
            must("grep '^| `%.*s[ `].*|.*|.*|' $SOURCE/docs/commands.md | cut -d'|' -f4 | "
                 "{ grep -oE -- '--[a-z-]+' || true; }",
                 (int)length, commands),
            must("$CUDASPY %.*s --help | grep -oE -- '^  (-., )?--[a-z-]+' | grep -oE -- '--[a-z-]+' | sed /help/d",
                 (int)length, commands));
}

TEST(every_verdict_and_ledger_row_is_explained, SIMULATED) {
    const char *page = must("cat $SOURCE/docs/verdicts.md");
    for (const char *const *name = verdict_names(); *name; name++)
        assert_contains(page, text_format("`%s`", *name));
    for (size_t kind = 0; kind < ROW_KIND_COUNT; kind++)
        assert_contains(page, text_format("`%s`", row_kind_names[kind]));
}

TEST(the_first_diagnosis_works_as_written, SIMULATED) {
    skip_under_sanitizers();
    struct result result =
        shell("ln -s $BUILD build; sed -n '/^```sh/,/^```/{/```/!p}' $SOURCE/docs/first-diagnosis.md | sh");
    ck_assert_int_eq(result.status, 1);
    assert_contains(result.out, "Out of memory: a leak");
    assert_contains(result.out, "Wrote report.html");
    assert_contains(
        result.out,
        must("grep -o 'make_plan (leak_driver_api.c:[0-9]*)' $SOURCE/docs/first-diagnosis.md | tr -d '\\n'"));
}

/* The first block, `make demo` and `make test`, is what .ci/run runs. */
TEST(the_readmes_commands_work_as_written, SIMULATED) {
    skip_under_sanitizers();
    must("mkdir bin && ln -s $CUDASPY bin/cudaspy && ln -s $(command -v python3) bin/python && cp $PROGRAMS/shortages "
         ". && "
         "printf '#!/bin/sh\\nexec ./shortages leak\\n' >app && chmod +x app");
    write_file("train.py", "import ctypes\nctypes.CDLL('libcuda.so.1').cuInit(0)\n");
    const char *text =
        shell("export PATH=$PWD/bin:$PATH LD_LIBRARY_PATH=$LD_LIBRARY_PATH:${LIBRARY%%/*} CUDASPY_HOST_MAX=1G; "
              "sed -n '/^## Use/,/^## /p' $SOURCE/README.md | sed -n '/^```sh/,/^```/{/```/!p}' | sh 2>&1")
            .out;
    static const char *const in_order[] = {"[no-oom,",          "recording to", "Out of memory: a leak",
                                           "Wrote report.html", "swap",         "too large"};
    for (size_t index = 0; index < COUNT_OF(in_order); index++) {
        assert_contains(text, in_order[index]);
        text = strstr(text, in_order[index]);
    }
}

static const struct {
    const char *page, *log;
    int number;
} screens[] = {
    {"README.md", "fine_tune", 1},
    {"docs/verdicts.md", "train_regressor", 1},
    {"docs/verdicts.md", "generation", 2},
    {"docs/verdicts.md", "kept_losses", 3},
};

TEST_EACH(the_manual_shows_real_reports, SIMULATED, screens) {
    assert_contains(must("$CUDASPY report $SOURCE/tests/logs/%s.cudaspy-pack", screens[_i].log),
                    must("awk '/^Out of memory/ {on = ++seen == %d} /^```/ {on = 0} on' $SOURCE/%s | grep ''",
                         screens[_i].number, screens[_i].page));
}

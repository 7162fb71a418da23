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
    ck_assert_uint_eq(count_lines(commands), 8);
    for (size_t length = 0; (length = list_next(&commands, length)) > 0;)
        ck_assert_str_eq(
            must("grep '^| `%.*s[ `].*|.*|.*|' $SOURCE/docs/commands.md | cut -d'|' -f4 | grep -oE -- '--[a-z-]+'",
                 (int)length, commands),
            must("$CUDASPY %.*s --help | grep -oE -- '^  (-., )?--[a-z-]+' | grep -oE -- '--[a-z-]+' | grep -v help",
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

TEST(an_installed_copy_records_and_reports, SIMULATED) {
    skip_under_sanitizers();
    const char *make = "env -u MAKEFLAGS make -s -C $SOURCE BUILD=$BUILD -o all PREFIX=/usr DESTDIR=\"$PWD/a root\"";
    assert_contains(shell("%s install && 'a root/usr/bin/cudaspy' run -- $PROGRAMS/shortages leak", make).err,
                    "Out of memory: a leak");
    ck_assert_str_eq(must("%s uninstall && find 'a root' -type f", make), "");
}

TEST(the_readme_shows_a_real_report, SIMULATED) {
    assert_contains(must("$CUDASPY report $SOURCE/tests/logs/leak.cudaspy-pack"),
                    must("sed -n '/^Out of memory/,/^```/{/```/!p}' $SOURCE/README.md | grep ''"));
}

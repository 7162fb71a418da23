/* Tests register themselves. Each runs in a process and an empty directory of its own, and drives cudaspy as a user
 * would: through a shell, in which these variables are set.
 *
 *     $CUDASPY  the program      $LIBRARY   libcudaspy.so      $RECORD  "env LD_PRELOAD=$LIBRARY"
 *     $BUILD    the build        $PROGRAMS  tests/programs     $SOURCE  the checkout
 *     $DRIVER   flags to link with the driver                  $FIXTURES  sources that tests compile themselves */
#ifndef SUPPORT_HARNESS_H
#define SUPPORT_HARNESS_H

#include <check.h>
#include <json-c/json.h>

#include "base/text.h"

/* PACKAGED tests run under `make check-dist`. */
enum where { SIMULATED = 1, REAL = 2, EITHER = 3, PACKAGED = 4 };

void harness_register(const char *file, const TTest *test, enum where where, size_t count);

/* Runs once for each item of the table, whose index is `_i`. */
#define TEST_TIMES(name, where, count)                               \
    static void name##_body(int _i);                                 \
    START_TEST(name) {                                               \
        harness_enter(#name, _i);                                    \
        name##_body(_i);                                             \
    }                                                                \
    END_TEST                                                         \
    __attribute__((constructor)) static void name##_register(void) { \
        harness_register(__FILE__, name, where, count);              \
    }                                                                \
    static void name##_body(int _i __attribute__((unused)))
#define TEST_EACH(name, where, table) TEST_TIMES(name, where, COUNT_OF(table))
#define TEST(name, where) TEST_TIMES(name, where, 1)

void harness_enter(const char *name, int index);

extern bool on_real_gpu;

/* Ends the test, and counts it as skipped. */
void skip(const char *reason) __attribute__((noreturn));
void skip_without(const char *program);
/* For tests that a sanitizer's runtime gets in the way of. */
void skip_under_sanitizers(void);
/* For tests that load the library into this machine's own programs, or need more of the kernel than qemu passes on. */
void skip_under_emulation(void);

/* The number in that variable, for runs longer than CI's. */
uint64_t scaled(const char *variable, uint64_t otherwise);

struct result {
    int status; /* 128 + N for signal N */
    const char *out, *err;
};

struct result shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The same, failing the test unless the status is 0. Returns stdout. */
const char *must(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Runs `COMMAND -o OUTPUT`, or copies what it made for an earlier test. Its inputs must not be the test's own files. */
void compile_once(const char *output, const char *command);

void write_file(const char *path, const char *text);

/* `cudaspy report --json ARGUMENTS`. Every ledger in it is checked to sum to its card. */
json_object *report(const char *arguments);

/* By JSON pointer; the test fails if there is nothing there. A null text is "(null)". */
json_object *at(json_object *value, const char *pointer, ...) __attribute__((format(printf, 2, 3)));
#define TEXT(value, ...) text_or_null(at(value, __VA_ARGS__))
#define NUMBER(value, ...) json_object_get_uint64(at(value, __VA_ARGS__))
#define LENGTH(value, ...) json_object_array_length(at(value, __VA_ARGS__))
const char *text_or_null(json_object *value);

/* The sum of a ledger's rows of that kind; of all rows if it is NULL. */
int64_t ledger_bytes(json_object *ledger, const char *kind);

/* The failure that the verdict is about, taken as the last. */
json_object *last_failure(json_object *report);

size_t count_lines(const char *text);

void assert_part(const char *file, int line, const char *text, const char *part, bool wanted);
#define assert_contains(text, part) assert_part(__FILE__, __LINE__, (text), (part), true)
#define assert_lacks(text, part) assert_part(__FILE__, __LINE__, (text), (part), false)

/* The verdict, with the culprit's function if it is not NULL, and a first screen that fits. Returns the report. */
json_object *assert_verdict(const char *name, const char *function);

#endif

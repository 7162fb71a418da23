/* The library's options: one table for the environment, the flags of `cudaspy run`, its help and the reference. */
#ifndef COMMON_OPTIONS_H
#define COMMON_OPTIONS_H

#include <stdlib.h>

#include "common/units.h"
#include "cudaspy/format.h"

#define OPTION_LOG_MAX_USUAL (256 * MIB)
#define OPTION_UNSET UINT64_MAX
/* Set by `cudaspy run`, so that it can find its own logs among others. Not an option. */
#define RUN_VARIABLE "CUDASPY_RUN_ID"
/* Names the one tool that is given a program's NVTX ranges. */
#define NVTX_VARIABLE "NVTX_INJECTION64_PATH"

/* A switch's flag takes no value. */
enum option_type {
    OPTION_PATH,
    OPTION_SWITCH,
    OPTION_ON_OFF,
    OPTION_SIZE,
    OPTION_PAGES_SIZE, /* of memory that comes in 2 MiB pages, so a small value has lost its unit */
    OPTION_LOG_SIZE,
    OPTION_TIME,
    OPTION_COUNT,
    OPTION_MODES
};

/* member, variable, flag, type, default value, default as documented, meaning */
/* clang-format off */
#define OPTIONS(X) \
    X(directory, "CUDASPY_DIR", "dir", OPTION_PATH, 0, "current directory", "where logs go; created if missing") \
    X(log_max_bytes, "CUDASPY_LOG_MAX", "log-max", OPTION_LOG_SIZE, OPTION_UNSET, "256M, unless live blocks need more", \
      "disk per process; older detail is folded into totals") \
    X(quiet, "CUDASPY_QUIET", "quiet", OPTION_SWITCH, 0, "off", "no notes on stderr") \
    X(census, "CUDASPY_CENSUS", "census", OPTION_ON_OFF, 1, "on", \
      "after a shortage, name the Python variables that hold memory") \
    X(adapters, "CUDASPY_ADAPTERS", "adapters", OPTION_ON_OFF, 1, "on", \
      "record pools' arrays, libraries' labels and NVTX ranges") \
    X(fallbacks, "CUDASPY_FALLBACK", "fallback", OPTION_MODES, 0, "off", \
      "wait, shrink, truncate, swap, or a list tried in order") \
    X(fallback_min_bytes, "CUDASPY_FALLBACK_MIN", "fallback-min", OPTION_SIZE, 0, "0", "smallest request to rescue") \
    X(reserve_bytes, "CUDASPY_RESERVE", "reserve", OPTION_PAGES_SIZE, OPTION_UNSET, "256M, at most 1/32 of the card", \
      "device memory that a rescue leaves free") \
    X(host_max_bytes, "CUDASPY_HOST_MAX", "host-max", OPTION_PAGES_SIZE, OPTION_UNSET, "half of what is available", \
      "host memory that swap and shrink may pin") \
    X(wait_us, "CUDASPY_WAIT", "wait", OPTION_TIME, 30000000, "30s", "how long wait waits") \
    X(limit_bytes, "CUDASPY_LIMIT", "limit", OPTION_PAGES_SIZE, 0, "off", "behave as a card of this size") \
    X(fail_at, "CUDASPY_FAIL", "fail", OPTION_COUNT, 0, "off", "fail the Nth device allocation")
/* clang-format on */

#define OPTION_MEMBER(member, variable, flag, type, initial, documented, meaning) uint64_t member;
#define OPTION_ROW(member, variable, flag, type, initial, documented, meaning) \
    {variable, flag, type, initial, documented, meaning, offsetof(struct options, member)},

/* `fallbacks` holds one enum cudaspy_fallback a byte, the first to try lowest. A path has no value here. */
struct options {
    OPTIONS(OPTION_MEMBER)
};

struct option_row {
    const char *variable, *flag;
    enum option_type type;
    uint64_t initial;
    const char *documented, *meaning;
    size_t offset;
};

static const struct option_row option_rows[] = {OPTIONS(OPTION_ROW)};
static const char *const fallback_names[] = {"none", "wait", "shrink", "truncate", "swap", NULL};

/* Device memory that a rescue leaves free, given that option's value. */
static inline uint64_t option_reserve_bytes(uint64_t value, uint64_t total_bytes) {
    return value != OPTION_UNSET ? value : min_of(256 * MIB, total_bytes / 32);
}

/* The directory that the path's leading "~" stands for, or NULL. A shell leaves it alone in quotes and in lists. */
static inline const char *option_home_of(const char *path) {
    return path[0] == '~' && (path[1] == '/' || path[1] == '\0') ? getenv("HOME") : NULL;
}

/* What a value of this type looks like, to follow "expected". */
static inline const char *option_expects(enum option_type type) {
    static const char *const forms[] = {[OPTION_PATH] = "a directory",
                                        [OPTION_SWITCH] = "on or off",
                                        [OPTION_ON_OFF] = "on or off",
                                        [OPTION_SIZE] = "a size such as 512M or 1.5G",
                                        [OPTION_PAGES_SIZE] = "a size with its unit, such as 512M or 8G, or 0",
                                        [OPTION_LOG_SIZE] = "a size of at least 1M",
                                        [OPTION_TIME] = "a time such as 30s, 500ms or 2m",
                                        [OPTION_COUNT] = "a whole number",
                                        [OPTION_MODES] = "wait, shrink, truncate, swap, a list of them, or off"};
    return forms[type];
}

static inline bool option_parse_modes(const char *text, uint64_t *modes) {
    unsigned count = 0, seen = 0;
    *modes = 0;
    for (size_t length = 0; (length = list_next(&text, length)) > 0;) {
        unsigned mode = CUDASPY_WAIT;
        while (fallback_names[mode] && !word_among(text, length, fallback_names[mode]))
            mode++;
        if (!fallback_names[mode])
            return false;
        if (!(seen & 1U << mode))
            *modes |= (uint64_t)mode << 8 * count++;
        seen |= 1U << mode;
    }
    return count > 0;
}

static inline bool option_size_is_valid(enum option_type type, uint64_t bytes) {
    return type == OPTION_SIZE || bytes >= MIB || (type == OPTION_PAGES_SIZE && bytes == 0);
}

/* Empty text gives the default. A bad value returns false and leaves *value as it was. */
static inline bool option_parse(const struct option_row *row, const char *text, uint64_t *value) {
    size_t length = text_trim(&text);
    uint64_t parsed = 0;
    bool valid = true;
    if (length == 0 || row->type == OPTION_PATH)
        parsed = row->initial;
    else if ((row->type == OPTION_ON_OFF || strcmp(row->documented, "off") == 0) &&
             word_among(text, length, "off 0 no false none"))
        parsed = 0;
    else if (row->type == OPTION_SWITCH || row->type == OPTION_ON_OFF)
        parsed = valid = word_among(text, length, "on 1 yes true");
    else if (row->type == OPTION_TIME)
        valid = duration_parse(text, &parsed);
    else if (row->type == OPTION_COUNT)
        valid = count_parse(text, &parsed);
    else if (row->type == OPTION_MODES)
        valid = option_parse_modes(text, &parsed);
    else
        valid = size_parse(text, &parsed) && option_size_is_valid(row->type, parsed);
    if (valid)
        *value = parsed;
    return valid;
}

#endif

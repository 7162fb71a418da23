#include "base/homes.h"

#include <limits.h>
#include <pwd.h>

#include "base/text.h"

enum { FIRST_PERSONAL_UID = 1000, HOMES_MOST = 4096 };

static const char root_names[] = "home homes home1 home2 home3 users user u";
/* The siblings of a home in one of these are not homes, and their names help to tell whose code a frame is. */
static const char shared_directories[] = "/usr /tmp /opt";

static bool hidden;
/* Patterns, in which a part "*" stands for any directory. */
static text_list patterns;

static void add_pattern(const char *pattern) {
    ARRAY_EACH (patterns, known)
        if (strcmp(*known, pattern) == 0)
            return;
    if (patterns.count < HOMES_MOST)
        ARRAY_ADD(patterns, pattern);
}

static bool names_root(const char *part, size_t length) {
    return length > 0 && word_among(part, length, root_names);
}

/* Others' homes lie as deep as this one: /global/homes/a/alice stands for /global/homes/b/bob too. */
static void add_neighbours(const char *home) {
    const char *end = strrchr(home, '/');
    for (const char *slash = home; slash < end; slash = strchrnul(slash + 1, '/'))
        if (names_root(slash + 1, strcspn(slash + 1, "/")))
            end = strchrnul(slash + 1, '/');
    if (end == home || word_among(home, (size_t)(end - home), shared_directories))
        return;
    const char *pattern = text_format("%.*s", (int)(end - home), home);
    for (; *end; end = strchrnul(end + 1, '/'))
        pattern = text_format("%s/*", pattern);
    add_pattern(pattern);
}

void homes_add(const char *path) {
    if (!hidden || !path || path[0] != '/')
        return;
    size_t length = strlen(path);
    while (length > 0 && path[length - 1] == '/')
        length--;
    if (length == 0)
        return;
    const char *home = text_format("%.*s", (int)length, path);
    add_pattern(home);
    add_neighbours(home);
}

/* Libraries' paths have their links resolved. */
static void add_local_home(const char *path) {
    char resolved[PATH_MAX];
    homes_add(path);
    if (path && realpath(path, resolved))
        homes_add(resolved);
}

/* The file alone: listing a site's whole directory service can take minutes. */
static void add_accounts(void) {
    FILE *accounts = fopen("/etc/passwd", "re");
    for (const struct passwd *account; accounts && (account = fgetpwent(accounts)) != NULL;)
        if (account->pw_uid == 0 || account->pw_uid >= FIRST_PERSONAL_UID)
            homes_add(account->pw_dir);
    if (accounts)
        fclose(accounts);
}

void homes_hide(bool hides) {
    hidden = hides;
    patterns = (text_list){0};
    if (!hides)
        return;
    add_local_home(getenv("HOME"));
    add_accounts();
}

bool homes_are_hidden(void) {
    return hidden;
}

static bool ends_part(char letter) {
    return letter == '\0' || strchr("/ :;,\"'()=", letter) != NULL;
}

static size_t part_length(const char *part) {
    size_t length = 0;
    while (!ends_part(part[length]))
        length++;
    return length;
}

/* How much of the path the pattern covers, or 0. A "*" at the path's end may not be a file's name. */
static size_t match_pattern(const char *path, const char *pattern) {
    const char *at = path;
    for (; *pattern; pattern++) {
        size_t length = *pattern == '*' ? part_length(at) : (size_t)(*at == *pattern);
        if (length == 0 || (*pattern == '*' && at[length] != '/'))
            return 0;
        at += length;
    }
    return ends_part(*at) ? (size_t)(at - path) : 0;
}

/* The same for /home/NAME and its like. Further down a path, NAME must be a directory, and not inside a package. */
static size_t match_root(const char *path) {
    const char *at = path;
    for (size_t depth = 0; *at == '/'; depth++) {
        size_t length = part_length(++at);
        bool is_root = names_root(at, length) && at[length] == '/';
        if (word_among(at, length, "lib lib64 include site-packages dist-packages"))
            return 0;
        at += length;
        length = is_root ? part_length(at + 1) : 0;
        if (length > 0 && (depth == 0 || at[1 + length] == '/'))
            return (size_t)(at + 1 + length - path);
    }
    return 0;
}

static size_t home_length(const char *path) {
    size_t length = match_root(path);
    ARRAY_EACH (patterns, pattern)
        length = max_of(length, match_pattern(path, *pattern));
    /* One home can be reached by way of another. */
    while (length && text_starts(path + length, "/../")) {
        size_t start = length + strlen("/../"), end = start + part_length(path + start);
        if (path[end] != '/')
            break;
        length = text_starts(path + start, "../") ? start - 1 : end;
    }
    return length;
}

void homes_hide_in(char *text) {
    if (!hidden)
        return;
    char *out = text, previous = ' ';
    for (const char *at = text; *at;) {
        /* A compiler writes "../../home/alice" too. */
        bool starts_path = *at == '/' && (ends_part(previous) || strchr(".<[", previous));
        size_t length = starts_path ? home_length(at) : 0;
        previous = *at;
        if (length)
            previous = '~';
        *out++ = previous;
        at += max_of(length, 1);
    }
    *out = '\0';
}

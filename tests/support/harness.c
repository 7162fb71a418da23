#include "support/harness.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <locale.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/hash.h"
#include "common/options.h"
#include "render/screen.h"
#include "support/workers.h"

bool on_real_gpu;

struct registered {
    const char *file;
    const TTest *test;
    enum where where;
    size_t count;
};

static ARRAY(struct registered) registered;
static char root[PATH_MAX], test_name[128];
static _Atomic size_t *skipped; /* shared with the tests' processes */

void harness_register(const char *file, const TTest *test, enum where where, size_t count) {
    ARRAY_ADD(registered, ((struct registered){file, test, where, count}));
}

static void prepend_to(const char *variable, const char *directory) {
    const char *others = getenv(variable);
    setenv(variable, others ? text_format("%s:%s", directory, others) : directory, 1);
}

/* Processes that load one file as their driver share a host's cap, so each worker has a copy. */
static void use_simulated_driver(void) {
    const char *copy = text_format("%s/.sim-%d", root, getppid());
    if (access(copy, F_OK) != 0)
        must("cp -a $BUILD/sim %s", text_for_shell(copy));
    prepend_to("LD_LIBRARY_PATH", copy);
    unsetenv("CUDA_VISIBLE_DEVICES");
}

void harness_enter(const char *name, int index) {
    snprintf(test_name, sizeof test_name, "%s-%d", name, index);
    const char *directory = text_format("%s/%s", root, test_name);
    ck_assert(mkdir(directory, 0700) == 0 && chdir(directory) == 0);
    setenv("CUDASPY_SIM_STATE", text_format("%s/.cards", directory), 1);
    if (!on_real_gpu)
        use_simulated_driver();
}

void skip(const char *reason) {
    printf("SKIPPED %s: %s\n", test_name, reason);
    fflush(stdout);
    ++*skipped;
    _exit(0);
}

void skip_without(const char *program) {
    if (shell("command -v %s", program).status != 0)
        skip(text_format("%s is not installed", program));
}

void skip_under_sanitizers(void) {
    if (getenv("SANITIZER_RUNTIME"))
        skip("it cannot run under a sanitizer");
}

void skip_under_emulation(void) {
    if (getenv("EMULATED"))
        skip("it cannot run under qemu-user");
}

uint64_t scaled(const char *variable, uint64_t otherwise) {
    ck_assert(!getenv(variable) || count_parse(getenv(variable), &otherwise));
    return otherwise;
}

static const char *drain(int descriptor) {
    size_t length = (size_t)lseek(descriptor, 0, SEEK_END);
    char *text = memory_new(length + 1);
    ck_assert(pread(descriptor, text, length, 0) == (ssize_t)length);
    close(descriptor);
    return text;
}

static struct result run_shell(const char *command) {
    int out = memfd_create("out", MFD_CLOEXEC), err = memfd_create("err", MFD_CLOEXEC), status;
    fcntl(out, F_SETFL, O_APPEND);
    fcntl(err, F_SETFL, O_APPEND);
    pid_t child = fork();
    if (child == 0) {
        dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
        dup2(out, STDOUT_FILENO);
        dup2(err, STDERR_FILENO);
        execlp("bash", "bash", "-o", "pipefail", "-c", command, NULL);
        _exit(127);
    }
    ck_assert(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child);
    struct result result = {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), drain(out), drain(err)};
    ck_assert_msg(!strstr(result.err, "Sanitizer:") && !strstr(result.err, "runtime error:"), "%s: %.3000s", command,
                  result.err);
    return result;
}

struct result shell(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *command = text_vformat(format, arguments);
    va_end(arguments);
    return run_shell(command);
}

const char *must(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *command = text_vformat(format, arguments);
    va_end(arguments);
    struct result result = run_shell(command);
    ck_assert_msg(result.status == 0, "%.500s: status %d\n%.800s\n%s", command, result.status, result.out,
                  result.err + excess(strlen(result.err), 1500));
    return result.out;
}

void compile_once(const char *output, const char *command) {
    const char *kept = text_format("$TEST_ROOT/.compiled-%" PRIx64, hash_texts(command, ""));
    must("{ flock 9 && { test -e %s || %s -o %s; }; } 9>%s.lock && cp %s %s", kept, command, kept, kept, kept, output);
}

void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    ck_assert(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

json_object *at(json_object *value, const char *pointer, ...) {
    va_list arguments;
    va_start(arguments, pointer);
    const char *path = text_vformat(pointer, arguments);
    va_end(arguments);
    json_object *found = NULL;
    if (json_pointer_get(value, path, &found) != 0)
        ck_abort_msg("nothing at %s in %.1500s", path, json_object_to_json_string(value));
    return found;
}

const char *text_or_null(json_object *value) {
    return value ? json_object_get_string(value) : "(null)";
}

int64_t ledger_bytes(json_object *ledger, const char *kind) {
    int64_t bytes = 0;
    for (size_t row = 0; row < json_object_array_length(ledger); row++)
        if (!kind || strcmp(TEXT(ledger, "/%zu/kind", row), kind) == 0)
            bytes += json_object_get_int64(at(ledger, "/%zu/bytes", row));
    return bytes;
}

json_object *report(const char *arguments) {
    static ARRAY(json_object *) kept;
    json_object *value = json_tokener_parse(must("$CUDASPY report --json %s", arguments));
    ck_assert_ptr_nonnull(value);
    ARRAY_ADD(kept, value);
    for (size_t index = 0; index < LENGTH(value, "/failures"); index++) {
        json_object *failure = at(value, "/failures/%zu", index);
        ck_assert_int_eq(ledger_bytes(at(failure, "/ledger"), NULL), (int64_t)NUMBER(failure, "/total_bytes"));
    }
    for (size_t index = 0; index < LENGTH(value, "/processes/0/devices"); index++) {
        json_object *device = at(value, "/processes/0/devices/%zu", index);
        ck_assert_int_eq(ledger_bytes(at(device, "/peak/ledger"), NULL), (int64_t)NUMBER(device, "/total_bytes"));
    }
    return value;
}

json_object *last_failure(json_object *value) {
    return at(value, "/failures/%zu", LENGTH(value, "/failures") - 1);
}

size_t count_lines(const char *text) {
    size_t lines = 0;
    for (; (text = strchr(text, '\n')) != NULL; text++)
        lines++;
    return lines;
}

void assert_part(const char *file, int line, const char *text, const char *part, bool wanted) {
    ck_assert_msg((strstr(text, part) != NULL) == wanted, "%s:%d: \"%s\" %s in:\n%.2500s", file, line, part,
                  wanted ? "is not" : "is", text);
}

/* The first screen ends with the advice, which the first empty line after "Do" follows. */
static void assert_first_screen_fits(const char *text) {
    const char *advice = strstr(text, "\nDo "), *end = advice ? strstr(advice, "\n\n") : NULL;
    char *screen = end ? text_format("%.*s", (int)(end - text), text) : NULL;
    ck_assert_msg(!screen || count_lines(screen) < SCREEN_LINES, "too tall:\n%s", screen);
    for (char *line; (line = strsep(&screen, "\n")) != NULL;)
        ck_assert_msg(screen_width(line) <= SCREEN_COLUMNS, "too wide: %s", line);
}

json_object *assert_verdict(const char *name, const char *function) {
    json_object *value = report("");
    const char *text = must("$CUDASPY report");
    ck_assert_msg(strcmp(TEXT(value, "/verdict/name"), name) == 0, "expected %s:\n%.2500s", name, text);
    ck_assert_msg(!function || strcmp(TEXT(value, "/verdict/frame/function"), function) == 0, "expected %s:\n%.2500s",
                  function, text);
    assert_first_screen_fits(text);
    ck_assert_uint_le(count_lines(text), 40);
    return value;
}

/* With KEEP_LOGS set to a directory, each test's logs are packed into it. */
static void keep_logs(void) {
    if (getenv("KEEP_LOGS"))
        (void)!system("for d in \"$TEST_ROOT\"/*/; do $CUDASPY pack -o \"$KEEP_LOGS/$(basename \"$d\").cudaspy-pack\" "
                      "\"$d\"; done >/dev/null 2>&1");
}

/* A version manager's `python3` is a script that takes longer than most tests. */
static void bypass_python_shim(void) {
    char directory[PATH_MAX];
    FILE *answer = popen("head -c 2 \"$(command -v python3)\" 2>/dev/null | grep -qF '#!' && "
                         "python3 -c 'import os, sys; print(os.path.dirname(sys.executable), end=\"\")'",
                         "r");
    if (fgets(directory, sizeof directory, answer))
        prepend_to("PATH", directory);
    pclose(answer);
}

static void set_environment(void) {
    char build[PATH_MAX], source[PATH_MAX];
    snprintf(root, sizeof root, "%s/cudaspy-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp");
    if (!realpath("/proc/self/exe", build) || !getcwd(source, sizeof source) || !mkdtemp(root))
        exit(complain("cannot set up: %s", strerror(errno)));
    *strstr(build + strlen(build) - strlen("/tests/check"), "/tests/check") = '\0';
    for (size_t index = 0; index < COUNT_OF(option_rows); index++)
        unsetenv(option_rows[index].variable);
    const char *runtime = getenv("SANITIZER_RUNTIME");
    setenv("TEST_ROOT", root, 1);
    setenv("BUILD", build, 1);
    setenv("SOURCE", source, 1);
    const char *prefix = getenv("TESTED_PREFIX");
    const char *library = text_format(prefix ? "%s/lib/libcudaspy.so" : "%s/libcudaspy.so", prefix ? prefix : build);
    setenv("CUDASPY", text_format(prefix ? "%s/bin/cudaspy" : "%s/cudaspy", prefix ? prefix : build), 1);
    setenv("PROGRAMS", text_format("%s/tests/programs", build), 1);
    setenv("LIBRARY", library, 1);
    setenv("RECORD", text_format("env LD_PRELOAD=%s%s%s", runtime ? runtime : "", runtime ? ":" : "", library), 1);
    setenv("FIXTURES", text_format("%s/tests/fixtures", source), 1);
    setenv("DRIVER", text_format("-L%s/sim -l:libcuda.so.1", build), 1);
    /* The frameworks may be installed without bytecode, and then take 20 seconds to import each time. */
    setenv("PYTHONDONTWRITEBYTECODE", on_real_gpu ? "" : "1", 1);
    if (on_real_gpu)
        setenv("PYTHONPYCACHEPREFIX", text_format("%s/.bytecode", root), 0);
    bypass_python_shim();
}

/* A word is part of a file's or a test's name, or one case as a failure names it: NAME-3. */
static bool is_chosen(const struct registered *entry, int index, char **words) {
    char case_name[256];
    snprintf(case_name, sizeof case_name, "%s-%d", entry->test->name, index);
    bool chosen = !*words;
    for (; *words; words++)
        chosen |= strstr(entry->file, *words) || strstr(entry->test->name, *words) || strcmp(case_name, *words) == 0;
    return chosen && entry->where & (on_real_gpu ? REAL : getenv("PACKAGES") ? SIMULATED | PACKAGED : SIMULATED);
}

/* Tests on a GPU measure and fill it, so they take turns. The others spend some of their time waiting. */
static size_t worker_count(void) {
    cpu_set_t cores;
    if (on_real_gpu || sched_getaffinity(0, sizeof cores, &cores) != 0)
        return 1;
    uint64_t count = (uint64_t)CPU_COUNT(&cores) + 1;
    const char *given = getenv("TEST_JOBS");
    if (given && (!count_parse(given, &count) || count == 0))
        exit(complain("TEST_JOBS \"%s\": expected how many tests to run at once", given));
    return count;
}

/* check [--gpu] [WORD...] runs the tests whose file or name contains a word, from the top of the checkout. */
int main(int count, char **arguments) {
    setlocale(LC_CTYPE, "C.UTF-8");
    on_real_gpu = count > 1 && strcmp(arguments[1], "--gpu") == 0;
    size_t workers = worker_count();
    set_environment();
    skipped = mmap(NULL, sizeof *skipped, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check_set_max_msg_size(1 << 20);
    test_queue queue = {0};
    ARRAY_EACH (registered, entry)
        for (int index = 0; index < (int)entry->count; index++)
            if (is_chosen(entry, index, arguments + 1 + on_real_gpu))
                ARRAY_ADD(queue, ((struct queued_test){entry->file, entry->test, index}));
    size_t failed = queue.count - workers_run(&queue, workers);
    keep_logs();
    if (failed)
        printf("The tests' directories are in %s\n", root);
    else
        (void)!system("rm -rf \"$TEST_ROOT\"");
    printf("%zu passed, %zu failed, %zu skipped\n", queue.count - failed - *skipped, failed, *skipped);
    return failed > 0 || queue.count == 0;
}

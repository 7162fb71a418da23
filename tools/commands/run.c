#include <dlfcn.h>
#include <limits.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "commands/command.h"
#include "common/options.h"
#include "common/proc.h"
#include "render/text.h"

enum { EXIT_NOT_EXECUTABLE = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL_BASE = 128 };

/* A flag overrides its variable. Either is checked here, where a mistake can still stop the run. */
static bool apply_options(const struct arguments *arguments) {
    for (size_t index = 0; index < COUNT_OF(option_rows); index++) {
        const struct option_row *row = &option_rows[index];
        const char *given = arguments->values[index], *text = !given                       ? getenv(row->variable)
                                                              : row->type == OPTION_SWITCH ? "on"
                                                                                           : given;
        if (text && !option_parse(row, text, &(uint64_t){0}))
            return !complain("%s%s \"%s\": expected %s", given ? "--" : "", given ? row->flag : row->variable, text,
                             option_expects(row->type));
        if (given)
            setenv(row->variable, text, 1);
    }
    /* Absolute, so that children which change directory log to the same place. */
    const char *directory = logs_default_directory();
    char *here = directory[0] == '/' ? NULL : getcwd(NULL, 0);
    if (here)
        setenv("CUDASPY_DIR", strcmp(directory, ".") == 0 ? here : text_format("%s/%s", here, directory), 1);
    free(here);
    return true;
}

/* Beside the program in a build, or in ../lib once installed, wherever the tree has been moved. */
static const char *find_library(void) {
    static const char *const places[] = {"libcudaspy.so", "../lib/libcudaspy.so"};
    static char program[PATH_MAX], library[PATH_MAX];
    if (!realpath("/proc/self/exe", program))
        return NULL;
    *strrchr(program, '/') = '\0';
    for (size_t index = 0; index < COUNT_OF(places); index++)
        if (realpath(text_format("%s/%s", program, places[index]), library))
            return library;
    complain("libcudaspy.so is neither in %s nor in ../lib from there; keep the two together, or run `make`", program);
    return NULL;
}

/* LD_PRELOAD splits at spaces and colons, so such a path goes by a link. */
static const char *link_if_odd(const char *library) {
    static char directory[] = "/tmp/cudaspy-XXXXXX";
    const char *link = strpbrk(library, " :") && mkdtemp(directory) ? text_format("%s/libcudaspy.so", directory) : NULL;
    return link && symlink(library, link) == 0 ? link : NULL;
}

static void become_program(char **command, const char *library, const char *run_name) {
    const char *others = getenv("LD_PRELOAD");
    setenv("LD_PRELOAD", others && *others ? text_format("%s:%s", library, others) : library, 1);
    setenv(RUN_VARIABLE, run_name, 1);
    execvp(command[0], command);
    int error = errno;
    complain("cannot run %s: %s%s", command[0], strerror(error),
             error == ENOENT && !strchr(command[0], '/') && access(command[0], X_OK) == 0
                 ? text_format("; did you mean ./%s?", command[0])
                 : "");
    _exit(error == ENOENT ? EXIT_NOT_FOUND : EXIT_NOT_EXECUTABLE);
}

/* Returns the wait status. Signals sent to us go on to the program; the terminal's reach it by themselves. */
static int run_program(char **command, const char *library, const char *run_name) {
    static const int passed[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                 SIGUSR2, SIGALRM, SIGABRT, SIGXCPU, SIGCHLD};
    sigset_t awaited, original;
    sigemptyset(&awaited);
    for (size_t index = 0; index < COUNT_OF(passed); index++)
        sigaddset(&awaited, passed[index]);
    sigprocmask(SIG_BLOCK, &awaited, &original);
    sighandler_t on_child = signal(SIGCHLD, SIG_DFL);
    pid_t child = fork();
    if (child == 0) {
        signal(SIGCHLD, on_child);
        sigprocmask(SIG_SETMASK, &original, NULL);
        become_program(command, library, run_name);
    }
    int status = W_EXITCODE(EXIT_NOT_EXECUTABLE, 0);
    if (child < 0)
        complain("cannot run %s: %s", command[0], strerror(errno));
    for (siginfo_t info; child > 0 && waitpid(child, &status, WNOHANG) == 0;)
        if (sigwaitinfo(&awaited, &info) > 0 && info.si_signo != SIGCHLD && info.si_code <= 0 && info.si_pid != child)
            kill(child, info.si_signo);
    while (sigtimedwait(&awaited, NULL, &(struct timespec){0}) > 0)
        ;
    sigprocmask(SIG_SETMASK, &original, NULL);
    return status;
}

/* A static runtime that finds no driver makes no call that the library could see. */
static void explain_no_log(const char *program) {
    complain("no log: %s made no CUDA call that could be recorded. %s", program,
             dlopen("libcuda.so.1", RTLD_LAZY)
                 ? text_format("If it uses CUDA, see that it is dynamically linked, keeps LD_PRELOAD for its children, "
                               "and can write to %s",
                               logs_default_directory())
                 : "NVIDIA's driver (libcuda.so.1) is not here; if the program uses CUDA, " ADVICE_WITHOUT_DRIVER);
}

static void report(const char *program, const char *run_name, int status) {
    struct found_logs found;
    /* A closed stderr must not cost the program's exit status. */
    signal(SIGPIPE, SIG_IGN);
    logs_find(&found, NULL, 0, NAMED_RUN, run_name);
    if (found.logs.count == 0) {
        if (!WIFEXITED(status) || WEXITSTATUS(status) < EXIT_NOT_EXECUTABLE)
            explain_no_log(program);
        return;
    }
    struct model *model = model_build(&found, MODEL_SUMMARY);
    struct verdict verdict = verdict_reach(model);
    struct screen screen = screen_on(stderr);
    fputc('\n', stderr);
    text_report(&screen, model, &verdict);
    model_release(model);
}

static int run(const struct arguments *arguments) {
    if (arguments->operand_count == 0)
        return complain("run: name the program to record, as in: cudaspy run -- ./app");
    const char *library = apply_options(arguments) ? find_library() : NULL;
    if (!library)
        return EXIT_BAD_INPUT;
    const char *link = link_if_odd(library), *run_name = text_format("%d-%" PRIu64, getpid(), clock_us(CLOCK_REALTIME));
    int status = run_program(arguments->operands, link ? link : library, run_name);
    if (link && unlink(link) == 0)
        rmdir(text_format("%.*s", (int)(basename(link) - link), link));
    report(arguments->operands[0], run_name, status);
    if (WIFEXITED(status))
        return WEXITSTATUS(status);
    /* Die as the program did, with no second core file. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(WTERMSIG(status), SIG_DFL);
    raise(WTERMSIG(status));
    return EXIT_SIGNAL_BASE + WTERMSIG(status);
}

static const char *const *mode_names(void) {
    return fallback_names + CUDASPY_WAIT;
}

#define VALUE_NAME(type)               \
    ((type) == OPTION_SWITCH  ? NULL   \
     : (type) == OPTION_PATH  ? "DIR"  \
     : (type) == OPTION_TIME  ? "TIME" \
     : (type) == OPTION_COUNT ? "N"    \
     : (type) == OPTION_MODES ? "LIST" \
                              : "SIZE")
#define OPTION_FLAG(member, variable, flag, type, initial, documented, meaning)  \
    {flag, VALUE_NAME(type), meaning " (" variable "; default: " documented ")", \
     .choices = (type) == OPTION_MODES ? mode_names : NULL},

const struct command run_command = {
    "run",
    "-- COMMAND [ARGUMENT...]",
    "Record a program, then report on stderr",
    "Signals and the exit status are the program's own, and an existing LD_PRELOAD is kept.",
    run,
    {OPTIONS(OPTION_FLAG)},
    true};

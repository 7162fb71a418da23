#include <dlfcn.h>
#include <sys/wait.h>

#include "commands/command.h"
#include "common/options.h"
#include "launch/recording.h"
#include "render/text.h"

/* A flag overrides its variable. Either is checked here, where a mistake can still stop the run. */
static bool apply_options(const struct arguments *arguments) {
    for (size_t index = 0; index < COUNT_OF(option_rows); index++) {
        const struct option_row *row = &option_rows[index];
        const char *given = arguments->values[index];
        if (given && row->type == OPTION_SWITCH)
            given = "on";
        const char *text = given ? given : getenv(row->variable);
        if (text && !option_parse(row, text, &(uint64_t){0}))
            return !complain("%s%s \"%s\": expected %s", given ? "--" : "", given ? row->flag : row->variable, text,
                             option_expects(row->type));
        if (given)
            setenv(row->variable, text, 1);
    }
    return true;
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

struct ended_run {
    const char *program;
    const struct named_run *run;
    int status;
};

static void report(const void *data) {
    const struct ended_run *ended = data;
    struct found_logs found;
    logs_find_run(&found, ended->run);
    if (found.logs.count == 0) {
        ARRAY_EACH (found.notes, note)
            complain("%s", *note);
        if (!found.unread && (!WIFEXITED(ended->status) || WEXITSTATUS(ended->status) < EXIT_NOT_EXECUTABLE))
            explain_no_log(ended->program);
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
    struct recording recording;
    if (!apply_options(arguments) || !recording_begin(&recording))
        return EXIT_BAD_INPUT;
    int status = launch_program(&(struct launch){
        .command = arguments->operands, .environment = recording.environment, .kept_descriptor = recording.mailbox});
    recording_end(&recording);
    /* The exit status is the program's, even if the report fails. */
    if (!launch_aside(report, &(struct ended_run){arguments->operands[0], &recording.run, status}))
        complain("the report was not finished; to make it again, run: cudaspy report %s", logs_default_directory());
    return launch_end_as(status);
}

static const char *const *mode_names(void) {
    return fallback_names + CUDASPY_WAIT;
}

/* What `--help` calls a value of each type. These are macros because the table of flags must be constant. */
#define VALUE_NAME_OPTION_SWITCH NULL
#define VALUE_NAME_OPTION_PATH "DIR"
#define VALUE_NAME_OPTION_TIME "TIME"
#define VALUE_NAME_OPTION_COUNT "N"
#define VALUE_NAME_OPTION_ON_OFF "on|off"
#define VALUE_NAME_OPTION_MODES "LIST"
#define VALUE_NAME_OPTION_SIZE "SIZE"
#define VALUE_NAME_OPTION_PAGES_SIZE "SIZE"
#define VALUE_NAME_OPTION_LOG_SIZE "SIZE"
#define OPTION_FLAG(member, variable, flag, type, initial, documented, meaning)   \
    {flag, VALUE_NAME_##type, meaning " (" variable "; default: " documented ")", \
     .choices = (type) == OPTION_MODES ? mode_names : NULL},

const struct command run_command = {
    "run",
    "-- COMMAND [ARGUMENT...]",
    "Record a program, then report on stderr",
    "Signals and the exit status are the program's own, and an existing LD_PRELOAD is kept.",
    run,
    {OPTIONS(OPTION_FLAG)},
    true};

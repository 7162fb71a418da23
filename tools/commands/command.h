/* Subcommands. Each file defines one, and a row here lists it. */
#ifndef COMMANDS_COMMAND_H
#define COMMANDS_COMMAND_H

#include "model/model.h"

enum { EXIT_CONDITION_MET = 1, EXIT_BAD_INPUT = 2, FLAGS_MAX = 16 };

#define ADVICE_WITHOUT_DRIVER "check that nvidia-smi works, and pass the GPU in to a container"

/* Jupyter starts a kernel in its notebook's directory. */
#define KERNEL_LOG_DIRECTORY "cudaspy-logs"

#define UNREDACTED_FLAG \
    { "unredacted", NULL, "keep home directories and other users' names in the page or pack" }

struct flag {
    const char *name;
    const char *value; /* what its value is called; NULL if it takes none */
    const char *help;
    char letter;
    const char *const *(*choices)(void); /* for completion; they end with NULL */
};

/* `values` is in the order of the command's flags: NULL if not given, "" for one that takes no value. */
struct arguments {
    const char *values[FLAGS_MAX];
    char **operands;
    size_t operand_count;
};

struct command {
    const char *name, *operands, *summary, *details;
    int (*run)(const struct arguments *);
    struct flag flags[FLAGS_MAX];
    bool operands_end_flags; /* its first operand starts another program's command line */
    bool unlisted;           /* for scripts that come with cudaspy, and so in no help */
};

/* clang-format off */
#define COMMANDS(X) X(run) X(fit) X(report) X(events) X(watch) X(diff) X(export) X(pack) X(gpus) X(probe) X(kernel) X(library) \
    X(manual) X(complete) X(ipykernel)
/* clang-format on */

#define COMMAND_DECLARATION(name) extern const struct command name##_command;
COMMANDS(COMMAND_DECLARATION)

/* Ends with NULL. */
extern const struct command *const commands[];

#define EACH_LISTED_COMMAND(each)                                                                                  \
    for (const struct command *const *each##_slot = commands, *each; (each = *each##_slot) != NULL; each##_slot++) \
        if (!each->unlisted)

/* In any letter case; NULL if there is none. */
const struct command *command_named(const char *name);

/* Parses the arguments after the command's name and runs it, or answers --help. */
int command_run(const struct command *command, int count, char **arguments);

/* The newest run at those paths, or with none in a notebook, the kernel's; NULL, after a message, if there is none. */
struct model *command_load(char *const *paths, size_t count, enum model_depth depth);

/* On stderr, for commands whose output has no place for them. */
void command_print_notes(const struct model *model);

/* The file to write, or stdout for NULL or "-"; NULL after a message. It refuses to replace a log, or a pack with
 * anything but another. */
FILE *command_open_output(const char *path, bool is_pack);

/* Returns 0, or the exit status after a message. stdout is left to `main`. */
int command_close_output(FILE *out, const char *path);

/* Each returns false after a message that names the flag. `text` may be NULL, which leaves the value alone. */
bool command_size(const char *flag, const char *text, uint64_t *bytes);
bool command_time(const char *flag, const char *text, uint64_t *duration_us);
bool command_count(const char *flag, const char *text, uint64_t *count);

/* The index of the name, in any letter case; -1 after a message that lists the names, which end with NULL. */
int command_choice(const char *flag, const char *text, size_t length, const char *const *names);

#endif

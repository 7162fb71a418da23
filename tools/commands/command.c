#include "commands/command.h"

#include <getopt.h>
#include <stdio_ext.h>
#include <sys/stat.h>

#include "base/files.h"
#include "commands/help.h"
#include "log/pack.h"
#include "model/notebook.h"

enum { FIRST_FLAG = 256 };

#define COMMAND_ROW(name) &name##_command,
const struct command *const commands[] = {COMMANDS(COMMAND_ROW) NULL};

const struct command *command_named(const char *name) {
    const struct command *const *command = commands;
    while (*command && !word_among(name, strlen(name), (*command)->name))
        command++;
    return *command;
}

static int flag_index(const struct command *command, int code) {
    for (int index = 0; command->flags[index].name; index++)
        if (code == FIRST_FLAG + index || code == command->flags[index].letter)
            return index;
    return -1;
}

int command_run(const struct command *command, int count, char **arguments) {
    struct option options[FLAGS_MAX + 2] = {{"help", no_argument, NULL, 'h'}};
    char letters[2 * FLAGS_MAX + 4] = "", *end = stpcpy(letters, command->operands_end_flags ? "+:h" : ":h");
    for (int index = 0; command->flags[index].name; index++) {
        const struct flag *flag = &command->flags[index];
        options[index + 1] =
            (struct option){flag->name, flag->value ? required_argument : no_argument, NULL, FIRST_FLAG + index};
        if (flag->letter)
            end += sprintf(end, "%c%s", flag->letter, flag->value ? ":" : "");
    }
    struct arguments parsed = {0};
    for (int code; (code = getopt_long(count, arguments, letters, options, NULL)) != -1;) {
        int index = flag_index(command, code);
        if (code == 'h') {
            help_command(command);
            return 0;
        }
        if (index < 0)
            return complain("%s: %s %s; see: cudaspy %s --help", command->name,
                            code == '?' && optopt > 0 && optopt < FIRST_FLAG ? text_format("-%c", optopt)
                                                                             : arguments[optind - 1],
                            code == ':' ? "needs a value" : "is not an option", command->name);
        /* A list may be given in parts. */
        const char *kind = command->flags[index].value;
        bool adds = parsed.values[index] && kind && strcmp(kind, "LIST") == 0;
        const char *value = optarg ? optarg : "";
        if (kind && word_among(kind, strlen(kind), "dir file"))
            value = files_expand(value);
        parsed.values[index] = adds ? text_format("%s,%s", parsed.values[index], value) : value;
    }
    parsed.operands = arguments + optind;
    parsed.operand_count = (size_t)(count - optind);
    if (parsed.operand_count && !*command->operands)
        return complain("%s: unexpected argument %s; see: cudaspy %s --help", command->name, parsed.operands[0],
                        command->name);
    return command->run(&parsed);
}

struct model *command_load(char *const *paths, size_t count, enum model_depth depth) {
    if (count == 0 && notebook_is_around())
        return notebook_load(depth);
    struct found_logs found;
    return logs_find(&found, paths, count, NEWEST_RUN) ? model_build(&found, depth) : NULL;
}

void command_print_notes(const struct model *model) {
    ARRAY_EACH (model->notes, note)
        complain("%s", *note);
}

FILE *command_open_output(const char *path, bool is_pack) {
    if (!path || strcmp(path, "-") == 0)
        return stdout;
    /* `--html run.cudaspy` is an easy slip for `--html FILE run.cudaspy`. */
    const char *suffix = strrchr(path, '.');
    bool is_log = suffix && strcmp(suffix, CUDASPY_SUFFIX) == 0;
    struct stat status;
    if (is_log || (!is_pack && stat(path, &status) == 0 && S_ISREG(status.st_mode) && pack_is(path))) {
        complain("%s: that is a %s; give another file to write to", path, is_log ? "log's name" : "pack");
        return NULL;
    }
    FILE *out = fopen(path, "we");
    if (!out)
        complain("cannot write %s: %s", path, strerror(errno));
    else
        __fsetlocking(out, FSETLOCKING_BYCALLER);
    return out;
}

int command_close_output(FILE *out, const char *path) {
    if (out == stdout)
        return 0;
    bool failed = fflush(out) != 0 || ferror(out);
    failed |= fclose(out) != 0;
    return failed ? complain("cannot write %s: %s", path, strerror(errno)) : 0;
}

bool command_size(const char *flag, const char *text, uint64_t *bytes) {
    return !text || size_parse(text, bytes) ||
           !complain("--%s \"%s\": expected a size such as 512M or 1.5G", flag, text);
}

bool command_time(const char *flag, const char *text, uint64_t *duration_us) {
    return !text || duration_parse(text, duration_us) ||
           !complain("--%s \"%s\": expected a time such as 30s, 500ms or 2m", flag, text);
}

bool command_count(const char *flag, const char *text, uint64_t *count) {
    return !text || count_parse(text, count) || !complain("--%s \"%s\": expected a whole number", flag, text);
}

int command_choice(const char *flag, const char *text, size_t length, const char *const *names) {
    const char *known = "";
    for (int index = 0; names[index]; index++) {
        if (word_among(text, length, names[index]))
            return index;
        known = text_format("%s %s,", known, names[index]);
    }
    complain("--%s \"%.*s\": expected one of%.*s", flag, (int)length, text, (int)strlen(known) - 1, known);
    return -1;
}

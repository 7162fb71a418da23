#include "render/exports/export.h"

#include "commands/command.h"

enum { FORMAT, OUTPUT, AT };

#define FORMAT_NAME(name, writer, depth, binary) name,
#define FORMAT_ROW(name, writer, depth, binary) {writer, depth, binary},
#define FORMAT_WORD(name, writer, depth, binary) " " name

static const struct {
    void (*write)(const struct export *);
    enum model_depth depth;
    bool binary;
} formats[] = {EXPORTS(FORMAT_ROW)};

static const char *const *format_names(void) {
    static const char *const names[] = {EXPORTS(FORMAT_NAME) NULL};
    return names;
}

static const char *const *instant_names(void) {
    static const char *const names[] = {[AT_PEAK] = "peak", [AT_FAILURE] = "failure", [AT_EXIT] = "exit", NULL};
    return names;
}

static int choose(const char *flag, const char *text, const char *const *names) {
    size_t length = text_trim(&text);
    return command_choice(flag, text, length, names);
}

static int run(const struct arguments *arguments) {
    const char *const *values = arguments->values;
    if (!values[FORMAT])
        return complain("export: --format is needed, one of:" EXPORTS(FORMAT_WORD));
    int format = choose("format", values[FORMAT], format_names()),
        instant = values[AT] ? choose("at", values[AT], instant_names()) : AT_PEAK;
    if (format < 0 || instant < 0)
        return EXIT_BAD_INPUT;
    if (formats[format].binary && !values[OUTPUT] && isatty(STDOUT_FILENO))
        return complain("export: %s is a binary format; name a file with -o", format_names()[format]);
    struct model *model = command_load(arguments->operands, arguments->operand_count, formats[format].depth);
    if (model && instant == AT_FAILURE && !model->judged)
        return complain("export: --at failure, but nothing ran out of memory in this run");
    FILE *out = model ? command_open_output(values[OUTPUT], false) : NULL;
    if (!out)
        return EXIT_BAD_INPUT;
    formats[format].write(&(struct export){out, model, (enum instant)instant});
    command_print_notes(model);
    model_release(model);
    return command_close_output(out, values[OUTPUT]);
}

const struct command export_command = {
    "export",
    "[PATH...]",
    "Write a run in another tool's format",
    "The manual's sharing.md says what opens each.",
    run,
    {[FORMAT] = {"format", "NAME", "one of:" EXPORTS(FORMAT_WORD), 'f', format_names},
     [OUTPUT] = {"output", "FILE", "where to write it (default: standard output)", 'o'},
     [AT] = {"at", "WHEN", "for pprof, pytorch and folded: peak (the default), failure or exit",
             .choices = instant_names}}};

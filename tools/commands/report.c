#include "commands/command.h"
#include "log/privacy.h"
#include "render/html.h"
#include "render/json.h"
#include "render/text.h"

enum { FULL, JSON, HTML, UNREDACTED, FAIL_ON };
enum { ANY, OOM, FAILURE, LIVE };

static const char *const *condition_names(void) {
    static const char *const general[] = {[ANY] = "any", [OOM] = "oom", [FAILURE] = "failure", [LIVE] = "live"};
    text_list names = {0};
    for (size_t index = 0; index < COUNT_OF(general); index++)
        ARRAY_ADD(names, general[index]);
    for (const char *const *name = verdict_names(); *name; name++)
        ARRAY_ADD(names, *name);
    ARRAY_ADD(names, NULL);
    return names.items;
}

static bool is_met(int condition, const char *name, const struct model *model, const struct verdict *verdict) {
    /* What was not read may have met any condition. */
    bool met = verdict->is_incomplete;
    ARRAY_EACH (model->processes, process)
        met |= (condition == FAILURE && process->failure_count) ||
               (condition == LIVE && process->usage[DEVICE_MEMORY].live_blocks);
    /* A leak meets the condition even if it has not caused a failure yet. */
    ARRAY_EACH (verdict->also, finding)
        met |= strcmp(name, "leak") == 0 && strcmp(finding->name, name) == 0;
    return met || strcmp(verdict->lead.name, name) == 0 || (condition == OOM && verdict->is_unsettled) ||
           (condition == ANY && strcmp(verdict->lead.name, "no-oom") != 0);
}

/* With no model it only checks the list. */
static int judge(const char *list, const struct model *model, const struct verdict *verdict) {
    const char *const *names = condition_names();
    int status = 0;
    if (list && !list[strspn(list, "," SPACES)])
        return complain("--fail-on needs a list, such as: oom,leak");
    for (size_t length = 0; list && (length = list_next(&list, length)) > 0;) {
        int condition = command_choice("fail-on", list, length, names);
        if (condition < 0)
            return EXIT_BAD_INPUT;
        if (model && is_met(condition, names[condition], model, verdict))
            status = EXIT_CONDITION_MET;
    }
    return status;
}

static int write_page(const char *path, const struct model *model, const struct verdict *verdict) {
    FILE *out = command_open_output(path, false);
    if (!out)
        return EXIT_BAD_INPUT;
    html_report(out, model, verdict);
    return command_close_output(out, path);
}

static int run(const struct arguments *arguments) {
    const char *const *values = arguments->values;
    privacy_protect(values[HTML] && !values[UNREDACTED]);
    struct model *model =
        judge(values[FAIL_ON], NULL, NULL)
            ? NULL
            : command_load(arguments->operands, arguments->operand_count, values[HTML] ? MODEL_MOMENTS : MODEL_SUMMARY);
    if (!model)
        return EXIT_BAD_INPUT;
    struct verdict verdict = verdict_reach(model);
    struct screen screen = screen_on(stdout);
    int status = values[HTML] ? write_page(values[HTML], model, &verdict) : 0;
    privacy_protect(false);
    if (values[JSON])
        json_print(stdout, json_report(model, &verdict));
    else if (!values[HTML])
        (values[FULL] ? text_full_report : text_report)(&screen, model, &verdict);
    else if (!status && strcmp(values[HTML], "-") != 0)
        printf("%s\nWrote %s\n", text_headline(&verdict), CLEAN(values[HTML]));
    status = status ? status : judge(values[FAIL_ON], model, &verdict);
    model_release(model);
    return status;
}

const struct command report_command = {
    "report",
    "[PATH...]",
    "Say why a run ran out of memory, who held it and what to change",
    "A PATH is a log, a pack, or a directory, of which the newest run is read; with none, CUDASPY_DIR or the current "
    "directory.",
    run,
    {[FULL] = {"full", NULL, "also print every note, and each process and GPU in detail"},
     [JSON] = {"json", NULL, "print JSON"},
     [HTML] = {"html", "FILE", "write a page that works offline"},
     [UNREDACTED] = UNREDACTED_FLAG,
     [FAIL_ON] = {
         "fail-on", "LIST",
         "exit with 1 on any of: a verdict's name; oom (a failure that was not survived); failure (any failed call); "
         "live (blocks left at exit); any (a verdict other than no-oom). A log that is missing, cut or unread meets "
         "them all",
         .choices = condition_names}}};

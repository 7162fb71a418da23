#include "render/fit.h"

#include "render/json_build.h"

enum { TERMS_SHOWN = 6, LABEL_COLUMNS = 44 };

static const char *const outcome_words[] = {[TRIAL_FITS] = "fits",
                                            [TRIAL_TOO_LARGE] = "too-large",
                                            [TRIAL_GROWING] = "growing",
                                            [TRIAL_FAILED] = "failed",
                                            [TRIAL_INTERRUPTED] = "interrupted"};
static const char *const result_words[] = {
    [RESULT_CONFIRMED] = "confirmed",     [RESULT_PREDICTED] = "predicted", [RESULT_GROWING] = "still-growing",
    [RESULT_LEAST_FAILS] = "least-fails", [RESULT_NO_EFFECT] = "no-effect", [RESULT_PROGRAM_FAILED] = "program-failed"};
static const char *const degree_words[DEGREE_MOST + 1] = {"fixed", "linear", "quadratic", "cubic"};

static const char *ending_text(const struct trial *trial) {
    if (!trial->was_stopped)
        return "ran to its end";
    if (!trial->settling.iterations)
        return "stopped once it only ran kernels";
    return text_format("stopped after %s", text_count(trial->settling.iterations, "iteration"));
}

void fit_print_start(const struct screen *screen, uint64_t value) {
    screen_print(screen, PLAIN, "%10" PRIu64 "  ", value);
    fflush(screen->out);
}

void fit_print_trial(const struct screen *screen, const struct trial *trial) {
    static const char *const words[] = {"fits", "too large", "growing", "failed", "interrupted"};
    screen_print(screen, trial->outcome == TRIAL_FITS ? GREEN : YELLOW, "%-9s", words[trial->outcome]);
    screen_print(screen, DIM, " %7s", DURATION_TEXT(trial->duration_us));
    if (trial->outcome == TRIAL_FITS || trial->outcome == TRIAL_GROWING)
        screen_print(screen, PLAIN, " %9s  %s", SIZE_TEXT(trial->demand.need_bytes), ending_text(trial));
    else if (trial->outcome != TRIAL_INTERRUPTED)
        screen_print(screen, PLAIN, "  %s", trial->problem);
    fputc('\n', screen->out);
    fflush(screen->out);
}

static uint64_t margin_bytes(const struct answer *answer) {
    return excess(answer->demand.total_bytes, answer->demand.need_bytes);
}

static const char *headline(const struct search *search, const struct answer *answer) {
    switch (answer->result) {
    case RESULT_CONFIRMED:
        return text_format("Largest that fits: %" PRIu64 " (confirmed)", answer->largest);
    case RESULT_PREDICTED:
        return text_format("Largest on a card of %s: %" PRIu64 " (a prediction)", SIZE_TEXT(search->card_bytes),
                           answer->largest);
    case RESULT_GROWING:
        return "No answer: memory was still growing";
    case RESULT_LEAST_FAILS:
        return text_format("No answer: even %" PRIu64 " runs out of memory", search->least);
    case RESULT_NO_EFFECT:
        return "No answer: the value has no effect on GPU memory";
    default:
        if (ARRAY_LAST(search->trials)->status == 0)
            return "No answer: the run could not be measured";
        return "No answer: the program failed, and not for want of GPU memory";
    }
}

static const char *margin_text(const struct search *search, const struct answer *answer) {
    const char *text = "Its framework's pool hides what it needs, so this was found by trial alone.";
    if (!answer->has_opaque_pool)
        text = text_format("It needs %s of %s, which leaves %s%s.", SIZE_TEXT(answer->demand.need_bytes),
                           SIZE_TEXT(answer->demand.total_bytes), SIZE_TEXT(margin_bytes(answer)),
                           answer->has_cache ? " for gaps between tensors" : "");
    if (answer->result == RESULT_PREDICTED)
        text = text_format("%s This card is smaller, and the most that ran here was %" PRIu64 ".", text,
                           answer->largest_fitted);
    else if (answer->least_refused)
        text = text_format("%s %" PRIu64 " ran out of memory.", text, answer->least_refused);
    if (answer->is_most)
        text = text_format("%s Nothing above %" PRIu64 " was tried (--max).", text, search->most);
    if (answer->varies)
        text = text_format("%s Its iterations differ in size, and a later one may be larger: --whole runs them all.",
                           text);
    return text;
}

static const char *failure_text(const struct trial *last, const struct answer *answer) {
    const char *text = text_format("With %" PRIu64 " it %s.", last->value, last->problem);
    if (last->status == 0)
        return text;
    if (answer->largest_fitted)
        return text_format("%s %" PRIu64 " did fit. If the program has a limit of its own, give it as --max.", text,
                           answer->largest_fitted);
    return text_format("%s If it takes only certain values, give --min or --step.", text);
}

static const char *explanation(const struct search *search, const struct answer *answer) {
    const struct trial *last = ARRAY_LAST(search->trials);
    switch (answer->result) {
    case RESULT_GROWING:
        return text_format("With %" PRIu64 " it took %s more in each iteration until it was stopped, as a leak or a KV "
                           "cache does. What fits depends on how long it runs: add --whole to run it to its end each "
                           "time.",
                           last->value, SIZE_TEXT(last->settling.growth_bytes));
    case RESULT_LEAST_FAILS:
        return text_format("It was refused %s. To learn why, run it with that value under: cudaspy run", last->problem);
    case RESULT_NO_EFFECT:
        return text_format("It needed the same with every value from %" PRIu64 " to %" PRIu64 ". See that {} is where "
                           "the size goes. If only larger values matter, give --min%s.",
                           search->trials.items->value, last->value,
                           last->was_stopped ? "; if the value is used later in the program, add --whole" : "");
    case RESULT_PROGRAM_FAILED:
        return failure_text(last, answer);
    default:
        return margin_text(search, answer);
    }
}

static const char *overhead_label(const struct answer *answer) {
    return answer->demand.has_fixed_pool ? "outside the framework's pool" : "context, code and other processes";
}

static void print_term(const struct screen *screen, const char *label, uint64_t bytes, const char *law) {
    screen_print(screen, PLAIN, "  %s %9s  %s\n", screen_fit(label, LABEL_COLUMNS), SIZE_TEXT(bytes), law);
}

static void print_terms(const struct screen *screen, const struct answer *answer) {
    fputc('\n', screen->out);
    uint64_t rest_bytes = 0;
    ARRAY_EACH (answer->terms, term)
        if (term < answer->terms.items + TERMS_SHOWN && term->bytes >= answer->demand.need_bytes / 1000)
            print_term(screen, term->label, term->bytes, degree_words[term->degree]);
        else
            rest_bytes += term->bytes;
    if (rest_bytes >= MIB)
        print_term(screen, "the rest", rest_bytes, "");
    print_term(screen, overhead_label(answer), answer->demand.overhead_bytes, degree_words[0]);
    if (answer->unit_bytes)
        screen_print(screen, PLAIN, "\n%s is fixed, and near %" PRIu64 " each unit adds %s.\n",
                     SIZE_TEXT(answer->fixed_bytes), answer->largest, SIZE_TEXT(answer->unit_bytes));
}

void fit_print_answer(const struct screen *screen, const struct search *search, const struct answer *answer) {
    screen_heading(screen, headline(search, answer));
    screen_wrap(screen, "", 0, explanation(search, answer));
    if (answer->largest && !answer->has_opaque_pool)
        print_terms(screen, answer);
    const text_list *lines = &ARRAY_LAST(search->trials)->last_lines;
    if (lines->count)
        screen_heading(screen, "The end of its output");
    ARRAY_EACH (*lines, line)
        screen_print(screen, PLAIN, "  %s\n", *line);
}

static void add_if_known(json_object *parent, const char *key, bool is_known, uint64_t number) {
    if (is_known)
        json_add_number(parent, key, number);
    else
        json_add_text(parent, key, NULL);
}

static void add_trial(json_object *runs, const struct trial *trial) {
    json_object *run = json_add_object(runs, NULL);
    json_add_number(run, "value", trial->value);
    json_add_text(run, "outcome", outcome_words[trial->outcome]);
    json_add(run, "stopped", json_object_new_boolean(trial->was_stopped));
    json_add_number(run, "duration_us", trial->duration_us);
    add_if_known(run, "need_bytes", trial->trace, trial->demand.need_bytes);
    add_if_known(run, "predicted_bytes", trial->predicted.total_bytes, trial->predicted.need_bytes);
    add_if_known(run, "iterations", trial->was_stopped && trial->settling.iterations, trial->settling.iterations);
    add_if_known(run, "growth_bytes", trial->outcome == TRIAL_GROWING, trial->settling.growth_bytes);
    json_add_text(run, "problem", trial->problem);
    json_object *output = json_add_array(run, "output");
    ARRAY_EACH (trial->last_lines, line)
        json_add_text(output, NULL, *line);
}

void fit_print_json(FILE *out, const struct search *search, const struct answer *answer) {
    json_object *root = json_object_new_object();
    bool has_sizes = answer->largest && !answer->has_opaque_pool;
    json_add_text(root, "result", result_words[answer->result]);
    add_if_known(root, "largest", answer->largest, answer->largest);
    json_add(root, "confirmed", json_object_new_boolean(answer->result == RESULT_CONFIRMED));
    json_add_text(root, "summary", text_format("%s. %s", headline(search, answer), explanation(search, answer)));
    add_if_known(root, "largest_fitted", answer->largest_fitted, answer->largest_fitted);
    add_if_known(root, "least_refused", answer->least_refused, answer->least_refused);
    add_if_known(root, "card_bytes", answer->largest, answer->demand.total_bytes);
    add_if_known(root, "need_bytes", has_sizes, answer->demand.need_bytes);
    add_if_known(root, "margin_bytes", has_sizes, margin_bytes(answer));
    add_if_known(root, "overhead_bytes", has_sizes, answer->demand.overhead_bytes);
    add_if_known(root, "fixed_bytes", has_sizes, answer->fixed_bytes);
    add_if_known(root, "unit_bytes", has_sizes, answer->unit_bytes);
    json_object *parts = json_add_array(root, "parts");
    ARRAY_EACH (answer->terms, term) {
        json_object *part = json_add_object(parts, NULL);
        json_add_text(part, "label", term->label);
        json_add_text(part, "growth", degree_words[term->degree]);
        json_add_number(part, "bytes", term->bytes);
    }
    json_object *runs = json_add_array(root, "runs");
    ARRAY_EACH (search->trials, trial)
        add_trial(runs, trial);
    json_print(out, root);
}

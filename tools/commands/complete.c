/* Completion for shells, from the commands' tables. It prints one word to a line, or one of these requests. */
#include "commands/command.h"

#define ASK_FOR_FILES ":files"
#define ASK_FOR_DIRECTORIES ":directories"
#define ASK_FOR_PROGRAM ":program" /* and which word, counted from 1, is the program's name */

static void offer(const char *kept, const char *word, const char *typed) {
    if (text_starts(word, typed))
        printf("%s%s\n", kept, word);
}

static const struct flag *flag_with_value(const struct command *command, const char *word) {
    for (const struct flag *flag = command->flags; flag->name; flag++)
        if (flag->value && word[0] == '-' &&
            (strcmp(word, text_format("--%s", flag->name)) == 0 || (word[1] && word[1] == flag->letter && !word[2])))
            return flag;
    return NULL;
}

static void complete_value(const struct flag *flag, const char *typed) {
    const char *comma = strcmp(flag->value, "LIST") == 0 ? strrchr(typed, ',') : NULL,
               *last = comma ? comma + 1 : typed;
    for (const char *const *choice = flag->choices ? flag->choices() : NULL; choice && *choice; choice++)
        offer(text_format("%.*s", (int)(last - typed), typed), *choice, last);
    if (strcmp(flag->value, "FILE") == 0)
        puts(ASK_FOR_FILES);
    if (strcmp(flag->value, "DIR") == 0)
        puts(ASK_FOR_DIRECTORIES);
}

static void complete_arguments(const struct command *command, char *const *words, size_t count) {
    const struct flag *pending = NULL;
    bool flags_ended = false;
    for (size_t at = 1; at < count; at++) {
        bool is_last = at + 1 == count, is_flag = !flags_ended && words[at][0] == '-';
        if (pending && is_last) {
            complete_value(pending, words[at]);
        } else if (pending) {
            /* bash makes three words of --format=csv. */
            pending = strcmp(words[at], "=") == 0 ? pending : NULL;
        } else if (!is_flag && command->operands_end_flags) {
            printf(ASK_FOR_PROGRAM " %zu\n", at + 1);
            return;
        } else if (!is_last) {
            flags_ended |= strcmp(words[at], "--") == 0;
            pending = is_flag ? flag_with_value(command, words[at]) : NULL;
        } else if (is_flag || !*command->operands) {
            for (const struct flag *flag = command->flags; flag->name; flag++)
                offer("", text_format("--%s", flag->name), words[at]);
            offer("", "--help", words[at]);
        } else {
            puts(ASK_FOR_FILES);
        }
    }
}

static int run(const struct arguments *arguments) {
    char *const *words = arguments->operands;
    size_t count = arguments->operand_count;
    const struct command *named = count > 1 ? command_named(words[0]) : NULL;
    if (named)
        complete_arguments(named, words, count);
    else if (count == 1 || (count == 2 && strcmp(words[0], "help") == 0))
        EACH_LISTED_COMMAND (command)
            offer("", command->name, words[count - 1]);
    return 0;
}

const struct command complete_command = {"complete",
                                         "-- WORD...",
                                         "List what the last word of a command line could be",
                                         "The scripts for bash and zsh run this.",
                                         run,
                                         .unlisted = true};

/* The report for a terminal. */
#ifndef RENDER_TEXT_H
#define RENDER_TEXT_H

#include "diagnose/verdict.h"
#include "render/screen.h"

enum { FRAMES_SHOWN = 8 };

/* The first screen, which gives the verdict in 24 lines, then the culprit's stack and as many of the other findings and
 * notes as 40 lines hold. */
void text_report(const struct screen *screen, const struct model *model, const struct verdict *verdict);

/* The same with nothing left out, and then each process in detail. */
void text_full_report(const struct screen *screen, const struct model *model, const struct verdict *verdict);

/* The parts of those. */
void text_details(const struct screen *screen, const struct model *model, const struct verdict *verdict);
void text_first_screen(const struct screen *screen, const struct model *model, const struct verdict *verdict);

/* At most `most_rows`; the smallest of the rest share one. `culprit` may be NULL. */
void text_ledger(const struct screen *screen, const struct ledger *ledger, uint64_t total_bytes, size_t most_rows,
                 const struct finding *culprit);

void text_stack(const struct screen *screen, const struct process *process, unsigned stack, const char *indent,
                size_t most_frames);

/* "Out of memory: a leak" */
const char *text_headline(const struct verdict *verdict);

#endif

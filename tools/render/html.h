/* The report as one page that works offline. It needs a detailed model. */
#ifndef RENDER_HTML_H
#define RENDER_HTML_H

#include "diagnose/verdict.h"

void html_report(FILE *out, const struct model *model, const struct verdict *verdict);

#endif

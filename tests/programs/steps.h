/* The functions that verdicts are expected to name, or to pass over. */
#ifndef PROGRAMS_STEPS_H
#define PROGRAMS_STEPS_H

#include "program.h"

SITE void scratch_work(void) {
    MUST(cuMemFree(TAKE(64 * KIB)));
}

SITE void make_plan(size_t bytes) {
    TAKE(bytes);
}

SITE void load_layer(size_t bytes) {
    TAKE(bytes);
}

SITE void solve(size_t bytes) {
    MUST(cuMemFree(TAKE(bytes)));
}

static void run_kernels(int count) {
    for (CUfunction kernel = load_kernel("idle"); count > 0; count--)
        MUST(LAUNCH(kernel, 0, 0));
}

#endif

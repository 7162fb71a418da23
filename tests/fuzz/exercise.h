#ifndef FUZZ_EXERCISE_H
#define FUZZ_EXERCISE_H

#include <stdbool.h>
#include <stddef.h>

/* Takes the bytes for a log through the model, the verdict and every renderer. False if they are refused as a log. */
bool exercise_log(const void *bytes, size_t length);

#endif

/* Who this process is and how it is set up, with nothing that could be a secret: no arguments, and only the
 * environment variables on an allow-list. */
#ifndef RECORD_IDENTITY_H
#define RECORD_IDENTITY_H

#include "cudaspy/format.h"

/* The texts last until the next call. */
struct cudaspy_process identity_describe(void);

/* Writes the allow-listed variables that changed since the last call. Hold the recorder's lock. */
void identity_write_settings(void);

#endif

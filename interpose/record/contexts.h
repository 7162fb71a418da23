/* Small numbers for the contexts that own blocks, so that one record can end all the blocks of one.
 *
 * A number is part of an origin. It is used again once its context has ended, or a program that resets its device in
 * a loop would define origins without end. 0 stands for no context. */
#ifndef RECORD_CONTEXTS_H
#define RECORD_CONTEXTS_H

#include <stdint.h>

enum { CONTEXT_NUMBERS = 2048 };

/* 0 if it has none. Takes no lock. */
uint16_t contexts_find(const void *context);

/* Gives it one if need be. Without the recorder's lock. */
uint16_t contexts_number(const void *context);

/* With the lock. */
void contexts_free_number(uint16_t number);

void contexts_forget(void);

#endif

/* The library's lines on stderr. */
#ifndef SYSTEM_NOTE_H
#define SYSTEM_NOTE_H

/* Prints "cudaspy: ", the text and a newline in one write. */
void note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Drops all later notes. */
void note_silence(void);

#endif

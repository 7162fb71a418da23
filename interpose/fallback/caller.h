/* What the library that asked for memory does when it is refused. */
#ifndef FALLBACK_CALLER_H
#define FALLBACK_CALLER_H

struct caller {
    unsigned retries;    /* times that it frees its own cache and asks again before giving up */
    const char *refusal; /* why it must never be rescued, or NULL */
};

/* Judges by the first frames outside CUDA's runtime. `base` is the hook's frame. */
struct caller caller_identify(const void *base);

#endif

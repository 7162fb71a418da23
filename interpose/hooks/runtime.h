/* The shared runtime's cudaMalloc, cudaMemGetInfo and cudaFree. */
#ifndef HOOKS_RUNTIME_H
#define HOOKS_RUNTIME_H

/* Where a call of one of our exports, made at `caller`, would have gone without us; or NULL. Keeps errno. */
void *runtime_route(const char *symbol, const char *version, void *caller);

/* Call after every dlclose. */
void runtime_forget_callers(void);

#endif

/* The shared runtime's cudaMalloc, cudaMemGetInfo and cudaFree. */
#ifndef HOOKS_RUNTIME_H
#define HOOKS_RUNTIME_H

/* Call after every dlclose. */
void runtime_forget_callers(void);

#endif

/* The adapter for Kokkos, which labels each View's block.
 *
 * It sets the one callback by Kokkos's own function, and Kokkos fences for none of that kind. Naming this library in
 * KOKKOS_TOOLS_LIBS would instead make Kokkos print a warning, or abort, when a job names a tool of its own. */
#ifndef HOOKS_ALLOCATORS_KOKKOS_H
#define HOOKS_ALLOCATORS_KOKKOS_H

/* The driver has started, as it does early in Kokkos::initialize. `base` is the hook's frame. */
void kokkos_attach(void *base, const char *symbol);

/* Kokkos is looking up a tool's callback, which takes the place of ours. */
void kokkos_give_way(void *handle, const char *symbol);

#endif

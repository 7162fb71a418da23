/* How much host memory this process could still take. */
#ifndef SYSTEM_HOST_H
#define SYSTEM_HOST_H

#include <stdint.h>

struct host_memory {
    uint64_t available_bytes, total_bytes;
};

/* The tighter of the machine's figures and those of every cgroup above the process. Zero if unknown. */
struct host_memory host_memory(void);

#endif

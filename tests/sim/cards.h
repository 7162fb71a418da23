/* The simulated cards and who holds their memory, shared between processes through CUDASPY_SIM_STATE. */
#ifndef SIM_CARDS_H
#define SIM_CARDS_H

#include <pthread.h>

#include "common/units.h"

enum { CARDS_MAX = 16, TENANTS_MAX = 2048 };

#define CARD_RESERVED_BYTES (480 * MIB) /* in NVML's total and not in CUDA's */

struct tenant {
    long pid;
    uint64_t start_ticks, bytes[CARDS_MAX];
};

struct cards {
    pthread_mutex_t mutex;
    unsigned count, tenant_count;
    uint64_t total_bytes[CARDS_MAX], used_bytes[CARDS_MAX];
    struct tenant tenants[TENANTS_MAX];
};

/* NULL, after a message, if the variables cannot be used. */
struct cards *cards_open(void);

/* Hold the lock to read or change anything but `count` and `total_bytes`. */
void cards_lock(struct cards *cards);
void cards_unlock(struct cards *cards);

/* Gives back the memory of processes that have died. */
void cards_reap(struct cards *cards);

/* This process's entry, made if need be; NULL if there is no room. */
struct tenant *cards_tenant(struct cards *cards);

void card_name(const struct cards *cards, unsigned card, char *out, size_t size);
void card_uuid(unsigned card, unsigned char bytes[16]);

#endif

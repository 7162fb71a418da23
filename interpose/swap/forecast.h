/* When each object will next be used. Time is counted in launches. Hold the chunks' lock.
 *
 * Programs loop. The period is the distance back at which the latest kernels match longest, and an object is expected
 * to do what the object in the same argument of the same launch did one period ago. That needs no address to repeat.
 * Memory in which nothing lives is needed when an allocator hands it out, which it did one period ago too. */
#ifndef SWAP_FORECAST_H
#define SWAP_FORECAST_H

#include <stdbool.h>
#include <stdint.h>

struct history {
    uint64_t last_use; /* or its birth */
    uint64_t record;   /* the number of that use; 0 before the first */
    uint32_t position; /* among that launch's arguments */
    uint32_t longest_gap;
};

struct forecast {
    uint64_t next_use;
    bool is_predicted; /* and not merely guessed from its age */
};

/* Never 0. */
uint64_t forecast_now(void);
uint64_t forecast_period(void);

void forecast_launch(const void *kernel);

/* The current launch names the object. */
void forecast_use(struct history *history, uint32_t position);

/* An object has been made there. */
void forecast_birth(uint64_t address, uint64_t bytes);

/* The object has been freed. */
void forecast_end(const struct history *history);

/* Call before a round of the next two. */
void forecast_find_period(void);

/* The next use is UINT64_MAX if the object will be freed first. */
struct forecast forecast_next(const struct history *history);

/* Visits each object that the coming period will make. */
void forecast_visit_births(void (*visit)(uint64_t address, uint64_t bytes, struct forecast first_use));

/* What has long been unused will probably stay so. */
struct forecast forecast_from_age(uint64_t last_use);

#endif

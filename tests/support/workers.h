/* Runs Check's tests several at a time. Each failure is printed as it happens. With SHOW_TIMES set in the environment,
 * so is each test's wall and processor time. */
#ifndef SUPPORT_WORKERS_H
#define SUPPORT_WORKERS_H

#include <check.h>

#include "base/memory.h"

struct queued_test {
    const char *file;
    const TTest *test;
    int index; /* in the test's table */
};

typedef ARRAY(struct queued_test) test_queue;

/* Returns how many passed. A test that was not reached, because its worker died, did not. */
size_t workers_run(const test_queue *queue, size_t worker_count);

#endif

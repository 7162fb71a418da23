#include "support/workers.h"

#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "common/proc.h"

enum { TIMEOUT_S = 300 };

/* Shared by the workers. */
struct progress {
    _Atomic size_t started, passed;
};

static double seconds_of(struct timeval time) {
    return (double)time.tv_sec + (double)time.tv_usec / 1e6;
}

static double children_processor_s(void) {
    struct rusage usage;
    getrusage(RUSAGE_CHILDREN, &usage);
    return seconds_of(usage.ru_utime) + seconds_of(usage.ru_stime);
}

static bool passes(const struct queued_test *queued) {
    TCase *group = tcase_create("test");
    tcase_set_timeout(group, TIMEOUT_S);
    tcase_add_loop_test(group, queued->test, queued->index, queued->index + 1);
    Suite *suite = suite_create(queued->file);
    suite_add_tcase(suite, group);
    SRunner *runner = srunner_create(suite);
    srunner_run(runner, queued->file, "test", CK_SILENT);
    TestResult **results = srunner_results(runner);
    bool passed = tr_rtype(results[0]) == CK_PASS;
    if (!passed)
        printf("FAILED %s-%d: %s:%d: %s\n", queued->test->name, queued->index, tr_lfile(results[0]), tr_lno(results[0]),
               tr_msg(results[0]));
    free(results);
    srunner_free(runner);
    return passed;
}

static void work(const test_queue *queue, struct progress *progress) {
    for (size_t next; (next = progress->started++) < queue->count;) {
        const struct queued_test *queued = &queue->items[next];
        uint64_t start_us = clock_us(CLOCK_MONOTONIC);
        double earlier_s = children_processor_s();
        progress->passed += passes(queued);
        if (getenv("SHOW_TIMES"))
            printf("%7.2f s wall %7.2f s processor  %s %s-%d\n", (double)(clock_us(CLOCK_MONOTONIC) - start_us) / 1e6,
                   children_processor_s() - earlier_s, queued->file, queued->test->name, queued->index);
        fflush(stdout);
    }
}

size_t workers_run(const test_queue *queue, size_t worker_count) {
    struct progress *progress = mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (size_t worker = 0; worker < worker_count; worker++) {
        if (fork() == 0) {
            work(queue, progress);
            _exit(0);
        }
    }
    while (wait(NULL) > 0)
        continue;
    return progress->passed;
}

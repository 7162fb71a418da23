/* What keeping the log costs the calling thread, and what becomes of the log's file. */
#include <signal.h>

#include "program.h"

static uint64_t churn(uint64_t pairs) {
    for (uint64_t index = 0; index < pairs; index++)
        MUST(cuMemFree(TAKE(512)));
    return pairs;
}

SITE void killed_after(void) {
    use_device(0);
    printf("%" PRIu64 "\n", churn(argument(0, 0)));
    fflush(stdout);
    raise(SIGKILL);
}

/* One of the kernel's counts of this thread's input and output. */
static uint64_t counted(const char *name) {
    char text[512] = "";
    FILE *file = fopen("/proc/thread-self/io", "r");
    EXPECT(file && fread(text, 1, sizeof text - 1, file) > 0 && strstr(text, name));
    fclose(file);
    return strtoull(strstr(text, name) + strlen(name), NULL, 10);
}

SITE void counts_writes(void) {
    use_device(0);
    churn(argument(0, 0));
    printf("%" PRIu64 "\n", counted("syscw:"));
}

/* Pages that are freed before they reach the disk count as cancelled writes of the thread that frees them. */
SITE void counts_freed_bytes(void) {
    use_device(0);
    churn(argument(0, 0));
    printf("%" PRIu64 "\n", counted("cancelled_write_bytes:"));
}

/* Two contexts each gain that many blocks in a round, and end by turns. */
SITE void ends_contexts(void) {
    uint64_t count = argument(0, 0), pairs = argument(1, 0);
    for (int round = 0; round < 4; round++) {
        for (int device = 0; device < 2; device++) {
            use_device(device);
            for (uint64_t index = 0; index < count; index++)
                TAKE(512 << device);
            churn(pairs);
        }
        MUST(cuDevicePrimaryCtxReset(round % 2));
    }
}

SITE void copies_the_servers_files(void) {
    use_device(0);
    EXPECT(system("cp -r server seen") == 0);
}

MAIN(MODE(killed_after), MODE(counts_writes), MODE(counts_freed_bytes), MODE(ends_contexts),
     MODE(copies_the_servers_files))

/* Running out of memory because of other processes, and near misses. Neighbours are this program again. */
#include <errno.h>
#include <fcntl.h>
#include <sys/wait.h>

#include "program.h"

/* A neighbour says when it is ready, and lives until its stdin ends, which is when the first process does. */
static void stay(void) {
    EXPECT(write(STDOUT_FILENO, "", 1) == 1);
    (void)!read(STDIN_FILENO, &(char){0}, 1);
}

/* Percent of the card, on a device, with a context on GPU 0 as well. */
SITE void hold(void) {
    use_device(0);
    use_device((int)argument(1, 0));
    if (argument(0, 0))
        TAKE(card_size() / 100 * argument(0, 0));
    stay();
}

SITE void hold_all(void) {
    use_device(0);
    TAKE(whole_pages(free_memory()) - 64 * MIB);
    stay();
}

SITE void hold_in_pool(void) {
    CUmemoryPool pool;
    CUdeviceptr block;
    use_device(0);
    MUST(cuDeviceGetDefaultMemPool(&pool, 0));
    MUST(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &(cuuint64_t){UINT64_MAX}));
    MUST(cuMemAllocAsync(&block, card_size() / 10 * 6, 0));
    MUST(cuMemFreeAsync(block, 0));
    MUST(cuStreamSynchronize(0));
    stay();
}

enum relation { RECORDED, UNRECORDED, ORPHANED };

static void start(enum relation relation, char *mode, char *percent, char *device) {
    int ready[2], alive[2];
    EXPECT(pipe2(ready, O_CLOEXEC) == 0 && pipe2(alive, O_CLOEXEC) == 0);
    pid_t child = fork();
    if (child == 0) {
        if (relation == ORPHANED && (setsid() < 0 || fork() != 0))
            _exit(0);
        if (relation != RECORDED)
            unsetenv("LD_PRELOAD");
        dup2(alive[0], STDIN_FILENO);
        dup2(ready[1], STDOUT_FILENO);
        execv(program_invocation_name, (char *[]){program_invocation_name, mode, percent, device, NULL});
        _exit(127);
    }
    close(ready[1]);
    if (relation == ORPHANED)
        waitpid(child, NULL, 0);
    EXPECT(read(ready[0], &(char){0}, 1) == 1);
}

SITE void solve(size_t percent) {
    use_device(0);
    TAKE(card_size() / 100 * percent);
}

SITE void crowded(void) {
    start(UNRECORDED, "hold", "60", "0");
    solve(50);
}

SITE void crowded_after_unloading_modules(void) {
    static const char source[] = ".version 7.0\n.target sm_50\n.address_size 64\n"
                                 ".visible .global .align 1 .b8 table[104857600];\n"
                                 ".visible .entry idle(.param .u64 out) { ret; }\n";
    use_device(0);
    for (size_t bytes = 0; bytes < card_size() / 2; bytes += 100 * MIB) {
        CUmodule module;
        MUST(cuModuleLoadData(&module, source));
        MUST(cuModuleGetFunction(&(CUfunction){0}, module, "idle"));
        MUST(cuModuleUnload(module));
    }
    crowded();
}

/* It is never touched, so it takes no room. */
SITE void crowded_beside_managed_memory(void) {
    use_device(0);
    MUST(cuMemAllocManaged(&(CUdeviceptr){0}, card_size() / 10 * 7, CU_MEM_ATTACH_GLOBAL));
    crowded();
}

SITE void crowded_by_recorded(void) {
    start(RECORDED, "hold", "60", "0");
    solve(50);
}

SITE void crowded_by_orphan(void) {
    start(ORPHANED, "hold", "60", "0");
    solve(50);
}

SITE void no_room_for_context(void) {
    start(UNRECORDED, "hold_all", NULL, NULL);
    solve(1);
}

SITE void crowded_by_idle_pool(void) {
    start(RECORDED, "hold_in_pool", NULL, NULL);
    solve(50);
}

SITE void make_plan(size_t bytes) {
    TAKE(bytes);
    MUST(cuMemFree(TAKE(KIB)));
}

SITE void leak_beside_small_neighbour(void) {
    start(UNRECORDED, "hold", "5", "0");
    for (use_device(0);;)
        make_plan(card_size() / 50);
}

SITE void too_large_beside_small_neighbour(void) {
    start(UNRECORDED, "hold", "1", "0");
    solve(55);
    TAKE(card_size() / 10 * 7);
}

SITE void ask_for_slightly_more(void) {
    use_device(0);
    TAKE(free_memory() + 300 * MIB);
}

/* The argument is how many ranks also make a context on GPU 0, and the second which device they work on. */
SITE void strays(void) {
    for (uint64_t count = argument(0, 3); count > 0; count--)
        start(UNRECORDED, "hold", argument(1, 0) ? "5" : "0", argument(1, 0) ? "1" : "0");
    ask_for_slightly_more();
}

SITE void both_cards_crowded(void) {
    start(UNRECORDED, "hold", "70", "1");
    crowded();
}

static void say_ready(int number) {
    char name[32];
    snprintf(name, sizeof name, "ready.%d", number);
    close(creat(name, 0600));
}

static void wait_until_ready(uint64_t number) {
    char name[32];
    snprintf(name, sizeof name, "ready.%" PRIu64, number);
    while (access(name, F_OK) != 0)
        usleep(1000);
}

/* One rank of an MPI job: all touch GPU 0 before choosing their own, and rank 0 then needs nearly all of it. */
SITE void rank(void) {
    const char *text = getenv("OMPI_COMM_WORLD_RANK");
    int number = text ? (int)strtol(text, NULL, 10) : 0, devices = 1;
    use_device(0);
    MUST(cuDeviceGetCount(&devices));
    if (number > 0) {
        wait_until_ready(0);
        use_device(1 + number % (devices - 1));
        TAKE(card_size() / 20 * (size_t)(1 + number % 3));
        say_ready(number);
        sleep(60);
    }
    say_ready(0);
    for (uint64_t other = 1; other < argument(0, 8); other++)
        wait_until_ready(other);
    TAKE(card_size() - 2 * GIB);
}

/* As torch.compile's worker does if the job fails while the worker is still importing. */
SITE void starts_after_its_parent_ended(void) {
    pid_t parent = getppid();
    say_ready(0);
    while (getppid() == parent)
        usleep(1000);
    use_device(0);
}

MAIN(MODE(starts_after_its_parent_ended), MODE(hold), MODE(hold_all), MODE(hold_in_pool), MODE(crowded),
     MODE(crowded_after_unloading_modules), MODE(crowded_beside_managed_memory), MODE(crowded_by_recorded),
     MODE(crowded_by_orphan), MODE(no_room_for_context), MODE(crowded_by_idle_pool), MODE(leak_beside_small_neighbour),
     MODE(too_large_beside_small_neighbour), MODE(strays), MODE(both_cards_crowded), MODE(rank))

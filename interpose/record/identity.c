#include "record/identity.h"

#include <errno.h>
#include <strings.h>
#include <sys/auxv.h>

#include "common/codec.h"
#include "common/hash.h"
#include "common/options.h"
#include "common/proc.h"
#include "common/ranks.h"
#include "record/log.h"
#include "record/record.h"

#define OPTION_VARIABLE(member, variable, flag, type, initial, documented, meaning) variable,
#define BOTH_VARIABLES(rank, size) rank, size,

static const char *const allowed[] = {OPTIONS(OPTION_VARIABLE) "CUDA_VISIBLE_DEVICES",
                                      "CUDA_MODULE_LOADING",
                                      "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT",
                                      "PYTORCH_ALLOC_CONF",
                                      "PYTORCH_CUDA_ALLOC_CONF",
                                      "PYTORCH_NO_CUDA_MEMORY_CACHING",
                                      "XLA_PYTHON_CLIENT_PREALLOCATE",
                                      "XLA_PYTHON_CLIENT_MEM_FRACTION",
                                      "XLA_PYTHON_CLIENT_ALLOCATOR",
                                      "XLA_CLIENT_MEM_FRACTION",
                                      "TF_FORCE_GPU_ALLOW_GROWTH",
                                      "TF_GPU_ALLOCATOR",
                                      "CUPY_GPU_MEMORY_LIMIT",
                                      NVTX_VARIABLE,
                                      RANK_VARIABLES(BOTH_VARIABLES) "LOCAL_RANK",
                                      "LOCAL_WORLD_SIZE"};

static UNDER_LOCK uint64_t written_hashes[COUNT_OF(allowed)];

void identity_write_settings(void) {
    for (size_t index = 0; index < COUNT_OF(allowed); index++) {
        const char *value = strcmp(allowed[index], "CUDASPY_DIR") == 0 ? NULL : getenv(allowed[index]);
        uint64_t hash = value ? hash_bytes(0, value, strlen(value)) : written_hashes[index];
        if (hash != written_hashes[index])
            log_write(&(struct cudaspy_record){CUDASPY_SETTING, .setting = {text_of(allowed[index]), text_of(value)}});
        written_hashes[index] = hash;
    }
}

struct script_search {
    enum { AT_INTERPRETER, AT_OPTION, AT_OPTION_VALUE, AT_MODULE, DONE } position;
    char name[128];
};

/* Python's script or module. Whatever follows it, and the text of -c, are the user's own. */
static bool find_script(const char *argument, void *data) {
    struct script_search *search = data;
    struct stat file;
    if (search->position == DONE)
        return false;
    if (search->position == AT_INTERPRETER || search->position == AT_OPTION_VALUE) {
        search->position = AT_OPTION;
    } else if (search->position == AT_MODULE || argument[0] != '-') {
        if (search->position == AT_MODULE || (stat(argument, &file) == 0 && S_ISREG(file.st_mode)))
            snprintf(search->name, sizeof search->name, "%s", basename(argument));
        search->position = DONE;
    } else {
        const char *takes_value = argument[1] == '-' ? NULL : strpbrk(argument, "cmWX");
        if (argument[1] == '\0' || (takes_value && (*takes_value == 'c' || (*takes_value == 'm' && takes_value[1]))))
            search->position = DONE;
        else if (takes_value && !takes_value[1])
            search->position = *takes_value == 'm' ? AT_MODULE : AT_OPTION_VALUE;
    }
    return false;
}

/* 0 unless all are set. */
static uint64_t hash_variables(const char *first, const char *second) {
    const char *one = getenv(first), *other = second ? getenv(second) : "";
    return one && other ? hash_texts(one, other) : 0;
}

static bool preloads_us(const char *entry, void *unused) {
    (void)unused;
    return strncmp(entry, "LD_PRELOAD=", strlen("LD_PRELOAD=")) == 0 && strstr(entry, "libcudaspy");
}

struct first_process {
    long pid, group;
    uint64_t start_ticks;
};

/* A run is everything under one `LD_PRELOAD=... command`. An interactive shell that exported the variable is not part
 * of it, and gives each command a process group of its own. */
static struct first_process find_first_process(void) {
    struct proc_status top = {0}, parent;
    long pid = getpid();
    if (!proc_status(pid, &top))
        return (struct first_process){0};
    while (top.parent > 1 && proc_status(top.parent, &parent) && parent.group == top.group &&
           file_count(proc_path(top.parent, "environ").text, '\0', preloads_us, NULL) > 0) {
        pid = top.parent;
        top = parent;
    }
    return (struct first_process){pid, top.group, top.start_ticks};
}

/* By the time that it uses CUDA, a helper such as torch.compile's worker may have lost its parent. A forked child
 * inherits this. */
static struct first_process first_at_load;

__attribute__((constructor)) static void remember_first_process(void) {
    int saved_errno = errno;
    if (!getenv(RUN_VARIABLE))
        first_at_load = find_first_process();
    errno = saved_errno;
}

static uint64_t run_key(uint64_t host_hash) {
    uint64_t named = hash_variables(RUN_VARIABLE, NULL);
    if (named)
        return named;
    bool is_in_same_group = first_at_load.pid && first_at_load.group == getpgrp();
    struct first_process first = is_in_same_group ? first_at_load : find_first_process();
    if (!first.pid)
        return 0;
    char boot[40];
    size_t length = file_read("/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    return hash_mix(hash_mix(hash_bytes(host_hash, boot, length), (uint64_t)first.pid), first.start_ticks);
}

/* A step of one task may be an interactive shell, in which many runs follow each other. */
static uint64_t job_key(void) {
    const char *tasks = getenv("SLURM_STEP_NUM_TASKS");
    uint64_t key = hash_variables("PMIX_NAMESPACE", NULL);
    return !key && tasks && strcmp(tasks, "1") != 0 ? hash_variables("SLURM_JOB_ID", "SLURM_STEP_ID") : key;
}

/* Such an address means another machine on each host. */
static bool is_loopback(const char *address) {
    size_t length = text_trim(&address);
    return length == 0 || strncmp(address, "127.", strlen("127.")) == 0 ||
           strncasecmp(address, "localhost", strlen("localhost")) == 0 ||
           word_among(address, length, "::1 [::1] :: [::] 0.0.0.0 ip6-localhost");
}

/* Processes that meet at one address, or else that have one parent. */
static uint64_t kin_key(uint64_t host_hash) {
    const char *address = getenv("MASTER_ADDR");
    uint64_t rendezvous = hash_variables("MASTER_ADDR", "MASTER_PORT");
    if (!address || !rendezvous)
        return hash_mix(host_hash, (uint64_t)getppid());
    return is_loopback(address) ? hash_mix(rendezvous, host_hash) : rendezvous;
}

struct cudaspy_process identity_describe(void) {
    static char host[65];
    static struct script_search script;
    gethostname(host, sizeof host - 1);
    uint64_t host_hash = hash_bytes(0, host, strlen(host));

    char executable[512] = "";
    (void)!readlink("/proc/self/exe", executable, sizeof executable - 1);
    script = (struct script_search){0};
    if (strncmp(basename(executable), "python", strlen("python")) == 0)
        file_count("/proc/self/cmdline", '\0', find_script, &script);

    /* Not argv[0]: programs rewrite it into a title, arguments included. */
    const char *started_as = (const char *)getauxval(AT_EXECFN);
    return (struct cudaspy_process){.pid = (uint64_t)getpid(),
                                    .parent_pid = (uint64_t)getppid(),
                                    .start_unix_us = clock_us(CLOCK_REALTIME),
                                    .run = run_key(host_hash),
                                    .job = job_key(),
                                    .kin = kin_key(host_hash),
                                    .program = text_of(basename(started_as ? started_as : executable)),
                                    .script = text_of(script.name),
                                    .host = text_of(host),
                                    .run_name = text_of(getenv(RUN_VARIABLE)),
                                    .home = text_of(getenv("HOME"))};
}

#include "cards.h"

#include <errno.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "common/proc.h"

static bool read_sizes(struct cards *cards) {
    const char *given = getenv("CUDASPY_SIM_GPUS");
    char list[256], *rest = list;
    snprintf(list, sizeof list, "%s", given && *given ? given : "80G");
    for (char *size; (size = strsep(&rest, ",")) != NULL; cards->count++)
        if (cards->count == CARDS_MAX || !size_parse(size, &cards->total_bytes[cards->count])) {
            fprintf(stderr, "simulated driver: CUDASPY_SIM_GPUS=\"%s\": expected up to %d sizes, as in 80G,24G\n",
                    given, CARDS_MAX);
            cards->count = 0;
            return false;
        }
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    return pthread_mutex_init(&cards->mutex, &attributes) == 0;
}

struct cards *cards_open(void) {
    const char *path = getenv("CUDASPY_SIM_STATE");
    int descriptor = path && *path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
    if (path && *path &&
        (descriptor < 0 || flock(descriptor, LOCK_EX) || ftruncate(descriptor, sizeof(struct cards)))) {
        fprintf(stderr, "simulated driver: %s: %s\n", path, strerror(errno));
        return NULL;
    }
    struct cards *cards = mmap(NULL, sizeof *cards, PROT_READ | PROT_WRITE,
                               MAP_SHARED | (descriptor < 0 ? MAP_ANONYMOUS : 0), descriptor, 0);
    /* The first process to use a state file decides its cards. */
    bool usable = cards != MAP_FAILED && (cards->count > 0 || read_sizes(cards));
    if (descriptor >= 0) {
        flock(descriptor, LOCK_UN);
        close(descriptor);
    }
    return usable ? cards : NULL;
}

void cards_lock(struct cards *cards) {
    if (pthread_mutex_lock(&cards->mutex) == EOWNERDEAD) {
        pthread_mutex_consistent(&cards->mutex);
        cards_reap(cards);
    }
}

void cards_unlock(struct cards *cards) {
    pthread_mutex_unlock(&cards->mutex);
}

void cards_reap(struct cards *cards) {
    memset(cards->used_bytes, 0, sizeof cards->used_bytes);
    long own_pid = getpid();
    for (struct tenant *tenant = cards->tenants; tenant < cards->tenants + cards->tenant_count; tenant++) {
        struct proc_status status;
        if (tenant->pid && tenant->pid != own_pid &&
            (!proc_status(tenant->pid, &status) || status.state == 'Z' || status.start_ticks != tenant->start_ticks))
            *tenant = (struct tenant){0};
        for (unsigned card = 0; card < cards->count; card++)
            cards->used_bytes[card] += tenant->bytes[card];
    }
}

struct tenant *cards_tenant(struct cards *cards) {
    struct proc_status status = {0};
    proc_status(getpid(), &status);
    /* An entry with our pid is from before an exec. */
    for (unsigned index = 0; index < cards->tenant_count; index++)
        if (cards->tenants[index].pid == getpid())
            cards->tenants[index] = (struct tenant){0};
    cards_reap(cards);
    unsigned index = 0;
    while (index < cards->tenant_count && cards->tenants[index].pid)
        index++;
    if (index == TENANTS_MAX)
        return NULL;
    cards->tenant_count += index == cards->tenant_count;
    cards->tenants[index] = (struct tenant){getpid(), status.start_ticks};
    return &cards->tenants[index];
}

void card_name(const struct cards *cards, unsigned card, char *out, size_t size) {
    snprintf(out, size, "simulated %s GPU", SIZE_TEXT(cards->total_bytes[card]));
}

void card_uuid(unsigned card, unsigned char bytes[16]) {
    memset(bytes, 0, 16);
    bytes[0] = 0x51;
    bytes[15] = (unsigned char)card;
}

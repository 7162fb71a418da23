#include "launch/recording.h"

#include <sys/mman.h>

#include "base/files.h"
#include "common/options.h"
#include "common/proc.h"
#include "launch/installation.h"

static const char *make_link(const char *library) {
    char *directory = files_temporary_name();
    const char *link = mkdtemp(directory) ? text_format("%s/" LIBRARY_NAME, directory) : NULL;
    if (link && !strpbrk(link, PRELOAD_SEPARATORS) && symlink(library, link) == 0)
        return link;
    rmdir(directory);
    complain(
        "LD_PRELOAD cannot hold the space or colon in %s; move it, or set TMPDIR to a writable directory with neither",
        library);
    return NULL;
}

/* A second copy of the library would record the first one's calls, in a log of its own. */
static const char *preload_with(const char *library) {
    const char *others = getenv("LD_PRELOAD"), *list = library;
    char *rest = text_format("%s", others ? others : "");
    for (const char *entry; (entry = strsep(&rest, PRELOAD_SEPARATORS)) != NULL;)
        if (*entry && !installation_is_library(entry))
            list = text_format("%s:%s", list, entry);
    return list;
}

static text_list environment_for(const char *library, const char *directory, const char *name) {
    text_list environment = {0};
    text_add(&environment, "LD_PRELOAD=%s", preload_with(library));
    if (!installation_ranges_are_taken(getenv(NVTX_VARIABLE)))
        text_add(&environment, NVTX_VARIABLE "=%s", library);
    text_add(&environment, "CUDASPY_DIR=%s", directory);
    text_add(&environment, RUN_VARIABLE "=%s", name);
    return environment;
}

/* A part of a name is "PID-MAILBOX-TIME". The mailbox's own name has the time too, since pids are used again. */
static void tell_outer_runs(const char *outer_name, const char *directory) {
    char *rest = text_format("%s", outer_name);
    for (char *part; (part = strsep(&rest, "/")) != NULL;) {
        const char *pid = strsep(&part, "-"), *mailbox = strsep(&part, "-");
        if (!part)
            continue;
        const char *path = text_format("/proc/%s/fd/%s", pid, mailbox);
        char target[128] = "";
        if (readlink(path, target, sizeof target - 1) < 0 || !strstr(target, text_format("memfd:cudaspy-%s", part)))
            continue;
        int descriptor = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
        (void)!write(descriptor, directory, strlen(directory) + 1);
        close(descriptor);
    }
}

bool recording_begin(struct recording *recording) {
    *recording = (struct recording){0};
    const char *library = installation_library();
    if (library && strpbrk(library, PRELOAD_SEPARATORS))
        library = recording->link = make_link(library);
    if (!library)
        return false;
    /* Absolute, so that children which change directory log to the same place. */
    const char *directory = files_absolute(logs_default_directory());
    uint64_t now_us = clock_us(CLOCK_REALTIME);
    recording->mailbox = memfd_create(text_format("cudaspy-%" PRIu64, now_us), MFD_CLOEXEC);
    const char *name = text_format("%d-%d-%" PRIu64, getpid(), recording->mailbox, now_us),
               *outer = getenv(RUN_VARIABLE);
    if (outer && *outer) {
        tell_outer_runs(outer, directory);
        name = text_format("%s/%s", outer, name);
    }
    recording->run = logs_expect_run(name, directory);
    recording->environment = environment_for(library, directory, name);
    return true;
}

bool recording_take_on(const char *directory, const char *name) {
    const char *library = installation_library();
    if (!library)
        return false;
    /* No process of ours stays to remove a link, so such a path goes through a descriptor that the program inherits. */
    if (strpbrk(library, PRELOAD_SEPARATORS)) {
        int folder = open(text_format("%.*s", (int)(basename(library) - library), library), O_PATH);
        library = text_format("/proc/%d/fd/%d/" LIBRARY_NAME, getpid(), folder);
    }
    text_list environment = environment_for(library, files_absolute(directory), name);
    ARRAY_EACH (environment, entry)
        putenv((char *)*entry);
    return true;
}

void recording_end(struct recording *recording) {
    const char *link = recording->link;
    if (link && unlink(link) == 0)
        rmdir(text_format("%.*s", (int)(basename(link) - link), link));
    FILE *mailbox = fdopen(recording->mailbox, "r");
    if (!mailbox)
        return;
    char *directory = NULL;
    for (size_t size = 0; getdelim(&directory, &size, '\0', mailbox) > 0;)
        text_add(&recording->run.directories, "%s", directory);
    free(directory);
    fclose(mailbox);
}

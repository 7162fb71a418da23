#include "record/file.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "common/units.h"
#include "system/fault.h"
#include "system/hot.h"
#include "system/shield.h"

/* The window slides along the file at a fixed address, so resident memory and address space stay constant. */
#define WINDOW_BYTES MIB
#define STEP_LEAST_BYTES (64 * KIB)
enum { NAME_TRIES_MAX = 100000, MADVISE_POPULATE_WRITE = 23 };

static uint64_t page_bytes(void) {
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

int file_check(struct log_file *file) {
    int error = descriptor_is_ours(&file->descriptor) ? 0 : descriptor_reopen(&file->descriptor, file->path);
    if (error)
        return error;
    /* Not fstat: to give a file's times, NFS first writes out all its pages, and waits. */
    struct statx status;
    if (statx(file->descriptor.number, "", AT_EMPTY_PATH, STATX_NLINK | STATX_SIZE, &status) != 0)
        return errno;
    return status.stx_nlink == 0 || status.stx_size < file->end_offset ? ESTALE : 0;
}

/* ext4 would otherwise find blocks while it writes the file out, and hold up our next write until its own reads have
 * got through all that traffic. Elsewhere allocating ahead gains nothing, and on NFS it flushes the file. */
void file_allocate(const struct log_file *file, int descriptor, uint64_t offset, uint64_t bytes) {
    if (file->system_type == EXT4_SUPER_MAGIC)
        fallocate(descriptor, FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)bytes);
}

/* NFS sends all that is unsent when a file is closed or renamed, and waits for it. A fold does both. */
void file_send(const struct log_file *file, int descriptor, uint64_t start_offset, uint64_t end_offset) {
    /* A store into a page that is being sent would wait, so the header's page and the last one stay behind. */
    uint64_t start = max_of(start_offset / page_bytes(), 1) * page_bytes();
    uint64_t end = end_offset / page_bytes() * page_bytes();
    if (file->system_type == NFS_SUPER_MAGIC && start < end)
        sync_file_range(descriptor, (off_t)start, (off_t)(end - start), SYNC_FILE_RANGE_WRITE);
}

int file_write_at(int descriptor, const void *data, size_t length, uint64_t offset) {
    ssize_t written = TEMP_FAILURE_RETRY(pwrite(descriptor, data, length, (off_t)offset));
    if (written < 0)
        return errno;
    return written == (ssize_t)length ? 0 : ENOSPC;
}

/* A forked child must not inherit the mappings: they would hold the flock after this process is gone. */
static void *map_at(void *address, uint64_t bytes, int descriptor, uint64_t offset) {
    void *mapping =
        mmap(address, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | (address ? MAP_FIXED : 0), descriptor, (off_t)offset);
    if (mapping == MAP_FAILED)
        return NULL;
    madvise(mapping, bytes, MADV_DONTFORK);
    return mapping;
}

static bool adopt_mapped(struct log_file *file, int descriptor) {
    /* One range for the header's page and the window, so that one fault guard covers both. */
    char *range = map_at(file->window ? file->header : NULL, page_bytes() + WINDOW_BYTES, descriptor, 0);
    if (!range)
        return false;
    fault_guard(range, page_bytes() + WINDOW_BYTES);
    file->header = (struct cudaspy_header *)(void *)range;
    file->window = range + page_bytes();
    return true;
}

static int adopt_unmapped(struct log_file *file, struct cudaspy_header header) {
    file->window = NULL;
    file->unmapped_header = header;
    file->unmapped_header.features |= CUDASPY_APPENDED;
    file->header = &file->unmapped_header;
    return file_write_at(file->descriptor.number, file->header, sizeof header, 0);
}

int file_adopt(struct log_file *file, struct descriptor descriptor, struct cudaspy_header header) {
    file->descriptor = descriptor;
    file->allocated_bytes = file->end_offset = header.end_offset;
    if (!(header.features & CUDASPY_APPENDED) && adopt_mapped(file, descriptor.number))
        return 0;
    return adopt_unmapped(file, header);
}

static void make_directories(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        mkdir(path, 0777);
    }
}

static int create_unused(struct log_file *file, const char *stem) {
    size_t length = strlen(file->path), room = sizeof file->path - length;
    for (int attempt = 0; attempt < NAME_TRIES_MAX; attempt++) {
        int needed = attempt ? snprintf(file->path + length, room, "/%s.%d" CUDASPY_SUFFIX, stem, attempt)
                             : snprintf(file->path + length, room, "/%s" CUDASPY_SUFFIX, stem);
        errno = ENAMETOOLONG;
        int descriptor = (size_t)needed < room ? open(file->path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600) : -1;
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor;
    }
    return -1;
}

int file_create(struct log_file *file, const char *directory, const char *stem, uint64_t step_most_bytes) {
    file->step_most_bytes = step_most_bytes;
    snprintf(file->path, sizeof file->path, "%s/", directory);
    make_directories(file->path);
    /* Absolute, because the program may change directory. */
    int descriptor = realpath(directory, file->path) ? create_unused(file, stem) : -1;
    if (descriptor < 0)
        return errno;
    struct statfs system;
    file->system_type = fstatfs(descriptor, &system) == 0 ? system.f_type : 0;
    struct cudaspy_header header = {
        .version = CUDASPY_FORMAT_VERSION, .header_bytes = sizeof header, .end_offset = sizeof header};
    memcpy(header.magic, CUDASPY_MAGIC, sizeof header.magic);
    int error = file_write_at(descriptor, &header, sizeof header, 0);
    if (!error)
        return file_adopt(file, descriptor_keep(descriptor), header);
    close(descriptor);
    unlink(file->path);
    return error;
}

/* Storing into a hole raises SIGBUS on a full disk, and on a network file system first fetches the page from the
 * server. A write takes pages and quota without asking one. Makes the file `wanted_end` long, or as long as there is
 * room for. */
static int write_zeros(struct log_file *file, uint64_t wanted_end) {
    static char zeros[STEP_LEAST_BYTES];
    struct iovec parts[WINDOW_BYTES / sizeof zeros];
    int count = 0;
    for (uint64_t offset = file->allocated_bytes; offset < wanted_end; offset += sizeof zeros)
        parts[count++] = (struct iovec){zeros, min_of(sizeof zeros, wanted_end - offset)};
    ssize_t written = TEMP_FAILURE_RETRY(pwritev(file->descriptor.number, parts, count, (off_t)file->allocated_bytes));
    if (written <= 0)
        return written < 0 ? errno : ENOSPC;
    file->allocated_bytes += (uint64_t)written;
    return 0;
}

static int extend(struct log_file *file, int descriptor, uint64_t needed_end) {
    uint64_t end = file->end_offset, start = end / page_bytes() * page_bytes();
    uint64_t wanted = start + min_of(max_of(end, STEP_LEAST_BYTES), WINDOW_BYTES);
    /* After exit only a few frees follow, and nothing will trim the file again. */
    wanted = file->header->exit_us ? round_up(needed_end, 4 * KIB) : min_of(wanted, end + file->step_most_bytes);
    wanted = max_of(wanted, needed_end);
    file_allocate(file, descriptor, end, wanted - end);
    while (file->allocated_bytes < needed_end) {
        int error = write_zeros(file, wanted);
        if (error) {
            /* What was added lies outside the window. */
            file->allocated_bytes = end;
            return error;
        }
    }
    /* The process may have used up its mappings, which is one of the shortages to be recorded. */
    if (!map_at(file->window, WINDOW_BYTES, descriptor, start))
        return ftruncate(descriptor, (off_t)end) == 0 ? adopt_unmapped(file, *file->header) : errno;
    madvise(file->window, file->allocated_bytes - start, MADVISE_POPULATE_WRITE);
    file_send(file, descriptor, file->window_offset, start);
    file->window_offset = start;
    return 0;
}

static NOINLINE int make_room(struct log_file *file, uint64_t needed_end) {
    struct shield shield;
    shield_raise(&shield);
    int error = file_check(file);
    error = error ? error : extend(file, file->descriptor.number, needed_end);
    shield_lower(&shield);
    return error;
}

static NOINLINE int write_unmapped(struct log_file *file, const void *data, size_t length, uint64_t offset) {
    struct shield shield;
    shield_raise(&shield);
    int error = file_check(file);
    error = error ? error : file_write_at(file->descriptor.number, data, length, offset);
    shield_lower(&shield);
    return error;
}

int file_append(struct log_file *file, struct cudaspy_text bytes) {
    uint64_t offset = file->end_offset, end = offset + bytes.length;
    if (fault_happened())
        return ESTALE;
    int error = file->window && end > file->allocated_bytes ? make_room(file, end) : 0;
    if (error)
        return error;
    if (file->window)
        memcpy(file->window + (offset - file->window_offset), bytes.data, bytes.length);
    else
        error = write_unmapped(file, bytes.data, bytes.length, offset);
    if (!error)
        file_publish(file, bytes.length);
    return error;
}

void file_store_header(struct log_file *file) {
    if (!file->window)
        write_unmapped(file, file->header, sizeof *file->header, 0);
}

void file_share(struct log_file *file) {
    /* Closing any descriptor of a file sends it to the server, and on a local disk costs nothing. */
    close(fcntl(file->descriptor.number, F_DUPFD_CLOEXEC, 0));
}

void file_trim(struct log_file *file) {
    if (file->window && !fault_happened() && file_check(file) == 0 &&
        ftruncate(file->descriptor.number, (off_t)file->end_offset) == 0)
        file->allocated_bytes = file->end_offset;
}

/* A library opened with RTLD_DEEPBIND reaches the driver without passing any preload. Silence would look like a
 * healthy run, so such a process gets a log that says that nothing was seen. */
#include <link.h>

#include "common/codec.h"
#include "common/proc.h"
#include "record/record.h"
#include "system/loader.h"
#include "system/note.h"

static int is_driver(struct dl_phdr_info *info, size_t size, void *unused) {
    (void)size, (void)unused;
    return strstr(info->dlpi_name, "libcuda.so") != NULL;
}

__attribute__((destructor)) static void report_bypass(void) {
    /* The driver maps this device once it is initialised; asking the driver itself is not safe at exit. */
    if (record_ever_started() || !dl_iterate_phdr(is_driver, NULL) ||
        !file_count("/proc/self/maps", '\n', entry_contains, "/dev/nvidia-uvm"))
        return;
    /* NVTX loads the library in a child that was started without it, too. */
    if (!loader_is_global())
        return;
    record_start();
    record_write(&(struct cudaspy_record){
        CUDASPY_GAP, .gap = {text_of("the program used the CUDA driver without passing through the library")}});
    note("CUDA was used but no call was seen; load CUDA libraries without RTLD_DEEPBIND");
}

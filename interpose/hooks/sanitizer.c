/* gcc's shared AddressSanitizer aborts unless it is the first library loaded, which a preload takes from it. */
#include "system/loader.h"

EXPORTED const char *__asan_default_options(void);

BEFORE_SANITIZERS const char *__asan_default_options(void) {
    return "verify_asan_link_order=0";
}

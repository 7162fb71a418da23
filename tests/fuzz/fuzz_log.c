#include <locale.h>
#include <stdint.h>

#include "fuzz/exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
    setlocale(LC_CTYPE, "C.UTF-8");
    exercise_log(bytes, length);
    return 0;
}

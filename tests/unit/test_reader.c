/* The reader treats logs as untrusted. */
#include <fcntl.h>
#include <unistd.h>

#include "fuzz/exercise.h"
#include "support/harness.h"

static uint8_t bytes[1 << 16];

/* Stripped, since reading the same debug information for each of a thousand logs is slow. */
static size_t record_small_log(void) {
    must("strip -o app $PROGRAMS/rescues && CUDASPY_FALLBACK=shrink $RECORD ./app looks_ordinary && mv *.cudaspy log");
    int descriptor = open("log", O_RDONLY);
    ssize_t length = read(descriptor, bytes, sizeof bytes);
    ck_assert_int_gt(length, 500);
    return (size_t)length;
}

TEST(every_prefix_of_a_log_reads, SIMULATED) {
    size_t length = record_small_log();
    for (size_t prefix = 0; prefix <= length; prefix++)
        ck_assert(exercise_log(bytes, prefix) == (prefix >= sizeof(struct cudaspy_header)));
}

TEST(a_log_with_any_one_byte_changed_reads, SIMULATED) {
    size_t length = record_small_log();
    unsigned seed = 1;
    for (size_t at = sizeof(struct cudaspy_header); at < length; at++) {
        uint8_t original = bytes[at];
        bytes[at] ^= (uint8_t)(1 + rand_r(&seed) % 255);
        ck_assert(exercise_log(bytes, length));
        bytes[at] = original;
    }
}

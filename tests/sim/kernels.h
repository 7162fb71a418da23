/* The two kernels that the simulated driver runs, besides swap's own copy. tests/programs/swapping.c has the same two
 * as PTX, for a GPU. */
#ifndef SIM_KERNELS_H
#define SIM_KERNELS_H

#include <stdint.h>

enum { STIR_STRIDE_BYTES = 1 << 20 };

/* stir(job, named) finds its buffers through `job`, and does nothing with `named`. In each of `count` strides it does
 * this to the first word. await(flag) runs until that word is not 0. */
struct stir_job {
    uint64_t target, source, count, factor, salt;
};

static inline uint64_t stir_word(const struct stir_job *job, uint64_t target, uint64_t source) {
    return target * job->factor + (job->source ? source : 0) + job->salt;
}

#endif

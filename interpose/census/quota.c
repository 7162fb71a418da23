#include "census/quota.h"

/* The first failures get one wherever they come from, and the next if they come from somewhere new, as a fatal failure
 * after a search for a batch size does. After that, time earns one, each wait four times as long as the last. */
enum { TAKEN_FROM_ANY_STACK = 2, FIRST_WAIT_US = 30000000, THREAD_ENDS_MOST = 2 };

static bool is_new(const struct quota *quota, uint64_t stack) {
    for (unsigned index = 0; index < quota->taken; index++)
        if (quota->stacks[index] == stack)
            return false;
    return true;
}

bool quota_take_failure(struct quota *quota, uint64_t stack, uint64_t now_us) {
    if (quota->taken < TAKEN_FROM_ANY_STACK || (quota->taken < QUOTA_STACKS && is_new(quota, stack)))
        quota->stacks[quota->taken++] = stack;
    else if (now_us - quota->last_us >= (uint64_t)FIRST_WAIT_US << 2 * quota->earned)
        quota->earned++;
    else
        return false;
    quota->last_us = now_us;
    return true;
}

bool quota_take_rescue(struct quota *quota) {
    bool is_first = !quota->rescue_taken;
    quota->rescue_taken = true;
    return is_first;
}

bool quota_take_thread_end(struct quota *quota) {
    if (quota->threads_ended == THREAD_ENDS_MOST)
        return false;
    quota->threads_ended++;
    return true;
}

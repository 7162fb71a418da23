/* What is made of swap's running totals. */
#include "model/swapping.h"
#include "support/harness.h"

static void add(struct swapping *swapping, uint64_t launches, uint64_t period_launches, uint64_t in_bytes) {
    swapping_add(swapping, &(struct cudaspy_swap){
                               .launches = launches, .period_launches = period_launches, .in_bytes = in_bytes});
}

TEST(a_loop_inside_a_step_is_not_reported_as_the_step, SIMULATED) {
    struct swapping swapping = {0};
    add(&swapping, 100, 10, 0);
    add(&swapping, 120, 10, 8);
    ck_assert_uint_eq(swapping.step.in_bytes, 4);
    add(&swapping, 3000, 1000, 500);
    ck_assert_uint_eq(swapping.step.launches, 0);
    add(&swapping, 4000, 1000, 800);
    /* The program's last few launches do not repeat. */
    add(&swapping, 4007, 3, 810);
    ck_assert_uint_eq(swapping.step.in_bytes, 300);
}

/* The HTML report, in a browser. */
#include "support/harness.h"

#define DRIVE "python3 $SOURCE/tests/browser/drive.py page.html"

static const char *const pages[][2] = {{"leak.cudaspy-pack", "make_plan"},
                                       {"torch_pinned_segment.cudaspy-pack", "pinned_segment"},
                                       {"torch_training.cudaspy-pack", "fit ("}};

TEST_EACH(a_page_from_a_real_gpu_can_be_used, SIMULATED, pages) {
    skip_without("chromium");
    must("$CUDASPY report --html page.html $SOURCE/tests/logs/%s && " DRIVE " '%s'", pages[_i][0], pages[_i][1]);
}

TEST(markup_in_a_functions_name_stays_text, SIMULATED) {
    skip_without("chromium");
    skip_under_sanitizers();
    write_file(
        "app.py",
        "import ctypes, time\n"
        "driver, handle = ctypes.CDLL('libcuda.so.1'), ctypes.c_void_p()\n"
        "driver.cuInit(0), driver.cuDevicePrimaryCtxRetain(ctypes.byref(handle), 0), driver.cuCtxSetCurrent(handle)\n"
        "def take(size):\n    driver.cuMemAlloc_v2(ctypes.byref(handle), ctypes.c_size_t(size))\n"
        "take.__code__ = take.__code__.replace(co_name='</script><img onerror=alert(1) src=x>')\n"
        "take(50 << 30), time.sleep(0.05), take(40 << 30)\n");
    must("$RECORD python3 app.py && $CUDASPY report --html page.html && " DRIVE
         " '</script><img onerror=alert(1) src=x>'");
}

/* PyTorch's own copies of NVTX, and cuBLAS's. */
#include "support/pythons.h"

TEST(pytorchs_ranges_become_a_few_phases, REAL) {
    skip_without_package("torch");
    write_file("job.py", "import torch\n"
                         "model = torch.nn.Linear(1024, 1024).cuda()\n"
                         "with torch.autograd.profiler.emit_nvtx():\n"
                         "    for step in range(200):\n"
                         "        with torch.cuda.nvtx.range(f'step {step}'):\n"
                         "            with torch.cuda.nvtx.range('forward'):\n"
                         "                loss = model(torch.ones(64, 1024, device='cuda')).sum()\n"
                         "            with torch.cuda.nvtx.range('backward'):\n"
                         "                loss.backward()\n"
                         "with torch.cuda.nvtx.range('saving'):\n"
                         "    torch.empty(1 << 40, device='cuda')\n");
    shell("$CUDASPY run -- python3 job.py");
    json_object *value = report("");
    ck_assert_str_eq(TEXT(last_failure(value), "/phase"), "saving");
    assert_contains(TEXT(value, "/processes/0/phases"), "forward");
    assert_contains(TEXT(value, "/processes/0/phases"), "backward");
    ck_assert_uint_lt(LENGTH(value, "/processes/0/phases"), 30);
}

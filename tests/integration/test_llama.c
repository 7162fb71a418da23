/* llama.cpp's real CUDA build, where `scripts/setup.sh small-allocators` has fetched it, over a stand-in for CUDA's
 * runtime. It sizes and allocates its buffers as on a GPU, and its kernels do nothing. */
#include "support/harness.h"

#define HERE "$FIXTURES/allocators"
#define LLAMA "$SOURCE/build/allocators/llama.cpp-7700"

/* Sets $LLAMA to a command that takes more flags. The model has 32 layers of 8 MiB, and 64 KiB of cache a token. */
static void prepare(void) {
    skip_under_sanitizers();
    skip_under_emulation();
    if (shell("test -d " LLAMA).status != 0)
        skip("llama.cpp is not installed");
    must("nm -Du " LLAMA "/lib/libggml-cuda.so | "
         "sed -n 's/.* U \\(.*\\)@libcu.*/__attribute__((weak)) int \\1(void) { return 0; }/p' >idle.c && "
         "link() { echo \"$1 { global: *; };\" >map; cc -shared -fPIC -Wl,-soname,$1,--version-script=map -o \"$@\"; } "
         "&& "
         "link libcudart.so.13 " HERE "/llama_runtime.c idle.c $DRIVER && link libcublas.so.13 idle.c && "
         "python3 " HERE "/write_model.py model.gguf 32");
    setenv("LLAMA",
           must("printf %%s \"env LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD " LLAMA
                "/bin/llama-completion -m model.gguf -fit off -ngl 99 -p a -n 0 --no-warmup -no-cnv\""),
           1);
}

static json_object *row_of(json_object *ledger, const char *role) {
    for (size_t index = 0; index < json_object_array_length(ledger); index++)
        if (strcmp(TEXT(ledger, "/%zu/role", index), role) == 0)
            return at(ledger, "/%zu", index);
    ck_abort_msg("no row is %s", role);
}

static void assert_size_as_printed(json_object *ledger, const char *role, const char *printed, const char *words) {
    assert_contains(printed, words);
    double mib = strtod(strstr(printed, words) + strlen(words), NULL);
    ck_assert_double_eq_tol((double)NUMBER(row_of(ledger, role), "/bytes") / MIB, mib, 0.01);
}

TEST(llama_buffers_have_the_purposes_and_sizes_that_it_prints, SIMULATED) {
    prepare();
    struct result result = shell("CUDASPY_SIM_GPUS=8G $RECORD $LLAMA -c 4096 -ngl 9 -ctk q8_0 -ctv q8_0");
    ck_assert_int_eq(result.status, 0);
    json_object *device = at(assert_verdict("no-oom", NULL), "/processes/0/devices/0");
    json_object *ledger = at(device, "/peak/ledger");
    assert_size_as_printed(ledger, "weights", result.err, "CUDA0 model buffer size =");
    assert_size_as_printed(ledger, "kv-cache", result.err, "CUDA0 KV buffer size =");
    assert_size_as_printed(ledger, "temporary", result.err, "CUDA0 compute buffer size =");
    ck_assert_str_eq(TEXT(row_of(ledger, "weights"), "/detail"), "8 layers");
    ck_assert_str_eq(TEXT(row_of(ledger, "kv-cache"), "/holder"), "KV cache (8.5-bit)");
    ck_assert_str_eq(TEXT(row_of(ledger, "kv-cache"), "/detail"), "4096 tokens");
    /* The other layers, their cache and the pinned buffers are the host's. */
    ck_assert_int_eq(ledger_bytes(ledger, "site"), (int64_t)NUMBER(device, "/peak_bytes"));
    ck_assert_int_lt(ledger_bytes(ledger, "site"), 200 * MIB);
    assert_contains(must("$CUDASPY export --format csv"), "\"llama.cpp's KV cache\"");
}

static const struct {
    const char *card, *flags, *verdict, *site, *first_remedy;
} shortages[] = {
    {"750M", "-c 1024", "working-set-too-large", "llama.cpp's weights", "fewer-gpu-layers"},
    {"1G", "-c 6144", "working-set-too-large", "llama.cpp's KV cache", "shorter-context"},
    {"900M", "-c 16384", "oversized-request", "llama.cpp's KV cache", "shorter-context"},
    {"1G", "-c 2560 -fa off -b 2048 -ub 2048", "working-set-too-large", "ggml's compute buffers",
     "smaller-micro-batch"},
};

/* The flags that a remedy ends in, or for -ub, what its user would type. */
static const char *flags_of(const char *remedy) {
    const char *divisor = strstr(remedy, "by default) by ");
    if (divisor)
        return text_format("-ub %ld", 2048 / strtol(divisor + strlen("by default) by "), NULL, 10));
    const char *flags = strstr(remedy, ": -");
    if (flags && strstr(remedy, "(-fa)"))
        return text_format("-fa on %.*s", (int)strcspn(flags + 1, "("), flags + 1);
    return flags ? text_format("%.*s", (int)strcspn(flags + 1, "("), flags + 1) : NULL;
}

TEST_EACH(each_remedy_makes_llama_fit, SIMULATED, shortages) {
    prepare();
    setenv("CUDASPY_SIM_GPUS", shortages[_i].card, 1);
    shell("$RECORD $LLAMA %s", shortages[_i].flags);
    json_object *verdict = at(assert_verdict(shortages[_i].verdict, NULL), "/verdict");
    ck_assert_str_eq(TEXT(last_failure(report("")), "/site"), shortages[_i].site);
    ck_assert_str_eq(TEXT(verdict, "/remedies/0/id"), shortages[_i].first_remedy);
    for (size_t index = 0; index < LENGTH(verdict, "/remedies"); index++) {
        if (strcmp(TEXT(verdict, "/remedies/%zu/id", index), "swap") == 0)
            continue;
        const char *flags = flags_of(TEXT(verdict, "/remedies/%zu/text", index));
        ck_assert_ptr_nonnull(flags);
        must("$LLAMA %s %s", shortages[_i].flags, flags);
    }
}

TEST(without_its_adapter_llama_still_has_purposes_and_remedies, SIMULATED) {
    prepare();
    shell("CUDASPY_ADAPTERS=off CUDASPY_SIM_GPUS=1G $RECORD $LLAMA -c 6144");
    json_object *value = assert_verdict("working-set-too-large", NULL);
    ck_assert_str_eq(TEXT(row_of(at(last_failure(value), "/ledger"), "weights"), "/holder"), "weights");
    assert_contains(TEXT(value, "/verdict/remedies/0/text"), "cut the context (-c) to 4");
}

/* Makes a context for each request and frees none. With an argument, it runs none of them. */
static const char leaking_source[] =
    "#include <llama.h>\n"
    "int main(int argc, char **argv) {\n"
    "    struct llama_model *model = llama_model_load_from_file(\"model.gguf\", llama_model_default_params());\n"
    "    struct llama_context_params settings = llama_context_default_params();\n"
    "    settings.n_ctx = 512;\n"
    "    for (struct llama_context *context; (context = llama_init_from_model(model, settings));)\n"
    "        if (argc == 1)\n"
    "            llama_decode(context, llama_batch_get_one(&(llama_token){1}, 1));\n"
    "    return 1;\n"
    "}\n";

TEST(contexts_that_are_never_freed_are_a_leak_and_generating_is_not, SIMULATED) {
    prepare();
    write_file("leaking.c", leaking_source);
    must("cc -I" LLAMA "/include -o leaking leaking.c -L" LLAMA "/lib -Wl,-rpath," LLAMA
         "/lib,--allow-shlib-undefined -lllama");
    setenv("CUDASPY_SIM_GPUS", "1200M", 1);
    shell("LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD $RECORD ./leaking");
    assert_contains(TEXT(assert_verdict("leak", NULL), "/verdict/remedies/0/text"), "llama_free");
    shell("rm *.cudaspy; LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$PWD $RECORD ./leaking idle");
    assert_contains(TEXT(assert_verdict("working-set-too-large", NULL), "/verdict/summary"), "it is a leak");
    must("rm *.cudaspy; $RECORD $LLAMA -c 512 -n 16 --ignore-eos && $CUDASPY report --fail-on leak");
}

TEST(swap_carries_a_context_that_does_not_fit, SIMULATED) {
    prepare();
    must("CUDASPY_SIM_GPUS=1G CUDASPY_FALLBACK=swap $RECORD $LLAMA -c 6144 -n 1");
    const char *advice = TEXT(assert_verdict("rescued", NULL), "/verdict/advice");
    assert_contains(advice, "instead of 6144");
    assert_contains(advice, "of these 32 layers");
    assert_lacks(advice, "takes its size from the card");
}

/* As ollama and Python's bindings load it. The third lacks the functions that the adapter reads tensors with. */
TEST(each_private_copy_of_ggml_gets_its_own_calls, SIMULATED) {
    skip_under_sanitizers();
    skip_under_emulation();
    must("for flags in 8 16 '32 -DBARE'; do cc -shared -fPIC -DPADDING=$flags -o \"libggml-${flags%%%% *}.so\" " HERE
         "/ggml_library.c $DRIVER || exit; done");
    write_file("load.py", "import ctypes\n"
                          "driver, context = ctypes.CDLL('libcuda.so.1'), ctypes.c_void_p()\n"
                          "driver.cuInit(0)\n"
                          "driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)\n"
                          "driver.cuCtxSetCurrent(context)\n"
                          "copies = [ctypes.CDLL(f'./libggml-{size}.so', ctypes.RTLD_LOCAL) for size in (8, 16, 32)]\n"
                          "print([copy.llama_kv_cache_init() for copy in copies])\n");
    ck_assert_str_eq(must("$RECORD python3 load.py"), "[1, 1, 1]\n");
    ck_assert_str_eq(must("$CUDASPY events | grep -o '[0-9]* items'"), "8 items\n16 items\n");
    json_object *ledger = at(report(""), "/processes/0/devices/0/end/ledger");
    ck_assert_uint_eq(NUMBER(row_of(ledger, "kv-cache"), "/bytes"), 56 * MIB);
}

#!/bin/sh
# Checks the shape of the project: includes go down each list and never up, and the library takes and gives nothing
# that it should not.
set -eu
library=$1
status=0

fail() {
    echo "layers: $*" >&2
    status=1
}

check_order() {
    top=$1
    shift
    above=nothing
    for layer; do
        grep -rnE "#include \"($above)/" "$top/$layer" && fail "$top/$layer includes a layer above it"
        above="$above|$layer"
    done
}

check_order interpose hooks fallback swap memory census record stack system
check_order tools commands render fit diagnose model symbols launch log base

readelf -d "$library" | grep NEEDED | grep -vE '\[(libc|libdl|libpthread|ld-linux[^.]*)\.so' && fail "the library needs more than glibc"
nm -D --defined-only "$library" | awk '$2 != "A" {print $3}' |
    grep -vE '^(cu[A-Z]|cuda(Malloc|Free|MemGetInfo)@|cudaspy_|_ZN3c1027report|(ggml_backend_alloc_ctx_tensors_from_buft|InitializeInjectionNvtx2|dlsym|dlclose|sigaction|(|__sysv_|sysv_|bsd_)signal|sigset|sigprocmask|pthread_sigmask|_exit|_Exit|quick_exit|__asan_default_options)$)' &&
    fail "the library exports more than its hooks"
exit $status

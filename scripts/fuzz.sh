#!/bin/sh
# fuzz.sh BUILD SECONDS: fuzzes the log reader for that long, and the option parser for a tenth of it.
set -eu
build=$1
seconds=$2
corpus=$build/fuzz/corpus
mkdir -p "$corpus"

# Stripped programs, so that the fuzzer spends its time on the log and not on debug information.
seed() {
    program=$build/fuzz/$1
    strip -o "$program" "$build/tests/programs/$1"
    shift
    LD_LIBRARY_PATH=$build/sim CUDASPY_SIM_STATE=$build/fuzz/cards CUDASPY_SIM_GPUS=24G,24G \
        "$build/cudaspy" run --dir "$corpus" --log-max 1M -- "$program" "$@" >/dev/null 2>&1 || true
}

if [ -z "$(ls "$corpus")" ]; then
    for mode in leak growing_buffer kernel_took_it all_free back_off halving idle_pool; do seed shortages $mode; done
    for mode in vmm graphs contexts phases refused_calls; do seed families $mode; done
    seed neighbours strays
    CUDASPY_FALLBACK=shrink seed rescues handles
    cp tests/logs/*.cudaspy "$corpus"
fi
set -- -seed=1 -timeout=10 -verbosity=0 -print_final_stats=1 -artifact_prefix="$build/fuzz/"
setarch -R "$build/fuzz/fuzz_options" "$@" -max_len=64 -max_total_time=$((seconds / 10 + 1))
setarch -R "$build/fuzz/fuzz_log" "$@" -max_len=16384 -max_total_time="$seconds" "$corpus"

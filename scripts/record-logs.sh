#!/bin/sh
# record-logs.sh BUILD OUT: records, on a real GPU, logs like those in tests/logs. Run it after `make test-gpu`.
# The programs run from a copy in a neutral place, since logs hold paths. Add new logs beside the old: those are the
# proof that released formats still open.
set -eu
build=$(realpath "$1")
out=$(realpath "$2")
stage=/tmp/cudaspy
mkdir "$stage"
trap 'rm -rf "$stage"' EXIT
cp tests/gpu/*.py "$build/examples/leak" "$build/examples/reserve_all" "$build/tests/gpu/runtime_static" \
    "$build/tests/gpu/runtime_shared" "$build/tests/programs/neighbours" "$build/tests/bench/workload" "$stage"
cd "$stage"

record() {
    name=$1
    shift
    "$build/cudaspy" run --dir "logs/$name" "$@" >/dev/null 2>&1 || true
    "$build/cudaspy" pack -o "$out/$name.cudaspy-pack" "logs/$name"
}

record leak -- ./leak
record known_calls -- ./runtime_shared
record kernel_stack -- ./runtime_static deep_stack
record neighbour -- ./neighbours crowded_by_recorded
record rescued --fallback shrink -- ./reserve_all
record folded --log-max 1M -- ./workload synchronous 80000 1 20 8 64
record torch_kept_losses -- python3 shortages.py kept_losses
record torch_pinned_segment -- python3 shortages.py pinned_segment
record torch_training -- python3 workloads.py torch_train
record jax_preallocation -- python3 shortages.py jax_took_it
cp logs/torch_pinned_segment/*.cudaspy "$out/unpacked.cudaspy"

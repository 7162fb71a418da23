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
for job in adam_state bert_lightning convnext cupy_sweep deep_mlp eager_attention efficientnet fft_plans fine_tune gathered_logits generation \
    kept_losses kept_outputs large_model large_state long_sequence lora_trainer one_long_sample reference_cycle resnet second_copy \
    stored_exception validation_graphs vision_transformer; do
    record $job --limit 8G -- python3 everyday.py $job
done
record fine_tune_swapped --limit 8G --fallback swap -- python3 everyday.py fine_tune steps=6
record graph_pools --limit 6G -- python3 census_jobs.py graph_pools
record generation_expandable --limit 8G -- env PYTORCH_ALLOC_CONF=expandable_segments:True python3 everyday.py generation
record killed_under_shrink --limit 8G --fallback shrink -- python3 everyday.py killed_in_first_step
record partly_rescued --limit 8G --fallback shrink --host-max 1G -- python3 everyday.py deep_mlp
for job in jax_statistics jax_leak jax_vmap jax_undonated cupy_statistics cupy_capped; do
    XLA_PYTHON_CLIENT_MEM_FRACTION=0.02 record $job -- python3 pool_jobs.py $job
done
for job in jax_starves_cupy cupy_plans cupy_leak; do
    record $job --limit 8G -- python3 pool_jobs.py $job
done
record cupy_sweep_inside --limit 8G -- python3 pool_jobs.py cupy_sweep
cp logs/torch_pinned_segment/*.cudaspy "$out/unpacked.cudaspy"

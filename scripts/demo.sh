#!/bin/sh
# Runs a leaking program out of memory under the library, and prints the report.
set -eu
build=$1
logs=$build/demo
if "$build/cudaspy" gpus 2>/dev/null | grep -q GPU-; then
    echo "Running examples/leak_driver_api.c on the GPU, which it fills for a moment."
else
    echo "There is no GPU here, so examples/leak_driver_api.c runs on the simulated driver."
    export LD_LIBRARY_PATH="$build/sim"
fi
echo
# The program is meant to fail; the demo is not, provided that it recorded that failure.
"$build/cudaspy" run --dir "$logs" -- "$build/examples/leak_driver_api" 2>&1 || true
status=0
"$build/cudaspy" report --fail-on oom "$logs" >/dev/null || status=$?
[ "$status" = 1 ]

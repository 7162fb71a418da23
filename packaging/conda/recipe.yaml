# `make conda` builds this with rattler-build, and sets VERSION.
package:
  name: cudaspy
  version: ${{ env.get("VERSION") }}

source:
  - path: ../..
  # conda-forge has no uthash, so its two headers come from the machine.
  - path: ${{ env.get("UTHASH_INCLUDE", default="/usr/include") }}/uthash.h
    target_directory: uthash
  - path: ${{ env.get("UTHASH_INCLUDE", default="/usr/include") }}/utlist.h
    target_directory: uthash

build:
  number: 0
  script:
    # The compiler's activation asks for flags that the library has not been measured with.
    - >-
      make -s -j"$CPU_COUNT" install DESTDIR="$PREFIX" PREFIX= CFLAGS=-O2
      CPPFLAGS="-isystem $PREFIX/include -isystem uthash" LDFLAGS="-L$PREFIX/lib -Wl,-rpath,$PREFIX/lib"
      CUDA_INCLUDE="$PREFIX/targets/x86_64-linux/include"
    # A search path in the preload would decide which driver it opens.
    - patchelf --remove-rpath "$PREFIX/lib/libcudaspy.so"
    - sed '/\*\//q' uthash/uthash.h >uthash/LICENSE
  dynamic_linking:
    binary_relocation:
      - bin/cudaspy

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - make
    - patchelf
  host:
    - cuda-cudart-dev_linux-64 12.*
    - elfutils
    - json-c
    - libstdcxx
    - zlib
  run:
    - libstdcxx
  ignore_run_exports:
    from_package:
      - cuda-cudart-dev_linux-64

tests:
  - script:
      - test "$(cudaspy --version)" = "cudaspy $PKG_VERSION"
      - test "$(cudaspy library)" -ef "$PREFIX/lib/libcudaspy.so"
      - cudaspy report tests/logs/leak.cudaspy-pack | grep "a leak"
    files:
      source:
        - tests/logs/leak.cudaspy-pack

about:
  summary: Find out why a CUDA program ran out of memory
  license: MIT AND BSD-1-Clause
  license_file:
    - LICENSE
    - uthash/LICENSE
    - tools/render/page/uplot/LICENSE

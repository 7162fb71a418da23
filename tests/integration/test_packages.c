/* What `make dist` made, in $PACKAGES, and an installation from a clone. */
#include "support/harness.h"

#define SYSROOT "$SOURCE/build/toolchain/x86_64-conda-linux-gnu/sysroot"

static void unpack_tarball(void) {
    must("mkdir 'a tree' && tar -C 'a tree' --strip-components=1 -xf $PACKAGES/cudaspy-*.tar.gz");
}

static void assert_explains(const char *program) {
    const char *text = shell("%s run -- $PROGRAMS/shortages leak", program).err;
    assert_contains(text, "Out of memory: a leak");
    assert_contains(text, "make_plan (steps.h:");
}

TEST(the_tarball_prefers_its_own_libraries, PACKAGED) {
    unpack_tarball();
    must("mkdir others && for library in 'a tree'/lib/cudaspy/*; do echo broken >\"others/${library##*/}\"; done");
    assert_explains("LD_LIBRARY_PATH=$PWD/others:$LD_LIBRARY_PATH 'a tree/bin/cudaspy'");
}

TEST(the_tarball_brings_all_but_glibc_with_a_notice_for_each, PACKAGED) {
    unpack_tarball();
    ck_assert_str_eq(shell("ldd 'a tree/bin/cudaspy' 'a tree/lib/libcudaspy.so' | "
                           "grep -vE 'a tree|linux-vdso|ld-linux|lib(c|m|dl|rt|pthread)\\.so'")
                         .out,
                     "");
    must("cd 'a tree'; for library in lib/cudaspy/*; do grep -qxF $library share/doc/cudaspy/NOTICE || exit; done; "
         "cd share/doc/cudaspy; for folder in $(grep -o 'licenses/.*/' NOTICE); do test -n \"$(cat $folder*)\" || "
         "exit; done");
}

/* glibc before 2.34 also keeps dlsym and the threads in libraries of their own. */
TEST(the_tarball_runs_on_glibc_2_28, PACKAGED) {
    unpack_tarball();
    must("env -u MAKEFLAGS make -s -j2 -C $SOURCE BUILD=$PWD/old CC=build/toolchain/bin/x86_64-conda-linux-gnu-gcc "
         "CUDA_INCLUDE=build/toolchain/targets/x86_64-linux/include CPPFLAGS='-isystem $(PACKAGES)/include' "
         "$PWD/old/tests/programs/shortages");
    must("for program in old/tests/programs/shortages 'a tree/bin/cudaspy'; do $SOURCE/build/toolchain/bin/patchelf "
         "--set-interpreter " SYSROOT "/lib64/ld-2.28.so \"$program\" || exit; done");
    setenv("PROGRAMS", "old/tests/programs", 1);
    assert_explains("LD_LIBRARY_PATH=" SYSROOT "/lib64:old/sim 'a tree/bin/cudaspy'");
}

TEST(the_deb_installs_and_is_removed_whole, PACKAGED) {
    const char *dpkg = "PATH=$PATH:/usr/sbin:/sbin dpkg --root=root --log=log --force-not-root --force-depends";
    must("mkdir -p root/var/lib/dpkg && %s --install $PACKAGES/cudaspy_*.deb", dpkg);
    assert_explains("root/usr/bin/cudaspy");
    ck_assert_str_eq(must("%s --purge cudaspy >/dev/null && ls root", dpkg), "var\n");
}

TEST(a_clone_installs_and_is_not_needed_afterwards, PACKAGED) {
    if (shell("test -e $SOURCE/.git").status != 0)
        skip("the source is not a git checkout");
    must("git clone -q file://$SOURCE 'a clone' && env -u MAKEFLAGS make -s -j2 -C 'a clone' install PREFIX=/usr "
         "DESTDIR=$PWD && rm -rf 'a clone'");
    assert_explains("usr/bin/cudaspy");
}

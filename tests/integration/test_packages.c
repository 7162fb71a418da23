/* What `make dist` made, in $PACKAGES, what `make conda` made, and installations from a clone. */
#include <signal.h>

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
    must("mkdir others && for library in 'a tree'/libexec/cudaspy/*; do echo broken >\"others/${library##*/}\"; done");
    assert_explains("LD_LIBRARY_PATH=$PWD/others:$LD_LIBRARY_PATH 'a tree/bin/cudaspy'");
}

TEST(the_tarball_brings_all_but_glibc_with_a_notice_for_each, PACKAGED) {
    unpack_tarball();
    ck_assert_str_eq(shell("ldd 'a tree/bin/cudaspy' 'a tree/lib/libcudaspy.so' | "
                           "grep -vE 'a tree|linux-vdso|ld-linux|lib(c|m|dl|rt|pthread)\\.so'")
                         .out,
                     "");
    must("cd 'a tree'; for library in libexec/cudaspy/*; do grep -qxF $library share/doc/cudaspy/NOTICE || exit; done; "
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

TEST(the_deb_passes_lintian, PACKAGED) {
    ck_assert_str_eq(must("lintian --fail-on error,warning $PACKAGES/cudaspy_*.deb"), "");
}

TEST(the_conda_package_installs_and_runs, PACKAGED) {
    must("micromamba create -y -q -p $PWD/env -c file://$BUILD/conda -c conda-forge cudaspy");
    assert_explains("env/bin/cudaspy");
    ck_assert_str_eq(must("readelf -d env/lib/libcudaspy.so | sed -n /PATH/p"), "");
}

TEST(every_package_has_the_programs_version, PACKAGED) {
    const char *version = must("$CUDASPY --version | cut -d' ' -f2");
    ck_assert_str_eq(must("dpkg-deb --field $PACKAGES/cudaspy_*.deb Version"), version);
    ck_assert_str_eq(must("python3 -m zipfile -e $PACKAGES/*.whl . && sed -n 's/^Version: //p' *.dist-info/METADATA"),
                     version);
    ck_assert_str_eq(must("jq -r '.\"packages.conda\"[].version' $BUILD/conda/linux-64/repodata.json"), version);
    ck_assert_str_eq(must("sed -n 's/^## //p' $SOURCE/CHANGELOG.md | sed -n 1p"), version);
}

TEST(the_wheel_is_what_its_tag_says, PACKAGED) {
    assert_contains(
        must("$SOURCE/build/packagers/bin/auditwheel show $PACKAGES/*.whl | tr '\\n' ' '"),
        "manylinux_2_28_x86_64.whl is consistent with the following platform tag: \"manylinux_2_28_x86_64\"");
}

#define PIP "PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_BREAK_SYSTEM_PACKAGES=1 PIP_DISABLE_PIP_VERSION_CHECK=1 "

static const struct {
    const char *prepare, *pip, *flags, *program;
} places[] = {
    {"python3 -m venv 'place/caf\xc3\xa9 (1)'", "place/*/bin/python -m pip", "", "place/*/bin/cudaspy"},
    {"mkdir place", "PYTHONUSERBASE=$PWD/place /usr/bin/python3 -m pip", "--user", "place/bin/cudaspy"},
};

TEST_EACH(the_wheel_installs_the_program_itself_and_is_removed_whole, PACKAGED, places) {
    const char *before = must("%s && find place ! -type d | sort", places[_i].prepare);
    must(PIP "%s install %s $PACKAGES/*.whl", places[_i].pip, places[_i].flags);
    assert_explains(places[_i].program);
    ck_assert_str_eq(must("head -c 4 %s", places[_i].program), "\177ELF");
    ck_assert_int_eq(shell("%s run -- sh -c 'kill -USR1 $$'", places[_i].program).status, 128 + SIGUSR1);
    must(PIP "%s uninstall -y cudaspy", places[_i].pip);
    ck_assert_str_eq(must("find place ! -type d | sort"), before);
    ck_assert_str_eq(must("find place -name '*cudaspy*'"), "");
}

TEST(the_wheel_works_in_a_target_directory, PACKAGED) {
    must(PIP "/usr/bin/python3 -m pip install --target place $PACKAGES/*.whl");
    assert_explains("place/bin/cudaspy");
    assert_contains(must("LD_PRELOAD=$(place/bin/cudaspy library) $PROGRAMS/shortages leak; place/bin/cudaspy report"),
                    "Out of memory: a leak");
}

/* Of the last commit. */
static void clone_source(void) {
    if (shell("test -e $SOURCE/.git").status != 0)
        skip("the source is not a git checkout");
    must("git clone -q file://$SOURCE 'a clone'");
    unsetenv("MAKEFLAGS");
}

#define INSTALL_FROM_GIT PIP "env/bin/python -m pip install git+file://$PWD/a%%20clone"

TEST(pip_installs_from_a_git_url_with_no_index, PACKAGED) {
    clone_source();
    must("python3 -m venv env && " INSTALL_FROM_GIT " && rm -rf 'a clone'");
    assert_explains("env/bin/cudaspy");
}

TEST(pip_names_what_a_build_lacks, PACKAGED) {
    clone_source();
    must("python3 -m venv env && mkdir bin && ln -s /bin/false bin/apt-get && mkdir -p hidden/json-c && "
         "echo '#error' >hidden/json-c/json.h");
    assert_contains(shell("CC=no-cc " INSTALL_FROM_GIT).err, "cannot be built without no-cc");
    setenv("HEADER", text_format("%s/cuda.h", getenv("CUDA_INCLUDE")), 1);
    setenv("CUDA_INCLUDE", "", 1);
    assert_contains(shell(INSTALL_FROM_GIT).err, "No matching distribution found for nvidia-cuda-runtime-cu12");
    /* With a stand-in for that package, the build gets as far as the next thing that it lacks. */
    must("mkdir index stand_in && cd stand_in && install -D -t nvidia/cuda_runtime/include $HEADER && "
         "name=nvidia_cuda_runtime_cu12 && mkdir $name-1.dist-info && cd $_ && touch RECORD && "
         "printf 'Metadata-Version: 2.1\\nName: %%s\\nVersion: 1\\n' $name >METADATA && "
         "echo 'Wheel-Version: 1.0' >WHEEL && cd .. && python3 -m zipfile -c ../index/$name-1-py3-none-any.whl *");
    const char *text = shell("PATH=$PWD/bin:$PATH CPPFLAGS=-I$PWD/hidden " INSTALL_FROM_GIT " --find-links index").err;
    assert_contains(text, "cannot be built without json-c/json.h.");
    assert_contains(text, "apt-get install libjson-c-dev\n");
}

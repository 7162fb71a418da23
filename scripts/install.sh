#!/bin/sh
# install.sh install|uninstall BUILD: copies the build under $DESTDIR$PREFIX, or removes it from there.
set -eu
umask 022
action=$1 build=$2
# Not every shell expands the tilde in PREFIX=~/.local.
case $PREFIX in \~ | \~/*) PREFIX=$HOME${PREFIX#\~} ;; esac
root=${DESTDIR:-}$PREFIX

uninstall_tree() (
    cd "$root"
    rm -rf bin/cudaspy lib/libcudaspy.so lib/pkgconfig/cudaspy.pc include/cudaspy share/doc/cudaspy \
        share/man/man1/cudaspy.1 share/man/man1/cudaspy-*.1 share/man/man3/cudaspy_*.3 \
        share/bash-completion/completions/cudaspy share/zsh/site-functions/_cudaspy
)

install_tree() {
    install -d "$root/lib/pkgconfig" "$root/share/man/man1"
    install -D -m 755 "$build/cudaspy" "$root/bin/cudaspy"
    install -m 644 "$build/libcudaspy.so" "$root/lib/libcudaspy.so"
    install -D -m 644 -t "$root/include/cudaspy" include/cudaspy/*.h
    cat >"$root/lib/pkgconfig/cudaspy.pc" <<PC
prefix=\${pcfiledir}/../..
preload=\${prefix}/lib/libcudaspy.so

Name: cudaspy
Description: Optional calls for programs that cudaspy records; there is nothing to link
Version: $VERSION
Cflags: -I\${prefix}/include
PC
    "$root/bin/cudaspy" manual --dir "$root/share/man/man1"
    install -D -m 644 -t "$root/share/man/man3" docs/man/cudaspy_mark.3
    ln -sf cudaspy_mark.3 "$root/share/man/man3/cudaspy_granted_size.3"
    install -D -m 644 tools/completion/cudaspy.bash "$root/share/bash-completion/completions/cudaspy"
    install -D -m 644 tools/completion/cudaspy.zsh "$root/share/zsh/site-functions/_cudaspy"
    install -D -m 644 -t "$root/share/doc/cudaspy" README.md CHANGELOG.md CONTRIBUTING.md LICENSE
    install -D -m 644 -t "$root/share/doc/cudaspy/docs" docs/*.*
    install -D -m 644 -t "$root/share/doc/cudaspy/examples" examples/*.*
}

"${action}_tree"
[ -z "${DESTDIR:-}" ] || exit 0
# The loader's cache is what lets LD_PRELOAD find the library by its bare name.
[ "$(id -u)" != 0 ] || PATH=$PATH:/sbin:/usr/sbin ldconfig
if [ "$action" = install ] && [ -n "$(env LD_PRELOAD=libcudaspy.so true 2>&1)" ]; then
    echo "The loader does not search $root/lib, so use \`cudaspy run\`, or LD_PRELOAD=$root/lib/libcudaspy.so in full."
fi

#!/bin/sh
# deb.sh TREE OUT: makes a .deb of the tree that dist.sh has built. Its maintainer is DEBFULLNAME and DEBEMAIL, or else
# the author of the last commit.
set -eu
umask 022
tree=$1 out=$2 deb=$2/deb
docs=$deb/usr/share/doc/cudaspy
maintainer="${DEBFULLNAME:-$(git log -1 --format=%an)} <${DEBEMAIL:-$(git log -1 --format=%ae)}>"
rm -rf "$deb"
mkdir -p "$deb/DEBIAN"
cp -a "$tree" "$deb/usr"

# Nothing links with the library, so it is private. The link lets LD_PRELOAD find it by its bare name.
mv "$deb/usr/lib/libcudaspy.so" "$deb/usr/libexec/cudaspy"
ln -s ../libexec/cudaspy/libcudaspy.so "$deb/usr/lib"
mv "$deb/usr/share/zsh/site-functions" "$deb/usr/share/zsh/vendor-completions"
mv "$deb/usr/lib/pkgconfig" "$deb/usr/share"
rm "$deb/usr/share/man/man3/cudaspy_granted_size.3"
gzip -9n "$deb"/usr/share/man/man?/*
ln -s cudaspy_mark.3.gz "$deb/usr/share/man/man3/cudaspy_granted_size.3.gz"

# Debian keeps the texts of the GPL and the LGPL in one place, and a package's others in one file.
rm "$docs"/licenses/*/*GPL*
{
    cat LICENSE
    echo
    sed 's|see licenses/.*|see below|' "$docs/NOTICE"
    echo "The GPL and the LGPL are in /usr/share/common-licenses/GPL-3 and /usr/share/common-licenses/LGPL-3."
    (cd "$docs/licenses" && echo && tail -n +1 ./*/*)
} >"$docs/copyright"
rm -r "$docs/LICENSE" "$docs/NOTICE" "$docs/licenses"
gzip -9n >"$docs/changelog.gz" <<CHANGELOG
cudaspy ($VERSION) unstable; urgency=medium

  * The changes in each release are in CHANGELOG.md.

 -- $maintainer  $(date -uR -d "@$SOURCE_DATE_EPOCH")
CHANGELOG
install -D -m 644 packaging/lintian-overrides "$deb/usr/share/lintian/overrides/cudaspy"

echo 'activate-noawait ldconfig' >"$deb/DEBIAN/triggers"
(cd "$deb" && find usr -type f | sort | xargs md5sum) >"$deb/DEBIAN/md5sums"
cat >"$deb/DEBIAN/control" <<CONTROL
Package: cudaspy
Version: $VERSION
Architecture: amd64
Maintainer: $maintainer
Installed-Size: $(du -sk "$deb/usr" | cut -f1)
Depends: libc6 (>= 2.28)
Section: devel
Priority: optional
Description: find out why a CUDA program ran out of memory
 A preloaded library records any unmodified CUDA program, and the cudaspy
 program turns its log into the cause, the culprit's line and the fix.
CONTROL
# Older releases of dpkg cannot read zstd, which Ubuntu's makes by default.
dpkg-deb --root-owner-group -Zxz --build "$deb" "$out/cudaspy_${VERSION}_amd64.deb" >/dev/null
rm -rf "$deb"

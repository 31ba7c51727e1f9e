#!/bin/sh
# The work of `make install`: packaging/install.sh DESTDIR PREFIX VERSION PROGRAM_OR_LIBRARY...
set -eu
root=$1$2 version=$3
shift 3

# put MODE FILE FOLDER
put() {
    mkdir -p "$root/$3"
    install -m "$1" "$2" "$root/$3"
    echo "$root/$3/${2##*/}"
}

filled=$(mktemp -d)
trap 'rm -rf "$filled"' EXIT
for name in infer.pc infer-config-version.cmake; do
    sed "s/@VERSION@/$version/" "packaging/$name.in" >"$filled/$name"
done

put 644 infer.h include
put 644 "$filled/infer.pc" share/pkgconfig
put 644 "$filled/infer-config-version.cmake" share/cmake/infer
put 644 packaging/infer-config.cmake share/cmake/infer
put 644 LICENSE share/doc/infer
for file; do
    case ${file##*/} in
    libinfer.*) put 755 "$file" lib ;;
    *) put 755 "$file" bin ;;
    esac
done

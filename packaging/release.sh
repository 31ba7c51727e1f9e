#!/bin/sh
# The work of `make release`: packaging/release.sh VERSION BUILD [--dry-run]
# Checks the commit, packs it, builds the archive and tags the commit. It pushes and uploads nothing.
set -eu
version=$1 build=$2 dry_run=${3:-} ready=yes

unmet() {
    echo "Not ready: $1" >&2
    ready=no
}

[ -z "$(git status --porcelain)" ] || unmet 'there are changes that are not committed.'
./amalgamate.sh --is-current || unmet 'infer.h is out of date.'
! git rev-parse --quiet --verify "refs/tags/v$version" >/dev/null || unmet "v$version exists. Raise the version in src/public/base.h."
grep -m 1 '^## ' CHANGELOG.md | grep -qx "## $version ([0-9-]\{10\})" ||
    unmet "CHANGELOG.md's first section must be '## $version (YYYY-MM-DD)'."
[ $ready = yes ] || exit 1

make --no-print-directory dist BUILD="$build"
unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
tar -xzf "$build/infer-$version.tar.gz" -C "$unpacked"
make --no-print-directory -s -C "$unpacked/infer-$version" all BUILD=build

if [ -n "$dry_run" ]; then
    echo "Ready. Without DRY_RUN, this tags v$version."
else
    git tag --annotate --message "infer.h $version" "v$version"
    echo "Tagged v$version. Push the tag, and publish infer.h and $build/infer-$version.tar.gz."
fi

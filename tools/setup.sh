#!/bin/sh
# Installs what is missing of the named needs, and says so. Silent if nothing is. With --optional, a need that
# cannot be installed is no failure.
#
#     tools/setup.sh [--optional] compiler vulkan curl xxd driver server [DEBIAN_PACKAGE...]
set -eu

has() {
    command -v "$1" >/dev/null
}

has_header() {
    # shellcheck disable=SC2086 # both may hold several words
    echo "#include <$1>" | ${CC:-cc} ${CPPFLAGS:-} -E - >/dev/null 2>&1
}

has_package() {
    dpkg-query --show --showformat '${Status}' "$1" 2>/dev/null | grep -q 'ok installed'
}

# The loader's own settings count as a choice of driver.
has_software_driver() {
    [ -z "${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}" ] || return 0
    for manifest in /usr/share/vulkan/icd.d/lvp_icd* /usr/local/share/vulkan/icd.d/lvp_icd*; do
        [ ! -e "$manifest" ] || return 0
    done
    return 1
}

packages='' reasons='' is_optional=''
lacks() {
    packages="$packages $1"
    reasons="$reasons  $1${2:+: $2}
"
}

for need; do
    case $need in
    --optional) is_optional=yes ;;
    compiler) has_header stdio.h || lacks 'gcc libc6-dev' 'a C compiler' ;;
    vulkan) has_header vulkan/vulkan_core.h || lacks libvulkan-dev "Vulkan's headers and loader" ;;
    curl) has curl || lacks 'curl ca-certificates' 'to download the model' ;;
    xxd) has xxd || lacks xxd 'to embed files in C' ;;
    driver) has_software_driver || lacks mesa-vulkan-drivers 'lavapipe, a software Vulkan driver, for the tests' ;;
    server)
        has_header microhttpd.h || lacks libmicrohttpd-dev "the server's HTTP"
        has_header jansson.h || lacks libjansson-dev "the server's JSON"
        ;;
    *) has_package "$need" || lacks "$need" ;;
    esac
done
[ -n "$packages" ] || exit 0

as_root=''
[ "$(id -u)" = 0 ] || as_root=sudo
if has apt-get && has "${as_root:-apt-get}"; then
    printf 'Installing with %sapt-get:\n%s' "${as_root:+sudo }" "$reasons" >&2
    # shellcheck disable=SC2086 # a list of words
    report=$($as_root apt-get update -qq 2>&1 &&
        $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends $packages 2>&1) && exit
    printf 'They could not be installed. The last that apt-get said:\n%s\n' "$(echo "$report" | tail -n 3)" >&2
else
    printf 'These are missing, under their Debian names, and installing them takes apt-get and root or sudo:\n%s' \
        "$reasons" >&2
fi
if [ -n "$is_optional" ]; then
    echo 'Going on without them.' >&2
    exit 0
fi
echo 'Install them yourself, or give make SETUP=true to go on without them.' >&2
exit 1

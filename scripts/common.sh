# shellcheck shell=bash
# What the scripts share: installing packages, and building in a folder under build/.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
jobs=$(getconf _NPROCESSORS_ONLN)

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_packages PACKAGE...: installs those that are missing.
install_packages() {
    if ! command -v apt-get >/dev/null; then
        echo "This is not Debian or Ubuntu. Install your system's equivalents of: $*" >&2
        return
    fi
    local package missing=()
    for package; do
        # shellcheck disable=SC2016 # the braces are dpkg-query's
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing ${missing[*]}" >&2
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# install_groups GROUP...: installs those groups of scripts/packages.
install_groups() {
    local group line packages=()
    while read -r group line; do
        # shellcheck disable=SC2206 # a line is a list of words
        [[ " $* " != *" $group "* ]] || packages+=($line)
    done <"$root/scripts/packages"
    install_packages "${packages[@]}"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || {
        echo "$output" >&2
        return 1
    }
}

# configure_in NAME [OPTION]...: configures build/NAME, unless neither the options nor the installed
# libraries have changed since it last did. Only new options discard what is built, since make sees
# the effect of a new library in config.h, but not that of new flags.
configure_in() {
    local folder=$root/build/$1 inputs previous
    shift
    inputs="$* $(pkg-config --list-all 2>/dev/null | sort | cksum)"
    previous=$(cat "$folder/inputs" 2>/dev/null) || true
    [[ -x $root/configure && -f $root/Makefile.in ]] || quietly autoreconf -fi "$root" || return
    [[ -f $folder/Makefile && $previous == "$inputs" ]] && return
    [[ ${previous% * *} == "$*" ]] || rm -rf "$folder" # cksum prints two words
    mkdir -p "$folder"
    (cd "$folder" && quietly ../../configure "$@") && echo "$inputs" >"$folder/inputs"
}

# make_in NAME [TARGET]...
make_in() {
    make --no-print-directory -C "$root/build/$1" -j "$jobs" "${@:2}"
}

# The programs as users run them, in build/release.
build_release() {
    echo "Building in $root/build/release" >&2
    configure_in release --disable-shared && quietly make_in release
}

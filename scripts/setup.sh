# shellcheck shell=bash
# What the scripts share: finding what is missing, installing it, and building.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

has_header() {
    echo "#include <$1>" | ${CC:-cc} -E -
}

has_module() {
    python3 -c "import $1"
}

is_debian() {
    [[ -f /etc/debian_version ]]
}

die() {
    printf '%s\n' "$@" >&2
    exit 1
}

# Each argument is a Debian package, and a command that succeeds if the machine has its like.
install_missing() {
    local need words missing=() as_root=()
    for need; do
        read -ra words <<<"$need"
        "${words[@]:1}" &>/dev/null || missing+=("${words[0]}")
    done
    ((${#missing[@]})) || return 0
    is_debian || die "Install your system's equivalents of these Debian packages, then try again:" \
        "  ${missing[*]}"
    if ((EUID != 0)); then
        command -v sudo >/dev/null || die "Run this as root, then try again:" \
            "  apt-get update && apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    echo "Installing ${missing[*]}" >&2
    # One broken source, of any program, fails the update but need not fail the install.
    "${as_root[@]}" apt-get -qq update >&2 || true
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends --no-upgrade "${missing[@]}" >&2 </dev/null
}

install_build_tools() {
    install_missing \
        "gcc command -v ${CC:-cc}" \
        "libc6-dev has_header stdio.h" \
        "cmake command -v cmake" \
        "ninja-build command -v ninja" \
        "pkg-config command -v pkg-config" \
        "libmicrohttpd-dev pkg-config libmicrohttpd" \
        "libgnutls28-dev pkg-config gnutls" \
        "libjansson-dev pkg-config jansson" \
        "libuv1-dev pkg-config libuv" \
        "libxxhash-dev pkg-config libxxhash" \
        "uthash-dev has_header uthash.h" \
        "librandom123-dev has_header Random123/philox.h" \
        "check pkg-config check"
}

# What CPack needs to find a .deb's dependencies.
install_packaging_tools() {
    install_missing "dpkg-dev command -v dpkg-shlibdeps" "file command -v file"
}

# Only unpacks the package, since installing it would start a web server on port 80.
unpack_nginx() (
    local folder=$root/build/nginx
    if PATH=$PATH:/usr/sbin:$folder/usr/sbin command -v nginx >/dev/null; then
        return
    fi
    echo "Unpacking nginx into $folder" >&2
    mkdir -p "$folder" && cd "$folder" || return
    download() { apt-get -qq -o APT::Sandbox::User=root download nginx; }
    download 2>/dev/null || {
        if ((EUID == 0)); then apt-get -qq update; else sudo apt-get -qq update; fi || true
        download
    }
    dpkg-deb --extract nginx_*.deb .
)

# configure PRESET
configure() {
    [[ -f $root/build/$1/build.ninja ]] || cmake -S "$root" --preset "$1"
}

# build PRESET [TARGET]
build() {
    configure "$1" && cmake --build "$root/build/$1" --target "${2:-all}"
}

# install_python [EXTRAS]: fills .venv with the tools and the client, unless it is up to date.
install_python() {
    local stamp=$venv/installed${1:+-$1}
    local lists=("$root/requirements-dev.txt" "$root/clients/python/pyproject.toml")
    if [[ -x $venv/bin/python ]] && cat "${lists[@]}" | cmp -s - "$stamp"; then
        return
    fi
    install_missing "python3-venv has_module ensurepip" \
        "ca-certificates test -d /etc/ssl/certs"
    echo "Installing Python packages into $venv" >&2
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --no-compile --requirement "${lists[0]}" \
        --editable "$root/clients/python${1:+[$1]}"
    cat "${lists[@]}" >"$stamp"
}

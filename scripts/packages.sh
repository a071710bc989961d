# shellcheck shell=bash
# Sourced by the other scripts: installs Debian or Ubuntu packages, starting no service.

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
  local package missing=()
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian or Ubuntu, so make sure yourself that these are installed: $*" >&2
    return
  fi
  for package in "$@"; do
    [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}" >&2
  as_root apt-get update -qq >&2
  # None of the packages asked for has a service, though some recommend one.
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# Rust needs a C compiler to link, and so does ring.
install_compiler() {
  command -v cargo >/dev/null || { echo "Install Rust first: https://rustup.rs" >&2; return 1; }
  install_packages gcc libc6-dev
}

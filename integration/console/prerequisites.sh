# shellcheck shell=bash
# Sourced by the entry points. Node and biome are those of the client tests.
# shellcheck source-path=SCRIPTDIR source=../clients/prerequisites.sh
source "$(dirname "${BASH_SOURCE[0]}")/../clients/prerequisites.sh"

console=$(realpath "$clients/../console")

have_console_modules() { stamped "$console/node_modules" "$console/package-lock.json"; }

require_console() {
    require_javascript
    have_console_modules && return
    echo "The console's test packages are missing or out of date. Run scripts/setup" >&2
    exit 1
}

find_chromium() {
    CHROMIUM=${CHROMIUM:-$(command -v chromium || command -v chromium-browser)} && return
    echo "Chromium is not on PATH. Run scripts/setup, or name it in CHROMIUM." >&2
    exit 1
}

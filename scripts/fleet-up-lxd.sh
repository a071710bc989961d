#!/usr/bin/env bash
# Makes a fleet of two Ubuntu machines under LXD, each with the snap, and prints the command that adds it to Claude Code.
# Run again, it installs a new build and keeps the machines and the token.
#
# Usage: scripts/fleet-up-lxd.sh [SNAP]    Without SNAP, snapcraft builds one.
# FLEET_IMAGE (ubuntu:24.04) and FLEET_PREFIX (fleetmind) choose the machines' image and names.
# FLEET_CERTIFICATE (target/fleet-demo.pem) is where the first node's certificate is saved, for the client to trust.
set -euo pipefail
shopt -s inherit_errexit
repository=$(dirname "$(dirname "$(realpath "$0")")")
# shellcheck source=scripts/fleet-lxd.sh
source "$repository/scripts/fleet-lxd.sh"
port=8765
token_file=/var/snap/fleetmind/common/token
certificate=${FLEET_CERTIFICATE:-$repository/target/fleet-demo.pem}

wait_for() {
  local what=$1 give_up=$((SECONDS + 600))
  shift
  until "$@" >/dev/null 2>&1; do
    [ "$SECONDS" -lt "$give_up" ] || fail "gave up waiting for $what"
    sleep 2
  done
}

start() {
  local found
  found=$(describe "$1")
  if [ -z "$found" ]; then
    lxc launch "${FLEET_IMAGE:-ubuntu:24.04}" "$1" --vm --config "$mark=true" </dev/null
  elif [ "$(jq --raw-output .status <<<"$found")" != Running ]; then
    lxc start "$1"
  fi
}

address_of() {
  describe "$1" | jq --exit-status --raw-output \
    'first(.state.network[]?.addresses[] | select(.family == "inet" and .scope == "global") | .address) // false'
}

has_address() { (address_of "$1"); }

install_snap() {
  local plug
  wait_for "$1 to boot" lxc exec "$1" -- snap wait system seed.loaded
  wait_for "$1 to get an address" has_address "$1"
  lxc file push "$snap" "$1/root/fleetmind.snap"
  lxc exec "$1" -- snap install --dangerous /root/fleetmind.snap
  for plug in hardware kernel-module log mount network system; do
    lxc exec "$1" -- snap connect "fleetmind:$plug-observe"
  done
}

configure() {
  local machine=$1 address
  shift
  address=$(address_of "$machine")
  # On stdin, so that the token is in no command line.
  lxc exec "$machine" -- sh -c "umask 077 && cat >$token_file" <<<"$token"
  lxc exec "$machine" -- snap set fleetmind fleet=true bind=0.0.0.0 "advertise-url=http://$address:$port" "$@"
}

save_certificate() {
  mkdir -p "$(dirname "$certificate")"
  lxc exec "$seed" -- snap run fleetmind certificate --url "https://$seed_address" >"$certificate"
}

have_met() {
  curl --fail --silent --max-time 10 --noproxy '*' --cacert "$certificate" --header @- "https://$seed_address/fleet/peers" \
    <<<"Authorization: Bearer $token" |
    jq --exit-status --arg url "$1" 'any(.peers[]; .advertise_url == $url)'
}

require lxc jq curl openssl
snap=${1:-}
if [ -z "$snap" ]; then
  require snapcraft
  snap=$repository/fleetmind.snap
  (cd "$repository" && snapcraft pack --output fleetmind.snap) >&2
fi
[ -f "$snap" ] || fail "there is no snap at $snap"

{
  start "$seed"
  start "$joiner"
  install_snap "$seed"
  install_snap "$joiner"
  # A lone node may have published its token to its users, so only a fleet's is kept.
  if [ "$(lxc exec "$seed" -- snap get fleetmind fleet 2>/dev/null)" = true ]; then
    token=$(lxc exec "$seed" -- cat "$token_file")
  else
    token=$(openssl rand -hex 32)
  fi
  seed_address=$(address_of "$seed"):$port
  configure "$seed"
  configure "$joiner" "join-url=http://$seed_address"
  wait_for "$seed to serve; see: lxc exec $seed -- snap logs fleetmind" save_certificate
  wait_for "the nodes to meet; see: lxc exec $joiner -- snap logs fleetmind" have_met "http://$(address_of "$joiner"):$port"
  client_token=$(lxc exec "$seed" -- snap run fleetmind token --client)
  echo "The fleet is up. To add it to Claude Code:"
} >&2
printf 'export NODE_EXTRA_CA_CERTS=%q\n' "$certificate"
echo "claude mcp add --transport http fleetmind https://$seed_address/mcp --header 'Authorization: Bearer $client_token'"

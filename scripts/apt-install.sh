#!/usr/bin/env bash
# Installs the Debian package of each named program that is not on the PATH.
# A program and its package must have the same name.
set -euo pipefail

missing=()
for program in "$@"; do
	command -v "$program" >/dev/null || missing+=("$program")
done
[ ${#missing[@]} -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
	echo "please install: ${missing[*]}" >&2
	exit 1
fi
echo "installing with apt: ${missing[*]}" >&2

as_root=(env)
[ "$(id -u)" -eq 0 ] || as_root=(sudo env)
# One unreachable source must not stop an install from the others.
"${as_root[@]}" apt-get -qq update || true
"${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get -qq install -y "${missing[@]}" >/dev/null

# The package starts a service where there is systemd. The tests start their own.
if [[ " ${missing[*]} " == *" redis-server "* && -d /run/systemd/system ]]; then
	"${as_root[@]}" systemctl disable --now redis-server
fi

#!/usr/bin/env bash
# Makes sure that the tests can start Redis, then runs its arguments.
# docs/testing.md describes the choices and the variables that steer them.
set -euo pipefail

scripts=$(dirname "$0")
# The same names as in integration/testenv/env.go.
official=redis:8.0
imported=localhost/keyhold-test:debian

present() { docker image inspect "$1" >/dev/null 2>&1; }
pull() { [ -z "${CI:-}${KEYHOLD_TEST_NO_PULL:-}" ] && docker pull --quiet "$1"; }

choose_image() {
	if [ -n "${KEYHOLD_TEST_IMAGE:-}" ]; then
		present "$KEYHOLD_TEST_IMAGE" || pull "$KEYHOLD_TEST_IMAGE" || {
			echo "KEYHOLD_TEST_IMAGE: $KEYHOLD_TEST_IMAGE is not present and was not pulled" >&2
			exit 1
		}
	elif present $official; then
		KEYHOLD_TEST_IMAGE=$official
	elif present $imported; then
		KEYHOLD_TEST_IMAGE=$imported
	elif pull $official; then
		KEYHOLD_TEST_IMAGE=$official
	else
		echo "$official is not available; making an image from Debian's redis-server" >&2
		"$scripts/apt-install.sh" redis-server
		"$scripts/import-image.sh" $imported
		KEYHOLD_TEST_IMAGE=$imported
	fi
}

if [ -z "${KEYHOLD_TEST_BACKEND:-}" ]; then
	# Off Linux, containers may not share our loopback, so a local server comes first.
	if [ -n "${KEYHOLD_TEST_IMAGE:-}" ]; then
		KEYHOLD_TEST_BACKEND=docker
	elif [ "$(uname)" != Linux ] && command -v redis-server >/dev/null; then
		KEYHOLD_TEST_BACKEND=local
	elif docker info >/dev/null 2>&1 && { present $official || pull $official; }; then
		KEYHOLD_TEST_BACKEND=docker
	else
		# An image made from this machine's server would test nothing more, and start far slower.
		KEYHOLD_TEST_BACKEND=local
	fi
fi

case $KEYHOLD_TEST_BACKEND in
docker)
	docker info >/dev/null || {
		echo "the docker backend was asked for, but Docker does not answer" >&2
		exit 1
	}
	choose_image
	# Ryuk is an image to pull, and the tests remove their own containers.
	export KEYHOLD_TEST_IMAGE TESTCONTAINERS_RYUK_DISABLED=true
	echo "Redis runs in Docker, from $KEYHOLD_TEST_IMAGE" >&2
	;;
local)
	command -v valkey-server >/dev/null || "$scripts/apt-install.sh" redis-server
	echo "Redis runs as local processes" >&2
	;;
*)
	echo "KEYHOLD_TEST_BACKEND is \"$KEYHOLD_TEST_BACKEND\"; want \"docker\" or \"local\"" >&2
	exit 2
	;;
esac
export KEYHOLD_TEST_BACKEND

# The race detector needs a C compiler.
command -v cc >/dev/null || "$scripts/apt-install.sh" gcc

exec "$@"

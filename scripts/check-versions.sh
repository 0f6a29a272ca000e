#!/usr/bin/env bash
# Fails unless the tests really run on the oldest supported versions with GOWORK=off,
# and on the newest in the workspace. go mod tidy can raise a version unnoticed, and
# every service that uses keyhold would be raised with it.
set -euo pipefail
cd "$(dirname "$0")/.."

# in_use DIR prints each module that the packages and tests under DIR are built from.
in_use() {
	go -C "$1" list -deps -test -f '{{with .Module}}{{.Path}} {{.Version}}{{end}}' ./... |
		grep -v '^github.com/keyhold-go/' | LC_ALL=C sort -u
}

echo "The library, with GOWORK=off"
GOWORK=off in_use . | diff - <(cat <<-END
	github.com/alicebob/gopher-json v0.0.0-20200520072559-a9ecdc9d1d3a
	github.com/alicebob/miniredis/v2 v2.30.0
	github.com/cespare/xxhash/v2 v2.3.0
	github.com/google/uuid v1.2.0
	github.com/redis/go-redis/v9 v9.19.0
	github.com/yuin/gopher-lua v0.0.0-20220504180219-658193537a64
	go.uber.org/atomic v1.11.0
	go.uber.org/multierr v1.10.0
	go.uber.org/zap v1.27.0
	golang.org/x/sync v0.1.0
END
)

# uses DIR MODULE VERSION fails unless DIR is built with that version.
uses() {
	local version
	version=$(go -C "$1" list -m -f '{{.Version}}' "$2")
	echo "$1: $2 $version"
	[ "$version" = "$3" ] || { echo "want $3" >&2; exit 1; }
}

echo "The add-ons and the suites, with GOWORK=off"
GOWORK=off uses keyholdotel go.opentelemetry.io/otel v1.20.0
GOWORK=off uses keyholdotel go.opentelemetry.io/otel/sdk/metric v1.20.0
GOWORK=off uses leader/keyholdcron github.com/go-co-op/gocron/v2 v2.12.1
for module in keyholdotel leader/keyholdcron integration; do
	GOWORK=off uses $module github.com/redis/go-redis/v9 v9.19.0
	GOWORK=off uses $module go.uber.org/zap v1.27.0
done

echo "The workspace"
GOWORK=off go -C integration/newest list -m -f '{{if not (or .Main .Indirect .Replace)}}{{.Path}} {{.Version}}{{end}}' all |
	while read -r module version; do uses . "$module" "$version"; done

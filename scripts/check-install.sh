#!/usr/bin/env bash
# Installs the library and each add-on into a service outside the checkout, from a
# git URL, in both ways that the manual gives. Fails unless the result works and the
# service keeps every version that it had.
set -euo pipefail
cd "$(dirname "$0")/.."

checkout=$PWD
library=github.com/keyhold-go/keyhold
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The repository to install from has this checkout's history and its uncommitted changes.
export GIT_CONFIG_GLOBAL=$work/gitconfig GIT_ALLOW_PROTOCOL=file
url=file://$work/origin
git config --global user.name check-install
git config --global user.email check-install@localhost
git config --global "url.$url.insteadOf" https://$library
git clone --quiet --no-checkout . "$work/origin"
git -C "$work/origin" checkout --quiet -B main
git -C "$work/origin" --work-tree "$checkout" add --all
git -C "$work/origin" commit --quiet --allow-empty --message "The working tree"
commit=$(git -C "$work/origin" rev-parse HEAD)
git clone --quiet "$url" "$work/keyhold"

echo "== the command and the flash sale, in a fresh clone"
GOBIN=$work/bin go -C "$work/keyhold" install ./cmd/keyhold
"$work/bin/keyhold" --help | grep -F doctor
go -C "$work/keyhold" run ./examples/flashsale | tail -n 4

# A module cache of its own keeps these commits out of the user's, which serves the rest.
GOPROXY=file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)
GOFLAGS="$(go env GOFLAGS) -modcacherw"
export GOPROXY GOFLAGS GOMODCACHE=$work/modules GOPRIVATE=$library GOWORK=off

# by_replace and by_get each install the modules in the given directories of the repository.
by_replace() {
	for dir in "" "$@"; do
		go mod edit -require "$library$dir@v0.0.0" -replace "$library$dir=../keyhold$dir"
	done
}

by_get() {
	for dir in "$@"; do go get "$library$dir@$commit"; done
}

# versions prints the service's whole build list, but for keyhold itself.
versions() { go list -m all | grep -v "^$library" | LC_ALL=C sort; }

# moved FILE prints each module whose version is no longer the one in FILE.
moved() { versions | LC_ALL=C join "$1" - | awk '$2 != $3'; }

# new_service starts again from the service as it was before keyhold.
new_service() {
	cd "$work" && rm -rf service && cp -R "$checkout/scripts/testdata/service" . && cd service
}

# install HOW DIR MOVED adds a module and a test of it to the service, and expects
# the modules in MOVED to be the only ones that change their version.
install() {
	echo "== $library$2, $1"
	versions >"$work/before"
	cp "$checkout/scripts/testdata/$(basename "$library$2")_test.go" .
	"$1" "$2"
	go mod tidy
	moved "$work/before" | diff <(printf '%s' "$3") -
	go test -count=1 .
}

for how in by_replace by_get; do
	for dir in "" /keyholdotel /leader/keyholdcron; do
		new_service
		install $how "$dir" ""
	done
done

echo "== a service whose go-redis and zap are too old"
new_service
go get github.com/redis/go-redis/v9@v9.18.0 go.uber.org/zap@v1.26.0
# go-redis v9.19.0 itself requires the newer cpuid and xxh3.
install by_get "" "github.com/klauspost/cpuid/v2 v2.0.9 v2.2.10
github.com/redis/go-redis/v9 v9.18.0 v9.19.0
github.com/zeebo/xxh3 v1.0.2 v1.1.0
go.uber.org/zap v1.26.0 v1.27.0
"

# In the first release the add-ons were part of the library, so an upgrade can leave
# their packages missing, or in two modules at once.
first_release=95d5934
add_ons=("$library/keyholdotel" "$library/leader/keyholdcron")

upgraded() {
	go mod tidy
	go list -f '{{.Module.Path}}' "${add_ons[@]}" | diff <(printf '%s\n' "${add_ons[@]}") -
}

echo "== the upgrade from the first release, by_get"
new_service
cp "$checkout"/scripts/testdata/*_test.go .
go get $library@$first_release
go mod tidy
go get "$library@$commit" "${add_ons[@]/%/@$commit}"
upgraded

echo "== the upgrade from the first release, by_replace"
new_service
cp "$checkout"/scripts/testdata/*_test.go .
git -C ../keyhold checkout --quiet $first_release
by_replace
go mod tidy
git -C ../keyhold checkout --quiet main
by_replace /keyholdotel /leader/keyholdcron
upgraded

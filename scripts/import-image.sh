#!/usr/bin/env bash
# Builds a Redis image from Debian packages, with no container registry.
#
#   import-image.sh TAG                  from the redis-server on this machine
#   import-image.sh TAG SUITE PACKAGE    from a Debian release: trixie valkey-server
#
# The second form keeps its apt state in a temporary directory and installs
# nothing. DEBIAN_MIRROR names a mirror other than the one apt already uses.
set -euo pipefail

if [ $# -ne 1 ] && [ $# -ne 3 ]; then
	echo "usage: $0 TAG [SUITE PACKAGE]" >&2
	exit 2
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/usr/{bin,lib,lib64}
ln -s usr/bin usr/lib usr/lib64 "$root"

copy_installed_server() {
	local server library
	server=$(command -v redis-server)
	cp -L "$server" "$root/usr/bin/redis-server"
	for library in $(ldd "$server" | grep -o '/[^ ]*'); do
		mkdir -p "$root$(dirname "$library")"
		cp -L "$library" "$root$library"
	done
}

unpack_debian_package() {
	local suite=$1 package=$2 mirror deb
	# shellcheck disable=SC2016 # apt expands $(REPO_URI) itself.
	mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p || true)}
	if [ -z "$mirror" ]; then
		echo "apt knows no Debian mirror: name one in DEBIAN_MIRROR" >&2
		exit 1
	fi
	mkdir -p "$work"/{lists/partial,cache/archives/partial,none}
	touch "$work/status"
	echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$work/sources.list"
	# The system's hooks would tidy the system's cache, so they are cleared.
	cat >"$work/apt.conf" <<-EOF
		Dir::Etc::SourceList "$work/sources.list";
		Dir::Etc::SourceParts "$work/none";
		Dir::State::Lists "$work/lists";
		Dir::State::Status "$work/status";
		Dir::State::Extended_States "$work/extended_states";
		Dir::Cache "$work/cache";
		APT::Sandbox::User "$(id -un)";
		Debug::NoLocking "true";
		#clear APT::Update;
	EOF
	apt-get -c "$work/apt.conf" -qq update --error-on=any
	apt-get -c "$work/apt.conf" -qq install --download-only --no-install-recommends "$package"
	for deb in "$work"/cache/archives/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
	done
	rm -rf "$root/usr/share"
}

if [ $# -eq 1 ]; then
	copy_installed_server
else
	unpack_debian_package "$2" "$3"
fi
tar -c -C "$root" . | docker import --change 'ENV PATH=/usr/bin' - "$1" >/dev/null
echo "imported $1"

#!/bin/sh
# Usage: packages.sh PACKAGE[:COMMAND]...
#
# Installs the Debian packages that are missing, or says what to install where it lacks the rights.
# A package counts as present if its COMMAND is on the PATH, wherever that came from.
set -eu

is_present() {
    case $1 in
    *:*) command -v "${1#*:}" >/dev/null ;;
    *) [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$1" 2>/dev/null)" = installed ] ;;
    esac
}

for wanted; do
    shift
    is_present "$wanted" || set -- "$@" "${wanted%%:*}"
done
[ $# -gt 0 ] || exit 0

if ! command -v apt-get >/dev/null; then
    echo "Install what Debian calls $*, then try again." >&2
    exit 1
elif [ "$(id -u)" = 0 ]; then
    as_root() { "$@"; }
elif sudo -n true 2>/dev/null; then
    as_root() { sudo -n "$@"; }
else
    echo "Packages are missing. Run this, then try again:" >&2
    echo "  sudo apt-get update && sudo apt-get install $*" >&2
    exit 1
fi

echo "Installing $*" >&2
as_root apt-get -qq update
as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@"

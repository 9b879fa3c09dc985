#!/bin/sh
# Installs what `make setup` needs of the system, if it lacks any.
set -eu

needed=""
python3 -c 'import ensurepip, venv' 2>/dev/null || needed="python3 python3-venv"
# Only root runs the lab, whose tests log in with the ssh program and run the examples.
if [ "$(id -u)" = 0 ]; then
    command -v ssh >/dev/null || needed="$needed openssh-client"
    command -v curl >/dev/null || needed="$needed curl"
    command -v jq >/dev/null || needed="$needed jq"
fi

if [ -n "$needed" ]; then
    sudo=""
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get -qq update || true
    # shellcheck disable=SC2086
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq install -y $needed || {
        echo "Install these packages, then run make again: $needed" >&2
        exit 1
    }
fi

python3 -c 'import sys; sys.exit(sys.version_info < (3, 10) and "gpunode needs Python 3.10 or later")'

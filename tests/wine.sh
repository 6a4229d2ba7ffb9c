#!/usr/bin/env bash
# Runs the tests under a real Windows Python. Needs wine, and micromamba with conda-forge.
# Usage: tests/wine.sh FOLDER [PYTEST ARGUMENTS]. The environment is kept in FOLDER.
set -euo pipefail
cd "$(dirname "$0")/.."
home=$(realpath -m "$1")
shift
environment=$home/python
packages=$environment/Lib/site-packages

export ORT_DISABLE_TELEMETRY=1 WINEPREFIX=$home/prefix WINEDEBUG=-all
export WINEPATH="Z:$environment;Z:$environment/Library/bin;Z:$home/git/Library/bin"
export WINEDLLOVERRIDES="ucrtbase,msvcp140,msvcp140_1,vcruntime140,vcruntime140_1=n,b;winedbg.exe=d;mscoree,mshtml="

if [ ! -e "$home/ready" ]; then
    micromamba create --yes --prefix "$environment" --platform win-64 --channel conda-forge python=3.11
    micromamba create --yes --prefix "$home/git" --platform win-64 --channel conda-forge git ||
        echo "No git for Windows: the tests that need it are skipped."
    rm -rf "$environment/lib" # to Windows it is the same folder as Lib, and hides it
    python -m pip install --quiet --target "$packages" --platform win_amd64 --python-version 3.11 \
        --only-binary=:all: ".[test]" colorama distlib # pip reads the markers as those of this system
    rm -r "$packages/pytest_ortperf"
    wine winecfg -v win10
    touch "$home/ready"
fi
cp tests/wine_junctions.py "$packages/sitecustomize.py"
echo "Z:$PWD" > "$packages/checkout.pth"

# Wine's Python needs pipes for its standard streams.
: | wine "$environment/python.exe" -m pytest "$@" 2>&1 | cat

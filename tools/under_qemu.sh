#!/usr/bin/env bash
# Usage: under_qemu.sh FOLDER PYTEST_ARGUMENTS...
# Builds Lamella for aarch64 in FOLDER, and runs pytest on Debian's Python for that processor.
# It changes nothing outside FOLDER. `python` must have pip, nanobind, cmake and ninja.
set -euo pipefail

for program in apt-get aarch64-linux-gnu-g++ qemu-aarch64; do
  command -v $program >/dev/null ||
    { echo "This needs Debian or Ubuntu, with: apt install g++-aarch64-linux-gnu qemu-user"; exit 1; }
done
mkdir -p "$1"
folder=$(realpath "$1") && shift
root=$folder/root site=$folder/site

if [ ! -f "$folder/.fetched" ]; then
  mkdir -p "$folder"/apt/{lists,archives}/partial "$root/usr/lib"
  touch "$folder/apt/status"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o "Dir::State=$folder/apt" -o "Dir::State::status=$folder/apt/status"
    -o "Dir::Cache=$folder/apt" -o "Dir::Cache::archives=$folder/apt/archives")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3-minimal libpython3-dev libstdc++6
  ln -sfn usr/lib "$root/lib"
  for package in "$folder"/apt/archives/*.deb; do
    dpkg-deb --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root"
  done
  python - >"$folder/requirements.txt" <<<'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")'
  version=$(basename "$(realpath "$root/usr/bin/python3")")
  python -m pip install --quiet --upgrade --target "$site" --only-binary :all: \
    --python-version "${version#python}" --platform manylinux_2_28_aarch64 \
    --platform manylinux2014_aarch64 -r "$folder/requirements.txt" -r requirements/kernel-tests.txt
  touch "$folder/.fetched"
fi

interpreter=$(realpath "$root/usr/bin/python3")
printf '#!/bin/sh\nexec qemu-aarch64 -L "%s" "%s" "$@"\n' "$root" "$interpreter" >"$folder/python"
chmod +x "$folder/python"
cmake -S . -B "$folder/cmake" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DLAMELLA_ISAS=neon \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DCMAKE_CXX_FLAGS="-idirafter $root/usr/include" \
  -DPython_EXECUTABLE="$folder/python" -DPython_INCLUDE_DIR="$root/usr/include/$(basename "$interpreter")" \
  -Dnanobind_DIR="$(python -m nanobind --cmake_dir)"
cmake --build "$folder/cmake"
rm -rf "$site/lamella"
tar -c --exclude='*.so' -C src lamella | tar -x -C "$site"
cmake --install "$folder/cmake" --prefix "$site"

PYTHONPATH=$site OPENBLAS_NUM_THREADS=1 "$folder/python" -m pytest "$@"

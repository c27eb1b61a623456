#!/usr/bin/env bash
# Build FOLDER/bin/python: a 64-bit Arm Python that runs under user-mode QEMU, as a Neoverse N1.
#
#     scripts/arm_python.sh FOLDER NATIVE_PYTHON REQUIREMENT...
#
# For Debian. It needs no root and installs nothing outside FOLDER. NATIVE_PYTHON must be the same
# minor release as Debian's. The wheels get the versions that it has, torch apart, so that a
# difference in results is the processor's.
set -euo pipefail
mkdir -p "$1/bin"
folder=$(realpath "$1")
native=$2
shift 2
root=$folder/root
version=$("$native" -c 'import sysconfig; print(sysconfig.get_python_version())')
packages=$folder/lib/python$version/site-packages

# Unpack Debian's packages and their dependencies, with package lists apart from the system's.
unpack() {
    local architecture=$1 target=$2 state=$folder/apt
    shift 2
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    local apt=(
        apt-get -qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture"
        -o "Dir::State=$state" -o "Dir::State::status=$state/status" -o "Dir::Cache=$state"
    )
    "${apt[@]}" update
    "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg-deb --extract "$package" "$target"; done
    rm -r "$state"
}
unpack "$(dpkg --print-architecture)" "$folder/qemu" qemu-user-static
unpack arm64 "$root" "python$version" libstdc++6 libgomp1

"$native" -m pip list --format freeze --exclude-editable --exclude torch > "$folder/versions.txt"
install=("$native" -m pip install --quiet --no-compile --target "$packages" --only-binary :all:
    --constraint "$folder/versions.txt" --platform manylinux2014_aarch64)
for glibc in {17..36}; do install+=(--platform "manylinux_2_${glibc}_aarch64"); done
rm -rf "$packages"
# This torch needs no CUDA on Arm. pip would judge its requirements as for x86, so they are named.
"${install[@]}" --no-deps torch==2.9.1
"${install[@]}" filelock fsspec jinja2 networkx sympy typing-extensions "$@"
# Bytecode is the same on every processor, and is far cheaper to make here.
"$native" -m compileall -qq -x '/tests?/|/torch/testing/' "$root/usr/lib/python$version" "$packages"

# LLVM names the processor from this file. QEMU looks under its root first, then shows the host's.
mkdir -p "$root/proc"
for ((core = 0; core < $(nproc --all); core++)); do
    printf '%s\t: %s\n' processor $core \
        Features 'fp asimd aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm lrcpc dcpop asimddp' \
        'CPU implementer' 0x41 'CPU architecture' 8 'CPU variant' 0x4 'CPU part' 0xd0c 'CPU revision' 1
    echo
done > "$root/proc/cpuinfo"

# A virtual environment whose sys.executable is this script, so that subprocesses are emulated too.
echo "home = $root/usr/bin" > "$folder/pyvenv.cfg"
cat > "$folder/bin/python" <<SCRIPT
#!/bin/sh
exec "$folder/qemu/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$root" \\
    -0 "$folder/bin/python" "$root/usr/bin/python$version" "\$@"
SCRIPT
chmod +x "$folder/bin/python"

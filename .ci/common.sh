# Sourced by each script here. It moves to a copy of the tree, under a $scratch removed on exit.
set -euo pipefail

cd "$(dirname "${BASH_SOURCE[0]}")/.."
checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/clone"
git ls-files -z --cached --others --exclude-standard |
    tar --create --null --ignore-failed-read --files-from - | tar --extract -C "$scratch/clone"
cd "$scratch/clone"
export PIP_QUIET=1 PIP_DISABLE_PIP_VERSION_CHECK=1

step() {
    printf '\n== [%d s] %s\n' "$SECONDS" "$*"
    "$@"
}

# The test files that exercise the compiled kernels most directly.
shopt -s extglob
kernel_tests=("$PWD"/tests/test_@(kernels|greedy|sparse).py)
sanitized_tests=("${kernel_tests[@]}" "$PWD"/tests/test_@(irls|propagation|gibbs).py)

#!/bin/sh
# Follows the tutorial in a new project outside the checkout, up to its test, with the output of `cargo package`.
# With `--locked` it takes the checkout's versions in place of the newest, and so reuses much of what that has built.
# With `--git`, as before a release, it does so again with a git URL, which gives the last commit.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$root/target}"
export CARGO_PROFILE_DEV_DEBUG=false

# The tutorial's first block of commands.
commands() {
    awk '/^```$/ { exit } inside; /^```sh$/ { inside = 1 }' "$root/docs/tutorial.md"
}

# Runs in the folder where those commands made the project.
test_project() (
    cd greeter
    cp -R "$root/examples/tutorial/src" "$root/examples/tutorial/tests" .
    cargo test
)

# Every library keeps the features that the tutorial's commands gave it.
reuse_dependencies() {
    # `cargo add` asks for at least the newest version.
    sed -E 's/"([1-9][0-9]*)\.[0-9.]+"/"\1"/' greeter/Cargo.toml >manifest
    mv manifest greeter/Cargo.toml
    cp "$root/Cargo.lock" greeter
    (cd greeter && cargo add --dev --path "$root/dev/same-macros")
    # k8s-openapi is built again if its variable differs. With that set, it builds even when no feature names a version.
    grep -q '^k8s-openapi.*"latest"' greeter/Cargo.toml
    cat "$root/.cargo/config.toml" >>.cargo/config.toml
}

(cd "$root" && cargo package --no-verify --allow-dirty -p kubeloop -p kubeloop-testkit)
version=$(cd "$root" && cargo pkgid -p kubeloop | sed 's/.*[@#]//')
export KUBELOOP="$work/kubeloop"
mkdir -p "$KUBELOOP/testkit" "$work/package/.cargo" "$work/git"
tar -xzf "$CARGO_TARGET_DIR/package/kubeloop-$version.crate" --strip-components=1 -C "$KUBELOOP"
tar -xzf "$CARGO_TARGET_DIR/package/kubeloop-testkit-$version.crate" --strip-components=1 -C "$KUBELOOP/testkit"

cd "$work/package"
# The packaged testkit asks a registry for kubeloop.
printf '[patch.crates-io]\nkubeloop.path = "%s"\n' "$KUBELOOP" >.cargo/config.toml
commands | sh -eu
if [ "${1:-}" = --locked ]; then
    reuse_dependencies
fi
test_project

if [ "${1:-}" = --git ]; then
    cd "$work/git"
    commands | sed "s/--path \"[^\"]*\"/--git \"\$URL\"/" | URL="file://$root" sh -eu
    test_project
fi

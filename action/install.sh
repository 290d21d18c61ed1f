#!/usr/bin/env bash
# Puts the release of Regatta that this Action belongs to on the PATH of later steps, unless one is there.
set -euo pipefail

fail() {
  echo "::error::$1"
  exit 1
}

if command -v regatta >/dev/null; then
  exit
fi

case "$RUNNER_OS $RUNNER_ARCH" in
  'Linux X64') platform=linux-amd64 ;;
  'Linux ARM64') platform=linux-arm64 ;;
  'macOS X64') platform=macos-amd64 ;;
  'macOS ARM64') platform=macos-arm64 ;;
  *) fail "Regatta has no release for $RUNNER_OS on $RUNNER_ARCH. Use a runner with Linux or macOS." ;;
esac
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml")
name=regatta-$version-$platform
# An Action that is used by its path has no repository of its own.
release=$GITHUB_SERVER_URL/${ACTION_REPOSITORY:-$GITHUB_REPOSITORY}/releases/download/v$version

folder=$(mktemp -d "$RUNNER_TEMP/regatta.XXXXXX")
cd "$folder"
for file in SHA256SUMS "$name.tar.gz"; do
  curl --fail --silent --show-error --location --retry 3 --max-time 300 --output "$file" "$release/$file" ||
    fail "Cannot download $release/$file. Use the Action at a release's tag, or put regatta on the PATH first."
done

if [[ $RUNNER_OS == macOS ]]; then
  checksum=$(shasum -a 256 "$name.tar.gz")
else
  checksum=$(sha256sum "$name.tar.gz")
fi
grep --quiet --line-regexp --fixed-strings "$checksum" SHA256SUMS ||
  fail "$name.tar.gz does not have the checksum that its release names, so it was not installed."

tar -xzf "$name.tar.gz"
echo "$folder/$name/bin" >>"$GITHUB_PATH"

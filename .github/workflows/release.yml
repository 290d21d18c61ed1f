name: Release

# A tag such as v0.1.0 publishes a release. A run by hand builds and checks the packages, and publishes nothing.
on:
  push:
    tags: ['v[0-9]*']
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: '1.95'

jobs:
  build:
    strategy:
      matrix:
        include:
          - {platform: linux-arm64, runner: ubuntu-24.04-arm}
          - {platform: macos-amd64, runner: macos-15-intel}
          - {platform: macos-arm64, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - if: runner.os == 'Linux'
        run: cargo xtask dist
      - if: runner.os == 'macOS'
        run: cargo build --release --locked --package regatta
      - run: target/release/regatta render examples/shop --app shop --offline
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.platform }}
          path: target/release/regatta
          if-no-files-found: error

  package:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: actions/download-artifact@v8
        with:
          path: built
      - run: >-
          cargo xtask dist --check
          --also linux-arm64=built/linux-arm64/regatta
          --also macos-amd64=built/macos-amd64/regatta
          --also macos-arm64=built/macos-arm64/regatta
      - name: Check that the tag is the version in Cargo.toml
        if: github.ref_type == 'tag'
        run: test "$(target/release/regatta --version)" = "regatta ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v7
        with:
          name: packages
          path: target/dist
          if-no-files-found: error

  # The only job that may write, and it runs none of the code that the others build.
  publish:
    needs: package
    if: github.event_name == 'push'
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          name: packages
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          flags=(--verify-tag --generate-notes)
          if [[ $GITHUB_REF_NAME == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" ./*

  install:
    needs: publish
    # The Action downloads without a token.
    if: ${{ !github.event.repository.private }}
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: ./
        with:
          install-only: true
      - run: regatta render examples/shop --app shop --offline

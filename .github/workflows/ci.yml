name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  RUSTUP_TOOLCHAIN: '1.95'

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      # The lab's real node and Docker hosts need root.
      - name: Check and test
        run: |
          sudo env "PATH=$PATH" "RUSTUP_HOME=$(rustup show home)" "RUSTUP_TOOLCHAIN=$RUSTUP_TOOLCHAIN" .ci/run

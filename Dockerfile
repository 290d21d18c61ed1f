# The image that deploy/ runs: Regatta, and the programs that it leaves each format to.
#
#   docker build --platform linux/amd64 --tag registry.example.com/regatta:0.1.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY crates crates
COPY xtask xtask
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked --package regatta && cp target/release/regatta /regatta

# The very builds that the tests run, as pinned in xtask/src/lab/programs.rs. kubectl stands in for Kustomize.
FROM debian:bookworm-slim AS programs
SHELL ["/bin/bash", "-o", "pipefail", "-c"]
RUN apt-get update && apt-get install --yes --no-install-recommends unzip zstd
WORKDIR /programs
ARG CHANNEL=https://conda.anaconda.org/conda-forge/linux-64
ADD --checksum=sha256:3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b \
    ${CHANNEL}/kubernetes-helm-4.2.0-h519d9b9_0.conda helm.conda
ADD --checksum=sha256:1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e \
    ${CHANNEL}/kubernetes-client-1.34.3-h6950dcc_0.conda kubectl.conda
ADD --checksum=sha256:3e0d851dd1a79de75ae7b07d4821179dac2724d870a76b207a6832670bec1bc0 \
    ${CHANNEL}/docker-compose-5.5.1-hfc2019e_0.conda docker-compose.conda
# Running each also fails a build for another processor, for which these are not made.
RUN for program in helm kubectl docker-compose; do \
        unzip -p "$program.conda" 'pkg-*.tar.zst' | tar --zstd --extract "bin/$program" \
        && "bin/$program" --help >/dev/null || exit 1; \
    done

FROM debian:bookworm-slim
# Git and ssh leave processes behind, which process 1 has to reap.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates git openssh-client tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 --user-group --create-home regatta
COPY --from=programs /programs/bin/ /usr/local/bin/
COPY --from=build /regatta /usr/local/bin/regatta
USER 65532:65532
WORKDIR /home/regatta
EXPOSE 8080
ENTRYPOINT ["tini", "--", "regatta"]

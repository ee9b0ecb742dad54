FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY src src
RUN cargo build --release --locked

# Not an empty image, because hooks need a shell.
FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/noderoll /usr/local/bin/
USER 65532:65532
ENV USER=noderoll
ENTRYPOINT ["noderoll"]

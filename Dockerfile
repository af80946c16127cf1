FROM debian:bookworm-slim AS build
WORKDIR /src
COPY scripts/setup.sh scripts/
RUN bash -ec 'source scripts/setup.sh; install_build_tools; install_packaging_tools'
COPY . .
RUN cmake --preset release -DTENSORD_TESTS=OFF \
    && cmake --build --preset release --target package

FROM debian:bookworm-slim
COPY --from=build /src/build/release/tensord_*.deb /tmp/tensord.deb
# wget is for the health check. It shares the server's TLS library.
RUN apt-get -qq update \
    && apt-get -qq install --no-install-recommends /tmp/tensord.deb wget \
    && apt-get clean \
    && rm -rf /tmp/tensord.deb /var/lib/apt/lists/* \
    && useradd --uid 8470 --user-group --no-log-init --shell /usr/sbin/nologin tensord \
    && install -d -m 700 -o tensord -g tensord /data
COPY deploy/healthcheck /usr/local/bin/healthcheck

# A number, so that Kubernetes can tell that it is not root.
USER 8470:8470
# [::] is every IPv4 and IPv6 address, or every IPv4 one on a host without IPv6.
ENV TENSORD_LISTEN=[::]:8470 TENSORD_DATA_DIR=/data
VOLUME /data
EXPOSE 8470
HEALTHCHECK --interval=10s --timeout=5s --start-period=5m CMD ["healthcheck"]
ENTRYPOINT ["tensord"]

# From the repository's root:  docker build -t fetchfence -f docker/Dockerfile .
ARG RUST_IMAGE=rust:1.95-bookworm

FROM ${RUST_IMAGE} AS build
WORKDIR /src
COPY . .
# The tests are left out, but the workspace needs their crate to exist. The folder for state is
# open to any user, since a sidecar runs as the owner of the workspace.
RUN mkdir -p integration/src /image/usr/local/bin /image/etc/ssl/certs /image/var/lib/fetchfence \
 && touch integration/src/lib.rs \
 && docker/build-static /image/usr/local/bin/fetchfence \
 && rm -r target \
 && cp /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ \
 && chmod 1777 /image/var/lib/fetchfence

FROM scratch
COPY --from=build /image /
USER 65532:65532
ENV PATH=/usr/local/bin HOME=/var/lib/fetchfence \
    XDG_STATE_HOME=/var/lib/fetchfence/state XDG_CONFIG_HOME=/var/lib/fetchfence/config
VOLUME /var/lib/fetchfence
EXPOSE 3128 9464
HEALTHCHECK --interval=5s --timeout=3s CMD ["fetchfence", "health"]
ENTRYPOINT ["fetchfence"]
# Add --allow-client CIDR: until then, it admits nobody from outside the container.
CMD ["serve", "--listen", "0.0.0.0:3128", "--metrics", "0.0.0.0:9464"]

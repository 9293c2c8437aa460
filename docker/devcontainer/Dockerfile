# The work container. Add your own tools here: the build is not fenced.
ARG BASE_IMAGE=buildpack-deps:bookworm-scm
ARG FETCHFENCE_IMAGE=fetchfence

FROM ${FETCHFENCE_IMAGE} AS fetchfence

FROM ${BASE_IMAGE}
ARG WORKSPACE_UID=1000
COPY --from=fetchfence /usr/local/bin/fetchfence /usr/local/bin/
RUN useradd --create-home --non-unique --uid "$WORKSPACE_UID" --shell /bin/bash dev \
 && echo 'eval "$(fetchfence env --proxy http://fetchfence:3128)"' | tee /etc/profile.d/fetchfence.sh >>/etc/bash.bashrc \
 && fetchfence hook install --scope managed
# A shell gets the whole set of variables. These are for programs that start without one.
ENV HTTPS_PROXY=http://fetchfence:3128 https_proxy=http://fetchfence:3128 \
    HTTP_PROXY=http://fetchfence:3128 http_proxy=http://fetchfence:3128 \
    NO_PROXY=localhost,127.0.0.1,::1 no_proxy=localhost,127.0.0.1,::1 \
    NODE_EXTRA_CA_CERTS=/usr/local/share/ca-certificates/fetchfence.crt
WORKDIR /workspace
CMD ["sh", "-c", "fetchfence env --proxy $HTTPS_PROXY --install-ca >/dev/null && exec sleep infinity"]

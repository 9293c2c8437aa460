# A work container whose only way out is fetchfence. Copy this folder to your project as .devcontainer.
services:
  work:
    build:
      context: .
      args:
        BASE_IMAGE: ${BASE_IMAGE:-buildpack-deps:bookworm-scm}
        FETCHFENCE_IMAGE: ${FETCHFENCE_IMAGE:-fetchfence}
        WORKSPACE_UID: ${WORKSPACE_UID:-1000}
    init: true
    networks: [inside]
    # Docker's own name server forwards here, where nothing listens. Older engines would otherwise
    # forward from the host's network, even for an internal one.
    dns: 127.0.0.1
    cap_drop: [NET_RAW]
    volumes:
      - ..:/workspace
      # These files define the fence, so what runs inside must not edit them.
      - .:/workspace/.devcontainer:ro
    depends_on:
      fetchfence:
        condition: service_healthy

  fetchfence:
    image: ${FETCHFENCE_IMAGE:-fetchfence}
    command:
      - serve
      - --listen=0.0.0.0:3128
      # No port is published, so only this file's containers and the host can connect.
      - --allow-client=0.0.0.0/0
      # The name below, which is an address on the outer network only.
      - --metrics=fetchfence-metrics:9464
      - --preset=claude
      - --trust-project
    # The workspace's owner, or it could not read a private .env in order to guard it.
    user: ${WORKSPACE_UID:-1000}:${WORKSPACE_UID:-1000}
    working_dir: /workspace
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    sysctls:
      net.ipv4.ip_forward: 0
    restart: unless-stopped
    networks:
      inside:
      outside:
        aliases: [fetchfence-metrics]
    volumes:
      - ..:/workspace:ro
      - fence:/var/lib/fetchfence

networks:
  inside:
    internal: true
    driver_opts:
      # The host would have an address on this network, and its own services with it.
      com.docker.network.bridge.inhibit_ipv4: "true"
  outside:

volumes:
  fence:

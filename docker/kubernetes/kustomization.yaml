apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: agents
resources:
  - proxy.yaml
  - network-policy.yaml
  # Remove this where the Prometheus operator is not installed.
  - pod-monitor.yaml
configMapGenerator:
  - name: fetchfence-policy
    files: [config.toml]
    options:
      # The same name, so that a change of rules applies without a restart.
      disableNameSuffixHash: true
images:
  # Where you pushed the image that docker/Dockerfile builds.
  - name: fetchfence
    newName: images.example/fetchfence
    newTag: 0.1.0

# Every other pod in the namespace can reach the proxy and nothing else. That includes the cluster's
# DNS, which would carry data out in the names that it looks up.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-through-fetchfence
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/name, operator: NotIn, values: [fetchfence]}
  policyTypes: [Egress]
  egress:
    - to:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: fetchfence}
      ports:
        - port: 3128
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fetchfence
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: fetchfence}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector: {}
      ports:
        - port: 3128
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports:
        - port: 9464

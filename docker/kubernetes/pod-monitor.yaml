apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: fetchfence
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: fetchfence}
  podMetricsEndpoints:
    - port: metrics

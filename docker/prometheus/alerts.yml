groups:
  - name: fetchfence
    rules:
      - alert: FetchfenceSecretBlocked
        expr: sum by (instance) (increase(fetchfence_requests_total{verdict="block", reason=~"secret|foreign-credential"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A secret, or another account's credential, was about to leave. The audit log names it.

      - alert: FetchfenceBlockSurge
        expr: sum by (instance) (rate(fetchfence_requests_total{verdict="block"}[5m])) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Over one request a second is refused. A rule is missing, or something is probing.

      - alert: FetchfenceReloadFailed
        expr: sum by (instance) (increase(fetchfence_reloads_total{result="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A changed policy file is broken. Its last good version is in force.

      - alert: FetchfenceLogFailing
        expr: sum by (instance) (increase(fetchfence_log_failures_total[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The audit log cannot be written, so traffic is refused.

      - alert: FetchfenceObserving
        expr: sum by (instance) (fetchfence_policy_info{mode="observe"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Observe mode is still on, so unlisted hosts and uploads pass.

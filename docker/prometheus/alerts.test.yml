# For `promtool test rules`. Each alert fires at one time, and is quiet at another.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - {series: 'fetchfence_requests_total{instance="a", verdict="block", reason="secret"}', values: 0x20 1x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="FetchfenceSecretBlocked", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'fetchfence_requests_total{instance="a", verdict="block", reason="not-allowed"}', values: 0+120x20 2400+6x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="FetchfenceBlockSurge", alertstate="firing"})
        eval_time: 15m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'fetchfence_reloads_total{instance="a", result="failed"}', values: 0x20 1x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="FetchfenceReloadFailed", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'fetchfence_log_failures_total{instance="a"}', values: 0x20 1+1x5 6x60}
    promql_expr_test:
      - expr: count(ALERTS{alertname="FetchfenceLogFailing", alertstate="firing"})
        eval_time: 25m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 45m
  - interval: 1m
    input_series:
      - {series: 'fetchfence_policy_info{instance="a", mode="observe"}', values: 1x80}
    promql_expr_test:
      - expr: count(ALERTS{alertname="FetchfenceObserving", alertstate="firing"})
        eval_time: 70m
        exp_samples: [{value: 1}]
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 45m

rule_files: [prometheus-rules.yaml]
evaluation_interval: 1m
tests:
  - name: 6% of retries over two workers alerts, and 4% does not
    interval: 1m
    input_series:
      - {series: 'holdfast_calls_total{component="bad",instance="a"}', values: 0+50x20}
      - {series: 'holdfast_calls_total{component="bad",instance="b"}', values: 0+50x20}
      - {series: 'holdfast_retries_total{component="bad",instance="a"}', values: 0+6x20}
      - {series: 'holdfast_calls_total{component="good"}', values: 0+100x20}
      - {series: 'holdfast_retries_total{component="good"}', values: 0+4x20}
      - {series: 'holdfast_calls_total{component="idle"}', values: 0+0x20}
      - {series: 'holdfast_retries_total{component="idle"}', values: 0+0x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: HoldfastRetryRateHigh
        exp_alerts: []
      - eval_time: 15m
        alertname: HoldfastRetryRateHigh
        exp_alerts:
          - exp_labels: {severity: warning, component: bad}
            exp_annotations: {summary: "Over 5% of calls to bad are retries"}
  - name: 16% of errors alerts, and 14% does not
    interval: 1m
    input_series:
      - {series: 'holdfast_calls_total{component="bad",instance="a"}', values: 0+50x20}
      - {series: 'holdfast_calls_total{component="bad",instance="b"}', values: 0+50x20}
      - {series: 'holdfast_call_errors_total{component="bad",instance="a"}', values: 0+16x20}
      - {series: 'holdfast_calls_total{component="good"}', values: 0+100x20}
      - {series: 'holdfast_call_errors_total{component="good"}', values: 0+14x20}
      - {series: 'holdfast_calls_total{component="idle"}', values: 0+0x20}
      - {series: 'holdfast_call_errors_total{component="idle"}', values: 0+0x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: HoldfastErrorRateHigh
        exp_alerts: []
      - eval_time: 15m
        alertname: HoldfastErrorRateHigh
        exp_alerts:
          - exp_labels: {severity: critical, component: bad}
            exp_annotations: {summary: "Over 15% of calls to bad fail"}
  - name: a breaker alerts once for the fleet, and through its probes
    interval: 1m
    input_series:
      - {series: 'holdfast_breaker_state{component="llm",instance="a"}', values: 0 2 1 2 0}
      - {series: 'holdfast_breaker_state{component="llm",instance="b"}', values: 0 2 1 2 0}
    alert_rule_test:
      - eval_time: 1m
        alertname: HoldfastBreakerOpen
        exp_alerts: []
      - eval_time: 2m
        alertname: HoldfastBreakerOpen
        exp_alerts:
          - exp_labels: {severity: critical, component: llm}
            exp_annotations: {summary: "The breaker of llm is not closed"}
      - eval_time: 4m
        alertname: HoldfastBreakerOpen
        exp_alerts: []
  - name: workers that report the same DLQ are not summed
    interval: 1m
    input_series:
      - {series: 'holdfast_dlq_depth{instance="a"}', values: 60+0x20}
      - {series: 'holdfast_dlq_depth{instance="b"}', values: 60+0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: HoldfastDLQLarge
        exp_alerts: []
  - name: a large DLQ that stands still is not growing
    interval: 1m
    input_series:
      - {series: 'holdfast_dlq_depth', values: 101+0x20}
    alert_rule_test:
      - eval_time: 15m
        alertname: HoldfastDLQLarge
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "The DLQ holds over 100 jobs"}
      - eval_time: 15m
        alertname: HoldfastDLQGrowing
        exp_alerts: []
  - name: a small DLQ that grows
    interval: 1m
    input_series:
      - {series: 'holdfast_dlq_depth', values: 0+3x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: HoldfastDLQGrowing
        exp_alerts: []
      - eval_time: 15m
        alertname: HoldfastDLQGrowing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "The DLQ grew by over 10 jobs in 10 minutes"}
      - eval_time: 15m
        alertname: HoldfastDLQLarge
        exp_alerts: []
  - name: a worker that has lost NATS
    interval: 1m
    input_series:
      - {series: 'holdfast_fleet_status_up{instance="a"}', values: 1 0+0x9}
    alert_rule_test:
      - eval_time: 1m
        alertname: HoldfastStatusUnreadable
        exp_alerts: []
      - eval_time: 5m
        alertname: HoldfastStatusUnreadable
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a cannot read the status of its fleet from NATS"}
  - name: a pipeline with a backlog and no worker
    interval: 1m
    input_series:
      - {series: 'holdfast_health_reason{pipeline="chat", reason="no_worker"}', values: 0 1+0x9}
      - {series: 'holdfast_health_reason{pipeline="chat", reason="jobs_dying"}', values: 0+0x10}
      - {series: 'holdfast_health_reason{pipeline="search", reason="breaker_open"}', values: 1+0x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: HoldfastPipelineUnhealthy
        exp_alerts: []
      - eval_time: 5m
        alertname: HoldfastPipelineUnhealthy
        exp_alerts:
          - exp_labels: {severity: critical, pipeline: chat, reason: no_worker}
            exp_annotations: {summary: "Pipeline chat is unhealthy: no_worker"}
  - name: a history that is unavailable or behind alerts, and one that is ok does not
    interval: 1m
    input_series:
      - {series: 'holdfast_history_state{job="down",state="unavailable"}', values: 1+0x20}
      - {series: 'holdfast_history_state{job="slow",state="behind"}', values: 1+0x20}
      - {series: 'holdfast_history_state{job="good",state="ok"}', values: 1+0x20}
      - {series: 'holdfast_history_state{job="good",state="behind"}', values: 0+0x20}
      - {series: 'holdfast_history_state{job="good",state="unavailable"}', values: 0+0x20}
    alert_rule_test:
      - eval_time: 3m
        alertname: HoldfastHistoryUnavailable
        exp_alerts:
          - exp_labels: {severity: critical, job: down}
            exp_annotations: {summary: "The history database is unavailable, so jobs with ids are refused"}
      - eval_time: 3m
        alertname: HoldfastHistoryBehind
        exp_alerts: []
      - eval_time: 10m
        alertname: HoldfastHistoryBehind
        exp_alerts:
          - exp_labels: {severity: warning, job: slow}
            exp_annotations: {summary: "Finished jobs are not being archived in time"}

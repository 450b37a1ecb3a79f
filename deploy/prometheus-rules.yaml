# Scrape each fleet as one Prometheus job. Counters are per worker, and are summed.
# Gauges are the same on every worker, so the rules use max.
groups:
  - name: holdfast
    rules:
      - alert: HoldfastRetryRateHigh
        expr: sum by (job, component) (rate(holdfast_retries_total[5m])) / sum by (job, component) (rate(holdfast_calls_total[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of calls to {{ $labels.component }} are retries"
      - alert: HoldfastErrorRateHigh
        expr: sum by (job, component) (rate(holdfast_call_errors_total[5m])) / sum by (job, component) (rate(holdfast_calls_total[5m])) > 0.15
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 15% of calls to {{ $labels.component }} fail"
      - alert: HoldfastBreakerOpen
        expr: max by (job, component) (holdfast_breaker_state) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The breaker of {{ $labels.component }} is not closed"
      - alert: HoldfastPipelineUnhealthy
        expr: max by (job, pipeline, reason) (holdfast_health_reason{reason!="breaker_open"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is unhealthy: {{ $labels.reason }}"
      - alert: HoldfastDLQLarge
        expr: max by (job) (holdfast_dlq_depth) > 100
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The DLQ holds over 100 jobs"
      - alert: HoldfastDLQGrowing
        expr: max by (job) (holdfast_dlq_depth - min_over_time(holdfast_dlq_depth[10m])) > 10
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The DLQ grew by over 10 jobs in 10 minutes"
      - alert: HoldfastStatusUnreadable
        expr: holdfast_fleet_status_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read the status of its fleet from NATS"
      - alert: HoldfastHistoryUnavailable
        expr: max by (job) (holdfast_history_state{state="unavailable"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The history database is unavailable, so jobs with ids are refused"
      - alert: HoldfastHistoryBehind
        expr: max by (job) (holdfast_history_state{state="behind"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Finished jobs are not being archived in time"

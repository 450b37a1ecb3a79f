apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: worker}
spec:
  selector:
    matchLabels: {app: worker}
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: holdfast, key: HOLDFAST_TOKEN}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: worker}
spec:
  scaleTargetRef: {name: worker}
  # This must not be zero, because only workers report the backlog.
  minReplicaCount: 2
  maxReplicaCount: 10
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # Every worker reports the whole fleet's backlog, for each pipeline.
        query: sum(max by (pipeline) (holdfast_backlog_jobs{namespace="holdfast", state="pending"}))
        # The target number of pending jobs per worker, which is four times the default concurrency.
        threshold: "256"
        # A missing metric is an error, which leaves the replica count unchanged.
        ignoreNullValues: "false"

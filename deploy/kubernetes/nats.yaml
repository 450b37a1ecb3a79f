apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  clusterIP: None
  # The servers must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector: {app: nats}
  ports:
    - {name: client, port: 4222}
    - {name: cluster, port: 6222}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  serviceName: nats
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: nats}
  template:
    metadata:
      labels: {app: nats}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels: {app: nats}
      containers:
        - name: nats
          image: nats:2.15-alpine
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: NATS_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: HOLDFAST_TOKEN
              valueFrom:
                secretKeyRef: {name: holdfast, key: HOLDFAST_TOKEN}
            - {name: NATS_TOKEN, value: '"$(HOLDFAST_TOKEN)"'}
            - name: NATS_ROUTES
              value: >-
                ["nats://route:$(HOLDFAST_TOKEN)@nats-0.nats:6222",
                "nats://route:$(HOLDFAST_TOKEN)@nats-1.nats:6222",
                "nats://route:$(HOLDFAST_TOKEN)@nats-2.nats:6222"]
          ports:
            - {name: client, containerPort: 4222}
            - {name: cluster, containerPort: 6222}
            - {name: monitor, containerPort: 8222}
          # The full health check blocks a rolling update until this server's streams have caught up.
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            timeoutSeconds: 5
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            periodSeconds: 30
          resources:
            requests: {cpu: 500m, memory: 1Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/nats}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: nats}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: nats}
---
# The monitoring port requires no token, so other pods can reach only these two ports.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nats}
spec:
  podSelector:
    matchLabels: {app: nats}
  ingress:
    - ports: [{port: 4222}, {port: 6222}]

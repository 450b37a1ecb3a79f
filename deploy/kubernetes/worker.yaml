apiVersion: v1
kind: Service
metadata: {name: worker}
spec:
  selector: {app: worker}
  ports:
    - {name: http, port: 8742}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: worker}
spec:
  # The autoscaler sets the number of replicas.
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: worker}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # This must exceed the longest component timeout, which is how long a drain can take.
      terminationGracePeriodSeconds: 630
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: worker
          image: holdfast
          args:
            - --config=/etc/holdfast/holdfast.yaml
            - --nats=$(NATS_URL)
            - --replicas=3
            - --http=0.0.0.0:8742
            - --log-format=json
          env:
            - {name: NATS_URL, value: "nats://nats-0.nats:4222,nats://nats-1.nats:4222,nats://nats-2.nats:4222"}
          # This secret holds HOLDFAST_TOKEN, the providers' API keys and, for a history in PostgreSQL, HOLDFAST_HISTORY.
          envFrom:
            - secretRef: {name: holdfast}
          ports:
            - {name: http, containerPort: 8742}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 256Mi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: config, mountPath: /etc/holdfast}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: holdfast}
        - {name: tmp, emptyDir: {}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: worker}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: worker}

# kubectl apply -k deploy. See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: holdfast
resources:
  - kubernetes/nats.yaml
  - kubernetes/worker.yaml
  - kubernetes/autoscale.yaml # needs KEDA and the Prometheus Operator
images:
  - {name: holdfast, newName: registry.example.com/holdfast, newTag: v0.1.0}
# A generated name changes with the content of its file, so an edit triggers a rolling update.
configMapGenerator:
  - {name: holdfast, files: [holdfast.yaml]}
  - {name: nats, files: [nats.conf]}

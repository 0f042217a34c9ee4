# One server on the embedded database. docs/kubernetes.md shows the overlay that names your image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespaces.yaml
  - rbac.yaml
  - network.yaml
  - sessions.yaml
  - server.yaml
configurations:
  - image-fields.yaml

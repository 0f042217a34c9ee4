# Two servers with no disks of their own. The Secret `innkeep` must hold INNKEEP_DATABASE.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - disruptions.yaml
patches:
  - target: { kind: Deployment, name: innkeep }
    patch: |
      - { op: replace, path: /spec/replicas, value: 2 }
      - { op: replace, path: /spec/template/spec/volumes/0, value: { name: data, emptyDir: {} } }
      # Without the database, each server would quietly start an installation of its own.
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: { name: INNKEEP_DATABASE, valueFrom: { secretKeyRef: { name: innkeep, key: INNKEEP_DATABASE } } }
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: { name: innkeep, namespace: innkeep }

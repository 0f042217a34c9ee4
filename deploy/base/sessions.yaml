# It has no rights. Its `imagePullSecrets` are what nodes pull agents' images with.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: innkeep-session
  namespace: innkeep-sessions
automountServiceAccountToken: false
---
# Every version's code and dependencies. On a cluster of one node, ReadWriteOnce will do.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: innkeep-programs
  namespace: innkeep-sessions
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 20Gi

apiVersion: v1
kind: ServiceAccount
metadata:
  name: innkeep
  namespace: innkeep
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: innkeep
  namespace: innkeep-sessions
rules:
  - apiGroups: [""]
    resources: [pods, configmaps]
    verbs: [create, get, list, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create, get, list, patch, delete]
  # To say why a pod ended before it called. An agent's output is never in its pod's log.
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: innkeep
  namespace: innkeep-sessions
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: innkeep
subjects:
  - kind: ServiceAccount
    name: innkeep
    namespace: innkeep

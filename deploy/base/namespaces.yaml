# Whoever may make pods in a namespace can read its secrets, so sessions get one that holds none of the server's.
apiVersion: v1
kind: Namespace
metadata:
  name: innkeep
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: Namespace
metadata:
  name: innkeep-sessions
  labels:
    pod-security.kubernetes.io/enforce: restricted

# Draining nodes takes one server away at a time.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: innkeep
  namespace: innkeep
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: innkeep }

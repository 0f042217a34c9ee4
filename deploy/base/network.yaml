# Nothing may call a session's pod, and it may call only the port on which servers wait for it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: only-to-the-server
  namespace: innkeep-sessions
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: innkeep }
          podSelector:
            matchLabels: { app.kubernetes.io/name: innkeep }
      ports:
        - port: 8445
---
# Builds also need names and public package indexes. Add a private index's range here.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: builds
  namespace: innkeep-sessions
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/component: build }
  policyTypes: [Egress]
  egress:
    - ports:
        - { port: 53, protocol: UDP }
        - { port: 53, protocol: TCP }
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 168.63.129.16/32, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: server
  namespace: innkeep
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: innkeep }
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8443
    - from:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: innkeep-sessions }
      ports:
        - port: 8445
    - from:
        - podSelector:
            matchLabels: { app.kubernetes.io/name: innkeep }
      ports:
        - port: 8446

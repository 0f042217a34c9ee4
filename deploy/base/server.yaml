apiVersion: apps/v1
kind: Deployment
metadata:
  name: innkeep
  namespace: innkeep
spec:
  replicas: 1
  strategy:
    type: Recreate
  selector:
    matchLabels: { app.kubernetes.io/name: innkeep }
  template:
    metadata:
      labels: { app.kubernetes.io/name: innkeep }
      annotations:
        sessions-image: innkeep
    spec:
      serviceAccountName: innkeep
      # Or the Service would set INNKEEP_PORT, which is also a setting.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 80
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: server
          image: innkeep
          envFrom:
            - secretRef: { name: innkeep, optional: true }
          env:
            - { name: INNKEEP_SANDBOX, value: kubernetes }
            - { name: INNKEEP_HOSTNAME, value: innkeep.innkeep.svc }
            - { name: INNKEEP_PEER_PORT, value: "8446" }
            - name: INNKEEP_KUBERNETES_IMAGE
              valueFrom:
                fieldRef: { fieldPath: "metadata.annotations['sessions-image']" }
          ports:
            - { name: https, containerPort: 8443 }
          readinessProbe:
            httpGet: { path: /healthz, port: https, scheme: HTTPS }
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: data
          persistentVolumeClaim: { claimName: innkeep }
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: innkeep
  namespace: innkeep
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: v1
kind: Service
metadata:
  name: innkeep
  namespace: innkeep
spec:
  selector: { app.kubernetes.io/name: innkeep }
  ports:
    - { name: https, port: 443, targetPort: https }

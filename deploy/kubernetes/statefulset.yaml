apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tensord
spec:
  serviceName: tensord
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: tensord
  template:
    metadata:
      labels:
        app.kubernetes.io/name: tensord
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300 # stopping saves a snapshot
      securityContext:
        runAsNonRoot: true
        runAsUser: 8470
        runAsGroup: 8470
        fsGroup: 8470
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tensord
      containers:
        - name: tensord
          image: tensord
          env:
            # Below the volume's root, which its group can read.
            - { name: TENSORD_DATA_DIR, value: /data/tensord }
            - { name: TENSORD_TOKEN_FILE, value: /etc/tensord/token }
          ports:
            - { name: http, containerPort: 8470 }
          # /healthz answers during recovery, however long, so no startup probe is needed.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          # --max-memory and --threads follow from the limits.
          resources:
            limits: { cpu: 2, memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: token, mountPath: /etc/tensord, readOnly: true }
      volumes:
        - name: token
          secret: { secretName: tensord, defaultMode: 0440 }
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }

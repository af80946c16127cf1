# Gives the first trainer the name by which torchrun's other nodes find it.
apiVersion: v1
kind: Service
metadata:
  name: click-through
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: click-through
---
apiVersion: batch/v1
kind: Job
metadata:
  name: click-through
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: click-through
    spec:
      subdomain: click-through
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: trainer
          image: click-through
          command:
            - torchrun
            - --nnodes=2
            - --node-rank=$(JOB_COMPLETION_INDEX)
            - --master-addr=click-through-0.click-through
            - /examples/click_through.py
            - --wait=600
            - --servers
            - http://tensord-0.tensord:8470,http://tensord-1.tensord:8470,http://tensord-2.tensord:8470
          env:
            - name: TENSORD_TOKEN
              valueFrom:
                secretKeyRef: { name: tensord, key: token }
          resources:
            limits: { cpu: 2, memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: scratch, emptyDir: {} }

apiVersion: apps/v1
kind: Deployment
metadata:
  name: fetchfence
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: fetchfence}
  template:
    metadata:
      labels: {app.kubernetes.io/name: fetchfence}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: fetchfence}
      containers:
        - name: fetchfence
          image: fetchfence
          ports:
            - {name: proxy, containerPort: 3128}
            - {name: metrics, containerPort: 9464}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
          # Not /healthz: a restart would lose the records that wait for a log to recover.
          livenessProbe:
            httpGet: {path: /metrics, port: metrics}
          lifecycle:
            # The Service stops sending connections only some time after a pod is told to stop.
            preStop:
              sleep: {seconds: 5}
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: policy, mountPath: /etc/fetchfence, readOnly: true}
            - {name: state, mountPath: /var/lib/fetchfence}
      volumes:
        - name: policy
          projected:
            defaultMode: 0440
            sources:
              - configMap: {name: fetchfence-policy}
              - secret:
                  name: fetchfence-ca
                  items:
                    - {key: tls.crt, path: ca/tls.crt}
                    - {key: tls.key, path: ca/tls.key}
        - name: state
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: fetchfence
spec:
  selector: {app.kubernetes.io/name: fetchfence}
  # A hook asks about the refusals of its own pod, which only one replica knows.
  sessionAffinity: ClientIP
  ports:
    - {name: proxy, port: 3128, targetPort: proxy}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: fetchfence
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: fetchfence}

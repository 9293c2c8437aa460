# A pod in the fenced namespace. Its image needs the fetchfence binary, for `env` and the hook.
apiVersion: v1
kind: Pod
metadata:
  name: agent
  namespace: agents
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  containers:
    - name: agent
      image: images.example/agent:1
      command: [sh, -ec]
      args:
        # By the address that Kubernetes puts in the environment, since the pod has no DNS.
        - |
          eval "$(fetchfence env --proxy "http://$FETCHFENCE_SERVICE_HOST:3128")"
          exec claude -p "fix the failing test"

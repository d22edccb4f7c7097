# This runs perfx as a sidecar. It needs no host path, no host pids and no privileged container.
# Put in your own images, and the function to trace. docs/how-to/deploy.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels:
      app: shop
  template:
    metadata:
      labels:
        app: shop
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      # `--cgroup /` means every process that perfx can see. This setting makes that the whole pod.
      shareProcessNamespace: true
      containers:
        - name: shop
          image: registry.example/shop:1
        - name: perfx
          image: registry.example/perfx:1
          # A container that exits would take the pod out of service, so a shell restarts perfx when it exits.
          command: [sh, -c, 'trap "kill \$!; exit" TERM; while :; do perfx "$@" & wait $!; sleep 30 & wait $!; done', sh]
          args: [trace, --cgroup, /, --no-save, --func, shop.views.checkout, --prometheus, "0.0.0.0:9464"]
          resources:
            requests: {cpu: 50m, memory: 64Mi}
            limits: {memory: 256Mi}
          ports:
            - name: metrics
              containerPort: 9464
          securityContext:
            # Kubernetes gives added capabilities only to root.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add: [BPF, PERFMON, SYS_PTRACE]

# Build packaging/deploy/Containerfile, push it to your registry, and put its name under "image".
apiVersion: v1
kind: Namespace
metadata:
  name: mixprof
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: mixprof-agent
  namespace: mixprof
data:
  # The agents take a change without a restart, once their kubelets have fetched it.
  agent.conf: |
    # A container's service is NAMESPACE/CONTAINER, unless it sets OTEL_SERVICE_NAME.
    # exclude = kube-system/*
    # [service shop/*]
    # rate = 499
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: mixprof-agent
  namespace: mixprof
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: mixprof-agent
  template:
    metadata:
      labels:
        app.kubernetes.io/name: mixprof-agent
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
          effect: NoSchedule
      containers:
        - name: agent
          image: localhost/mixprof:latest
          imagePullPolicy: IfNotPresent
          args:
            - agent
            - --dir=/var/lib/mixprof
            - --config=/etc/mixprof/agent.conf
            - --listen=:9464
            - --attach
            # To ask only some runtimes for their methods:
            # - --attach-only=comm=dotnet
            # To push. For a token, mount a Secret and name it with --token-file.
            # - --push=http://pyroscope.monitoring.svc:4040
            # - --label=host=$(NODE_NAME)
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9464
          readinessProbe:
            httpGet:
              path: /metrics
              port: metrics
          resources:
            requests:
              cpu: 20m
              memory: 64Mi
            limits:
              memory: 1Gi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              add:
                - BPF
                - PERFMON
                - SYS_PTRACE
                - DAC_OVERRIDE
                - SYSLOG
                - CHECKPOINT_RESTORE
                - IPC_LOCK
                - SYS_NICE
                # To ask another user's JVM for its methods, with --attach.
                - CHOWN
                - KILL
                # Debian's and Ubuntu's kernels refuse perf events without it, and so does the
                # seccomp profile of Podman. docs/deploying.md says when it can go.
                - SYS_ADMIN
            seccompProfile:
              type: RuntimeDefault
            # The default profiles of both forbid reading other containers' processes.
            appArmorProfile:
              type: Unconfined
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: recordings
              mountPath: /var/lib/mixprof
            # Not with subPath, which would never show a change.
            - name: config
              mountPath: /etc/mixprof
              readOnly: true
            # Only the names of these links are read, to learn each container's pod.
            - name: container-logs
              mountPath: /var/log/containers
              readOnly: true
      volumes:
        - name: recordings
          hostPath:
            path: /var/lib/mixprof
            type: DirectoryOrCreate
        - name: config
          configMap:
            name: mixprof-agent
        - name: container-logs
          hostPath:
            path: /var/log/containers
            type: DirectoryOrCreate

apiVersion: apps/v1
kind: Deployment
metadata: {{- include "noderoll.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "noderoll.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "noderoll.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" "8480" }}
      {{- /* Its emptyDirs hold only copies. */}}
      {{- $_ := set $annotations "cluster-autoscaler.kubernetes.io/safe-to-evict" "true" }}
      {{- $_ := mergeOverwrite $annotations (include "noderoll.strings" .Values.podAnnotations | fromYaml) }}
      {{- $_ := set $annotations "checksum/settings" (include "noderoll.settings" . | sha256sum) }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints: {{- toYaml . | nindent 8 }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if not (hasKey (.Values.affinity | default dict) "podAntiAffinity") }}
        podAntiAffinity:
          # Only preferred, so that a cluster with one worker can still place an evicted replica.
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- include "noderoll.labels" . | nindent 20 }}
        {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: noderoll
          image: {{ required "set image to the one you built from the Dockerfile" .Values.image | quote }}
          args: [daemon, --config=/etc/noderoll/daemon.yaml, --log-format=json]
          env:
            - {name: NODEROLL_JOURNAL, value: /var/lib/noderoll}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- with .Values.tokenSecret }}
            - name: NODEROLL_TOKEN
              valueFrom: {secretKeyRef: {name: {{ . | quote }}, key: token}}
            {{- end }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: http, containerPort: 8480}
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/noderoll, readOnly: true}
            - {name: journal, mountPath: /var/lib/noderoll}
            - {name: scratch, mountPath: /tmp}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ .Release.Name | quote }}}}
        - {name: journal, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}

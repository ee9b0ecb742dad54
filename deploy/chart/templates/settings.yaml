apiVersion: v1
kind: ConfigMap
metadata: {{- include "noderoll.metadata" . | nindent 2 }}
data:
  daemon.yaml: | {{- include "noderoll.settings" . | nindent 4 }}

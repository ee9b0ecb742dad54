apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "noderoll.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "noderoll.labels" . | nindent 6 }}

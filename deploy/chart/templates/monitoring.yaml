{{- /* `helm upgrade --reuse-values` leaves out the values that an earlier chart lacked. */}}
{{- $monitor := .Values.podMonitor | default dict }}
{{- $rule := .Values.prometheusRule | default dict }}
{{- $dashboard := .Values.grafanaDashboard | default dict }}
{{- if $monitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "noderoll.labelsWith" (list . $monitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "noderoll.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      # Many setups give every target a label `cluster`, which would push noderoll's own aside.
      honorLabels: true
      {{- with $monitor.interval }}
      interval: {{ . | quote }}
      {{- end }}
{{- end }}
{{- if $rule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "noderoll.labelsWith" (list . $rule.labels) | nindent 4 }}
spec: {{- .Files.Get "alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
{{- if $dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-dashboard" .Release.Name | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "noderoll.labelsWith" (list . ($dashboard.labels | default (dict "grafana_dashboard" "1"))) | nindent 4 }}
data:
  noderoll.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}

{{- define "noderoll.labels" -}}
app.kubernetes.io/name: noderoll
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and more labels. The chart's own win, since the selectors need them. */}}
{{- define "noderoll.labelsWith" -}}
{{- include "noderoll.strings" (merge (include "noderoll.labels" (first .) | fromYaml) (last . | default dict)) }}
{{- end }}

{{/* Kubernetes takes only strings as labels and annotations, and `--set a=1` gives a number. */}}
{{- define "noderoll.strings" -}}
{{- $strings := dict }}
{{- range $key, $value := . }}
{{- $_ := set $strings $key (toString $value) }}
{{- end }}
{{- toYaml $strings }}
{{- end }}

{{- define "noderoll.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "noderoll.labels" . | nindent 2 }}
{{- end }}

{{- define "noderoll.settings" -}}
{{- $_ := required "set cluster.name" .Values.cluster.name }}
{{- $_ := required "set cluster.region" .Values.cluster.region }}
{{- $cluster := deepCopy .Values.cluster }}
{{- if .Values.rollingUpgrades.enabled }}
{{- $_ := set $cluster "rollingUpgrades" (omit .Values.rollingUpgrades "enabled") }}
{{- end }}
{{- $url := required "set journalUrl to s3://BUCKET/PREFIX" .Values.journalUrl }}
{{- $fixed := dict "listen" "0.0.0.0:8480" "leaderElection" true "journalUrl" $url "clusters" (list $cluster) }}
{{- merge $fixed .Values.daemon | toYaml }}
{{- end }}

{{/* A role and its binding. With no namespace, they are the cluster's. */}}
{{- define "noderoll.grant" -}}
{{- $kind := ternary "Role" "ClusterRole" (not (empty .namespace)) }}
{{- $name := printf "%s-%s" .release.Name .name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
rules: {{- toYaml .rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name | quote }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ .release.Name | quote }}, namespace: {{ .release.Namespace | quote }}}
{{- end }}

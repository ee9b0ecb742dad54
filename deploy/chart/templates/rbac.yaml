apiVersion: v1
kind: ServiceAccount
metadata: {{- include "noderoll.metadata" . | nindent 2 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
{{- $rules := .Files.Get "rules.yaml" | fromYaml }}
{{- $namespaces := dict "nodes" "" "leases" "kube-system" "node-leases" "kube-node-lease" "events" "default" }}
{{- if .Values.rollingUpgrades.enabled }}
{{- $_ := set $namespaces "upgrades" .Values.rollingUpgrades.namespace }}
{{- end }}
{{- if (.Values.rbac | default dict).surgePods }}
{{- $_ := set $namespaces "surge-pods" "" }}
{{- end }}
{{- range $name, $namespace := $namespaces }}
{{ include "noderoll.grant" (dict "release" $.Release "name" $name "namespace" $namespace "rules" (get $rules $name)) }}
{{- end }}

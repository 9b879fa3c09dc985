{{- define "gpunode.name" -}}
{{ ternary .Release.Name (printf "%s-gpunode" .Release.Name) (contains "gpunode" .Release.Name) }}
{{- end }}

{{/* For what lies outside the release's namespace, where two releases of one name would clash. */}}
{{- define "gpunode.clusterName" -}}
{{ include "gpunode.name" . }}.{{ .Release.Namespace }}
{{- end }}

{{- define "gpunode.selector" -}}
app.kubernetes.io/name: gpunode
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpunode.labels" -}}
{{ include "gpunode.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Not empty if a repair may drain its Node. */}}
{{- define "gpunode.drains" -}}
{{- $mayDisrupt := contains "disrupt" (lower (toString .Values.settings.gpu_allow)) }}
{{- if and .Values.repair.rules $mayDisrupt (ne (toString .Values.settings.gpu_drain) "false") }}yes{{ end }}
{{- end }}

{{/* The settings as JSON, or nothing if there are none. */}}
{{- define "gpunode.settings" -}}
{{- range list "gpu_kubeconfig" "gpu_kube_context" "gpu_plan" "gpu_templates" }}
{{- if hasKey $.Values.settings . }}
{{- fail (printf "settings.%s cannot be used, since the pod has none of your files. It uses its own account, and takes templates from templatesConfigMap." .) }}
{{- end }}
{{- end }}
{{- $settings := deepCopy .Values.settings }}
{{- if .Values.templatesConfigMap }}
{{- $_ := set $settings "gpu_templates" "/etc/gpunode/templates" }}
{{- end }}
{{- if $settings }}{{ toRawJson $settings }}{{ end }}
{{- end }}

{{/* A binding of the role of this kind and name to the pods' account. */}}
{{- define "gpunode.binding" -}}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "gpunode.name" .top }}
    namespace: {{ .top.Release.Namespace | quote }}
{{- end }}

{{- if hasPrefix "system-" .Values.priorityClassName }}
# GKE admits a pod of such a class only where a quota names the class. This one limits nothing.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "gpunode.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpunode.labels" . | nindent 4 }}
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}]}
{{- end }}

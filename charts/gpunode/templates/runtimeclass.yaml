{{- with .Values.runtimeClass.handler }}
apiVersion: node.k8s.io/v1
kind: RuntimeClass
metadata:
  name: {{ include "gpunode.clusterName" $ }}
  labels: {{- include "gpunode.labels" $ | nindent 4 }}
handler: {{ quote . }}
{{- end }}

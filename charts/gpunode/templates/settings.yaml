{{- with include "gpunode.settings" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "gpunode.name" $ }}-values
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "gpunode.labels" $ | nindent 4 }}
data:
  settings.json: {{ b64enc . }}
{{- end }}

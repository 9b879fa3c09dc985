{{- $name := include "gpunode.name" . }}
{{- $clusterName := include "gpunode.clusterName" . }}
{{- $labels := include "gpunode.labels" . | nindent 4 }}
{{- $drains := include "gpunode.drains" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $clusterName }}
  labels: {{- $labels }}
rules:
  - {apiGroups: [""], resources: [nodes/status], verbs: [get, patch]}
  {{- if or .Values.startupTaint $drains }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if .Values.repair.rules }}
  # A control-plane Node looks up its peers before it is repaired.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  {{- end }}
  {{- if $drains }}
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- $labels }}
{{ include "gpunode.binding" (dict "top" . "kind" "ClusterRole" "name" $clusterName) }}
---
# Kubernetes keeps the events of Nodes in the namespace "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $clusterName }}
  namespace: default
  labels: {{- $labels }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $clusterName }}
  namespace: default
  labels: {{- $labels }}
{{ include "gpunode.binding" (dict "top" . "kind" "Role" "name" $clusterName) }}
{{- if .Values.repair.rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [gpunode-repair]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- $labels }}
{{ include "gpunode.binding" (dict "top" . "kind" "Role" "name" $name) }}
{{- end }}

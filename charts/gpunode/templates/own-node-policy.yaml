{{- if and .Values.limitToOwnNode (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $clusterName := include "gpunode.clusterName" . }}
# RBAC cannot limit a pod to its own Node, but the pod's token names that Node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $clusterName }}
  labels: {{- include "gpunode.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes, nodes/status]}
  matchConditions:
    - name: is-the-watch
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "gpunode.name" . }}"
  validations:
    - expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: A pod of gpunode watch may write only to its own Node.
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $clusterName }}
  labels: {{- include "gpunode.labels" . | nindent 4 }}
spec:
  policyName: {{ $clusterName }}
  validationActions: [Deny]
{{- end }}

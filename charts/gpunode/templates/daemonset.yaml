{{- $name := include "gpunode.name" . }}
{{- $settings := include "gpunode.settings" . }}
{{- $repository := required "Set image.repository. No image is published, so build the repository's Containerfile and push it to your registry." .Values.image.repository }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gpunode.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpunode.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  template:
    metadata:
      labels:
        {{- include "gpunode.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $name }}
      hostPID: true
      hostNetwork: true
      enableServiceLinks: false
      priorityClassName: {{ .Values.priorityClassName | quote }}
      {{- if .Values.runtimeClass.handler }}
      runtimeClassName: {{ include "gpunode.clusterName" . }}
      {{- end }}
      {{- if .Values.repair.rules }}
      # A pod that is told to end finishes its repair first. Otherwise it ends at once.
      terminationGracePeriodSeconds: {{ add 1800 (.Values.settings.gpu_drain_timeout | default 300) }}
      {{- end }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      {{- if or .Values.nodeSelector .Values.affinity }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      affinity: {{- toYaml .Values.affinity | nindent 8 }}
      {{- else }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: nvidia.com/gpu.present, operator: In, values: ["true"]}]
              {{- range list "10de" "0300_10de" "0302_10de" }}
              - matchExpressions: [{key: feature.node.kubernetes.io/pci-{{ . }}.present, operator: In, values: ["true"]}]
              {{- end }}
              {{- range list "kubernetes.azure.com/accelerator" "karpenter.k8s.aws/instance-gpu-manufacturer" "eks.amazonaws.com/instance-gpu-manufacturer" }}
              - matchExpressions: [{key: {{ . }}, operator: In, values: [nvidia]}]
              {{- end }}
              {{- range list "cloud.google.com/gke-accelerator" "k8s.amazonaws.com/accelerator" }}
              - matchExpressions: [{key: {{ . }}, operator: Exists}]
              {{- end }}
      {{- end }}
      containers:
        - name: watch
          image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [gpunode, watch]
          args:
            - --enter-host
            - --node=$(NODE_NAME)
            - --interval={{ int .Values.intervalSeconds }}
            - --heartbeat={{ int .Values.heartbeatSeconds }}
            - "--listen=[{{ .Values.metrics.address | default "$(NODE_ADDRESS)" }}]:{{ int .Values.metrics.port }}"
            {{- if $settings }}
            - --settings=/etc/gpunode/values/settings.json
            {{- end }}
            {{- if .Values.settingsSecret }}
            - --settings=/etc/gpunode/secret/settings.yaml
            {{- end }}
            {{- with .Values.startupTaint }}
            - --lift-taint={{ . }}
            {{- end }}
            {{- with .Values.repair.rules }}
            - --repair={{ join "," . }}
            {{- end }}
          env:
            # Tells gpunode that this pod uses no GPU, though a privileged pod has their devices.
            - {name: GPUNODE_WATCH, value: "1"}
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
          ports:
            - name: metrics
              containerPort: {{ int .Values.metrics.port }}
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
              {{- if not (has .Values.metrics.address (list "" "0.0.0.0" "::")) }}
              host: {{ .Values.metrics.address | quote }}
              {{- end }}
            initialDelaySeconds: 30
            periodSeconds: 60
            timeoutSeconds: 20
          securityContext:
            privileged: true
            runAsUser: 0
            readOnlyRootFilesystem: true
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if $settings }}
            - {name: values, mountPath: /etc/gpunode/values, readOnly: true}
            {{- end }}
            {{- if .Values.settingsSecret }}
            - {name: secret, mountPath: /etc/gpunode/secret, readOnly: true}
            {{- end }}
            {{- if .Values.templatesConfigMap }}
            - {name: templates, mountPath: /etc/gpunode/templates, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if $settings }}
        - {name: values, secret: {secretName: {{ $name }}-values, defaultMode: 256}}
        {{- end }}
        {{- with .Values.settingsSecret }}
        - {name: secret, secret: {secretName: {{ quote . }}, defaultMode: 256}}
        {{- end }}
        {{- with .Values.templatesConfigMap }}
        - {name: templates, configMap: {name: {{ quote . }}}}
        {{- end }}

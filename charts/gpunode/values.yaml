image:
  # Required. No image is published, so build the repository's Containerfile and push it to your registry.
  repository: ""
  # The chart's appVersion if empty.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

intervalSeconds: 60
# Between two writes of a condition that has not changed.
heartbeatSeconds: 300

# gpu_ settings, such as `gpu_count: 8`. They are kept in a Secret.
settings: {}
# A Secret of your own, for settings that must not be in these values. Its key settings.yaml holds more
# gpu_ settings, which win. gpu_allow belongs above, since the RBAC is made from it.
settingsSecret: ""
# A ConfigMap that holds the files of gpu_templates.
templatesConfigMap: ""

# The key of a taint that new Nodes start with. It is lifted once `verify` passes on the Node.
startupTaint: ""

repair:
  # The rules to fix, such as runtime-not-registered. With none, no host is changed.
  rules: []

metrics:
  # The pod is on the host's network. With no address, it listens on the Node's own.
  address: ""
  port: 9835

# Lets each pod write only to its own Node, by a ValidatingAdmissionPolicy. It needs Kubernetes 1.30.
limitToOwnNode: true

runtimeClass:
  # With a handler, such as runc, the pod gets a RuntimeClass of its own, and so starts where the
  # default runtime is broken. Every Node's engine must have that handler.
  handler: ""

# With neither of these two, the pods go to the Nodes that NVIDIA's, Node Feature Discovery's or a cloud's
# labels mark as having a GPU.
nodeSelector: {}
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
maxUnavailable: 10%
podAnnotations: {}
podLabels: {}

# What a check runs on the host counts towards these too.
resources:
  requests:
    cpu: 20m
    memory: 150Mi
  limits:
    memory: 1Gi

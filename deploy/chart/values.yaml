# The image that you built from the Dockerfile, with its tag. Required.
image: ""
# s3://BUCKET/PREFIX. Required: a pod's disk dies with the node that it replaces.
journalUrl: ""

# One entry of the daemon's `clusters`, with any of its keys.
cluster:
  # As in the groups' tags. Required.
  name: ""
  # Required.
  region: ""
  auto: false

# More of the daemon's settings, such as webhooks or driftInterval.
daemon: {}

rollingUpgrades:
  enabled: true
  # Empty serves every namespace.
  namespace: ""
  # Whoever can create a RollingUpgrade could then run commands with the daemon's credentials.
  allowScripts: false

# A Secret whose key `token` is the API's token. With none, each replica makes its own.
tokenSecret: ""

rbac:
  # Grants `patch` on pods, which the `surgePods` setting needs. It also allows changing the image of any pod.
  surgePods: false

serviceAccount:
  # For IRSA, eks.amazonaws.com/role-arn. Pod Identity needs none.
  annotations: {}

replicas: 2
resources:
  requests: {cpu: 50m, memory: 128Mi}
imagePullSecrets: []
podAnnotations: {}
podLabels: {}

# For hooks, a webhook's URL or a token for Prometheus. Each is as in a pod's spec.
env: []
envFrom: []
extraVolumes: []
extraVolumeMounts: []

priorityClassName: ""
nodeSelector: {}
tolerations: []
# The replicas prefer different nodes, unless this has a podAntiAffinity of its own.
affinity: {}
topologySpreadConstraints: []

# These two need the Prometheus operator. `labels` are those by which your Prometheus selects them.
podMonitor:
  enabled: false
  interval: ""
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap with dashboard.json, for Grafana's sidecar.
grafanaDashboard:
  enabled: false
  # Empty means grafana_dashboard: "1".
  labels: {}

# Required: an image that you built from the Containerfile and pushed, with its tag or digest.
image: ""
imagePullSecrets: []

# Both the pod's limit and --max-memory.
memory: 1Gi
# Only a request. A limit would slow kchurn just when the cluster is busiest.
cpu: 100m

# In a cluster whose pods have only IPv6 addresses, use "[::]".
host: 0.0.0.0
port: 9747

# none, metadata or digest, as for --secrets. Either of the last two lets the role read every Secret.
secrets: none
# As --sample-requests, with the right that it needs.
sampleRequests: false
# More flags for `kchurn serve`, such as --redact or --allow=fight:shop/web.
args: []

recorder:
  enabled: true
  # The volume's size. Recordings take up to four fifths of it.
  volumeGiB: 5
  # If false, the volume is an emptyDir, which is lost with the pod.
  persistent: true
  # Empty for the cluster's default.
  storageClass: ""

# The role covers every API group that the cluster serves when Helm installs or upgrades the release.
role:
  # Groups to cover too: those that are installed later, or all custom ones under `helm template`.
  extraGroups: []
  # Groups that it must not read. Give their resources to --exclude too.
  excludeGroups: []

# Both need the Prometheus Operator. `labels` are those by which your Prometheus selects them.
serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}

nodeSelector: {}
tolerations: []
priorityClassName: ""

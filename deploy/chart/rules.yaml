# What the daemon asks of Kubernetes. docs/rbac.yaml gives the reasons.
nodes:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments, statefulsets, replicasets], verbs: [list, watch]}
  - {apiGroups: [""], resources: [services, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [""], resources: [persistentvolumes], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  - {nonResourceURLs: [/readyz, /version], verbs: [get]}
surge-pods:
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
leases:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [noderoll, noderoll-leader]
    verbs: [get, update, delete]
node-leases:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
events:
  - {apiGroups: [""], resources: [events], verbs: [create]}
upgrades:
  - {apiGroups: [upgrademgr.keikoproj.io], resources: [rollingupgrades], verbs: [list, patch]}
  - {apiGroups: [upgrademgr.keikoproj.io], resources: [rollingupgrades/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}

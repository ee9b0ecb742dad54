# What noderoll asks of Kubernetes; --surge-pods also needs rbac-surge-pods.yaml. The end-to-end tests run under
# exactly these roles.
# To run it as a person or a CI role instead, add that subject to each binding.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: noderoll
  namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderoll
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  # How many pods a workload wants, and why it cannot create one.
  - apiGroups: [apps]
    resources: [deployments, statefulsets, replicasets]
    verbs: [list, watch]
  # Whether a pod can safely run beside its successor.
  - apiGroups: [""]
    resources: [services, persistentvolumeclaims]
    verbs: [list, watch]
  # For preflight, which warns of pods that a volume ties to a zone.
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [list]
  # Events go on Nodes and RollingUpgrades.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Its UID tells this cluster from every other.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - nonResourceURLs: [/readyz, /version]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderoll
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: noderoll
subjects:
  - kind: ServiceAccount
    name: noderoll
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderoll
  namespace: kube-system
rules:
  # Kubernetes cannot limit `create` by name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [noderoll]
    verbs: [get, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderoll
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: noderoll
subjects:
  - kind: ServiceAccount
    name: noderoll
    namespace: kube-system
---
# A control-plane member counts as up only while its kubelet renews its Lease.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderoll
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderoll
  namespace: kube-node-lease
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: noderoll
subjects:
  - kind: ServiceAccount
    name: noderoll
    namespace: kube-system

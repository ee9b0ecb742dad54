# Only for --surge-pods, which removes one label of a pod and puts it back. It is a role of its own because
# Kubernetes cannot limit `patch` to labels: whoever has it can also change the image of any pod.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderoll-surge-pods
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderoll-surge-pods
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: noderoll-surge-pods
subjects:
  - kind: ServiceAccount
    name: noderoll
    namespace: kube-system

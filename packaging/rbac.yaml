# Everything that proxmox-ccm may do in a cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: proxmox-ccm
  namespace: kube-system
---
# A token that does not expire. Delete this Secret to revoke it.
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: proxmox-ccm-token
  namespace: kube-system
  annotations:
    kubernetes.io/service-account.name: proxmox-ccm
---
# Nodes are initialised, labelled, tainted and deleted.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proxmox-ccm
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: proxmox-ccm
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proxmox-ccm}
subjects:
  - {kind: ServiceAccount, name: proxmox-ccm, namespace: kube-system}
---
# Events about Nodes live in the namespace "default".
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: proxmox-ccm-events
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: proxmox-ccm-events
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: proxmox-ccm-events}
subjects:
  - {kind: ServiceAccount, name: proxmox-ccm, namespace: kube-system}
---
# A kubelet's heartbeat tells a sick Node from a silent one.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: proxmox-ccm-heartbeats
  namespace: kube-node-lease
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: proxmox-ccm-heartbeats
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: proxmox-ccm-heartbeats}
subjects:
  - {kind: ServiceAccount, name: proxmox-ccm, namespace: kube-system}
---
# One instance leads. Kubernetes cannot limit "create" to one name.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: proxmox-ccm-election
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [cloud-controller-manager-proxmox]
    verbs: [get, watch, update]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: proxmox-ccm-election
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: proxmox-ccm-election}
subjects:
  - {kind: ServiceAccount, name: proxmox-ccm, namespace: kube-system}

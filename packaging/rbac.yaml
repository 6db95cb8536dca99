# The account of proxmox-ccm, and the rights that its config needs.
# Those of a feature that is off are there as comments.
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

# With `drain: {}` in the config:
#---
## A drain lists a Node's Pods, and evicts them as far as their budgets allow.
#apiVersion: rbac.authorization.k8s.io/v1
#kind: ClusterRole
#metadata:
#  name: proxmox-ccm-drain
#rules:
#  - apiGroups: [""]
#    resources: [pods]
#    verbs: [list]
#  - apiGroups: [""]
#    resources: [pods/eviction]
#    verbs: [create]
#---
#apiVersion: rbac.authorization.k8s.io/v1
#kind: ClusterRoleBinding
#metadata:
#  name: proxmox-ccm-drain
#roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proxmox-ccm-drain}
#subjects:
#  - {kind: ServiceAccount, name: proxmox-ccm, namespace: kube-system}

# With `certificates: {approve: true}` in the config:
#---
## Kubelets' serving certificates are approved, unless they name a Service's address.
#apiVersion: rbac.authorization.k8s.io/v1
#kind: ClusterRole
#metadata:
#  name: proxmox-ccm-certificates
#rules:
#  - apiGroups: [certificates.k8s.io]
#    resources: [certificatesigningrequests]
#    verbs: [get, list, watch]
#  - apiGroups: [certificates.k8s.io]
#    resources: [certificatesigningrequests/approval]
#    verbs: [update]
#  - apiGroups: [certificates.k8s.io]
#    resources: [signers]
#    resourceNames: [kubernetes.io/kubelet-serving]
#    verbs: [approve]
#  - apiGroups: [networking.k8s.io]
#    resources: [servicecidrs]
#    verbs: [list]
#  - apiGroups: [""]
#    resources: [services]
#    verbs: [list]
#---
#apiVersion: rbac.authorization.k8s.io/v1
#kind: ClusterRoleBinding
#metadata:
#  name: proxmox-ccm-certificates
#roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proxmox-ccm-certificates}
#subjects:
#  - {kind: ServiceAccount, name: proxmox-ccm, namespace: kube-system}

# With `certificates: {approve: true}` in the config:
#---
## No worker gets a certificate for an address of the API server.
#apiVersion: rbac.authorization.k8s.io/v1
#kind: Role
#metadata:
#  name: proxmox-ccm-api-addresses
#  namespace: default
#rules:
#  - apiGroups: [""]
#    resources: [services]
#    resourceNames: [kubernetes]
#    verbs: [get]
#  - apiGroups: [discovery.k8s.io]
#    resources: [endpointslices]
#    resourceNames: [kubernetes]
#    verbs: [get]
#---
#apiVersion: rbac.authorization.k8s.io/v1
#kind: RoleBinding
#metadata:
#  name: proxmox-ccm-api-addresses
#  namespace: default
#roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: proxmox-ccm-api-addresses}
#subjects:
#  - {kind: ServiceAccount, name: proxmox-ccm, namespace: kube-system}

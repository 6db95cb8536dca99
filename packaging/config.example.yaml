# The config of proxmox-ccm, read from /etc/proxmox-ccm/config.yaml.
# `proxmox-ccm setup proxmox` writes one for you; `proxmox-ccm check --offline` tests one.
# To use an optional key, remove the '#' in front of it.

# One entry for each Proxmox cluster or standalone host.
clusters:
  # The region is part of each Node's providerID, which cannot change: choose it once.
  - region: cluster-1
    url: https://pve1.example:8006
    # More hosts of the same cluster, for when the first is down.
    urls:
      - https://pve2.example:8006
      - https://pve3.example:8006

    # An API token that may read the VMs. token_secret takes the secret itself instead.
    token_id: kubernetes@pve!ccm
    token_secret_file: /etc/proxmox-ccm/token

    # A copy of /etc/pve/pve-root-ca.pem. Leave it out if the system trusts the hosts' certificates.
    ca_file: /etc/proxmox-ccm/pve-root-ca.pem
    # SHA-256 fingerprints of host certificates, in place of ca_file or beside it.
    #fingerprints:
    #  - "00:11:22:33:44:55:66:77:88:99:AA:BB:CC:DD:EE:FF:00:11:22:33:44:55:66:77:88:99:AA:BB:CC:DD:EE:FF"

    # A Node's zone is its host's name unless it is mapped here. Proxmox CSI needs the host's name.
    # `zone` is for every host that `zones` does not name.
    #zone: main
    #zones:
    #  pve1: rack-a
    #  pve2: rack-b

features:
  # default writes proxmox://REGION/VMID; capmox writes proxmox://UUID, for Cluster API.
  provider: default
  # Use the host's HA group as the zone.
  ha_group: false
  # Change the standard zone label when a VM moves to another zone.
  follow_migration: true
  # Take over the labels that someone else has set, except the instance type.
  force_update_labels: false
  # Give a providerID to Nodes that joined without --cloud-provider=external.
  adopt_nodes: false

  network:
    # default asks the guest agent only if the kubelet has no --node-ip; qemu and auto also add ExternalIPs.
    mode: default
    # Discovered addresses in these ranges are ExternalIPs. A range after '!' is left off the Node.
    #external_ip_cidrs: ["203.0.113.0/24", "!198.51.100.0/24"]
    # Discovered addresses in these ranges come first.
    #ip_sort_order: ["192.0.2.0/24", "2001:db8::/32"]
    ipv6_support_disabled: false

  # Labels and taints for the Nodes whose VM has a tag.
  #tags:
  #  gpu:
  #    labels:
  #      node-role.kubernetes.io/gpu: ""
  #    taints: ["nvidia.com/gpu=true:NoSchedule"]

lifecycle:
  # Delete a Node once its kubelet is silent and its VM is proven gone.
  delete_nodes: true
  max_deletions_per_minute: 10
  # Free a Node's Pods and volumes once its VM has been stopped for this long.
  #out_of_service_after: 2m
  # Do the same where Proxmox HA's watchdog must have reset the Node's host.
  out_of_service_when_fenced: false

# Move Pods away before a host goes down. For the rights that this takes, run
# `proxmox-ccm setup kubernetes --admin-kubeconfig FILE --apply` again.
#drain:
#  on_shutdown: true
#  on_maintenance: true
#  timeout: 3m

# Approve the kubelets' serving certificates, for metrics-server. This takes rights too, from the same command.
#certificates:
#  approve: true
#  addresses: unclaimed
#  deny_cidrs: ["192.0.2.240/28"]

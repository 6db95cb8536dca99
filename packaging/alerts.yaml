# Example Prometheus rules. They expect one scrape job for each Kubernetes cluster, with a name
# that starts with "proxmox-ccm", and all of that cluster's instances as its targets. Each command
# covers every instance on its machine.
groups:
  - name: proxmox-ccm
    rules:
      - alert: ProxmoxCcmNoLeader
        expr: |
          max by (job) (up{job=~"proxmox-ccm.*"})
            unless max by (job) (proxmox_ccm_leader) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No instance of {{ $labels.job }} leads, so new Nodes stay uninitialized.
          description: Run `systemctl status 'proxmox-ccm*'` on its hosts.

      - alert: ProxmoxCcmInstanceDown
        expr: up{job=~"proxmox-ccm.*"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: Run `systemctl status 'proxmox-ccm*'` there.

      - alert: ProxmoxCcmKubernetesDown
        expr: proxmox_ccm_kubernetes_up == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the Kubernetes API."
          description: The remedy is in `journalctl -e -u 'proxmox-ccm*'` there.

      # A standby asks Proxmox only once an hour, so its reading may be old.
      - alert: ProxmoxCcmRegionDown
        expr: proxmox_ccm_region_up == 0 and on (job, instance) proxmox_ccm_leader == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use Proxmox in region {{ $labels.region }}."
          description: Its Nodes are left as they are. The remedy is in `journalctl -e -u 'proxmox-ccm*'` there.

      # Longer than a reboot takes. A host that was drained has 35 minutes more.
      - alert: ProxmoxCcmHostOffline
        expr: max by (job, region, host) (proxmox_ccm_offline_host_nodes) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Host {{ $labels.host }} in {{ $labels.region }} is offline, with {{ $value }} Node(s)."
          description: >-
            If it is powered off, `proxmox-ccm confirm-down {{ $labels.region }}/{{ $labels.host }}`
            frees their Pods.

      # Longer than a host's maintenance usually takes, during which HA stacks its guests.
      - alert: ProxmoxCcmHostCritical
        expr: max by (job, region, host) (proxmox_ccm_host_critical) == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The control plane of {{ $labels.job }} would stop with host {{ $labels.host }}."
          description: Migrate a control-plane VM to another host. `proxmox-ccm hosts` shows the spread.

      - alert: ProxmoxCcmDrainBlocked
        expr: max by (job) (proxmox_ccm_drain_blocked_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} cannot drain {{ $value }} Node(s) on a host in maintenance."
          description: Do not switch it off yet. See `kubectl get events --field-selector reason=DrainBlocked`.

      - alert: ProxmoxCcmNodesOutOfService
        expr: max by (job) (proxmox_ccm_out_of_service_nodes) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has had {{ $value }} Node(s) out of service for an hour."
          description: The taint goes when their VMs run again. `proxmox-ccm hosts` shows which host is offline.

      - alert: ProxmoxCcmCertificateWaiting
        expr: max by (job) (proxmox_ccm_certificate_requests_pending) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} kubelet(s) waiting for a serving certificate."
          description: The reasons are in `kubectl get events --field-selector type=Warning,involvedObject.kind=Node`.

      - alert: ProxmoxCcmReloadFailed
        expr: proxmox_ccm_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on old settings, and may not survive a restart."
          description: The mistake is in `journalctl -e -u 'proxmox-ccm*'` there. Mend the file and reload.

      - alert: ProxmoxCcmNodesNeedAttention
        expr: proxmox_ccm_nodes{state=~"uninitialized|stale|held_back|no_address"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} Node(s) in state {{ $labels.state }}."
          description: The reasons are in `kubectl get events --field-selector type=Warning,involvedObject.kind=Node`.

      - alert: ProxmoxCcmCordonOutlivesDrain
        expr: proxmox_ccm_cordons{cause="over"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has {{ $value }} Node(s) still cordoned after a drain."
          description: They are uncordoned once they are Ready. Check that their VMs have started.

      - alert: ProxmoxCcmLongDrain
        expr: max by (job, cause) (proxmox_ccm_cordons{cause!="over"}) > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has had {{ $value }} Node(s) drained for a day."
          description: If the host's maintenance is over, end that mode or run `proxmox-ccm undrain HOST`.

      - alert: ProxmoxCcmManyDeletions
        expr: sum by (job) (increase(proxmox_ccm_node_deletions_total[15m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} deleted more than 10 Nodes in 15 minutes."
          description: Their guests were gone. The journal has the proof for each.

# For `promtool test rules`. The job proxmox-ccm is healthy, so every alert is about another job.
rule_files: [../../../packaging/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'proxmox_ccm_cordons{job="proxmox-ccm",cause="shutdown"}', values: 0x1400 1x100}
      - {series: 'proxmox_ccm_cordons{job="proxmox-ccm",cause="over"}', values: 0x1495 1x5}
      - {series: 'proxmox_ccm_cordons{job="proxmox-ccm-left",cause="command"}', values: 1x1500}
      - {series: 'proxmox_ccm_cordons{job="proxmox-ccm-stuck",cause="over"}', values: 1x1500}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 25h
        exp_samples:
          - {labels: '{alertname="ProxmoxCcmLongDrain",job="proxmox-ccm-left"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmCordonOutlivesDrain",job="proxmox-ccm-stuck"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'up{job="proxmox-ccm",instance="leader"}', values: 1x20}
      - {series: 'up{job="proxmox-ccm",instance="standby"}', values: 1x20}
      - {series: 'proxmox_ccm_leader{job="proxmox-ccm",instance="leader"}', values: 1x20}
      - {series: 'proxmox_ccm_leader{job="proxmox-ccm",instance="standby"}', values: 0x20}
      - {series: 'proxmox_ccm_region_up{job="proxmox-ccm",instance="standby"}', values: 0x20}
      - {series: 'proxmox_ccm_kubernetes_up{job="proxmox-ccm"}', values: 1x20}
      - {series: 'proxmox_ccm_reload_failed{job="proxmox-ccm"}', values: 0x20}
      - {series: 'proxmox_ccm_nodes{job="proxmox-ccm",state="ok"}', values: 12x20}
      - {series: 'proxmox_ccm_nodes{job="proxmox-ccm",state="stale"}', values: 0x20}
      - {series: 'proxmox_ccm_node_deletions_total{job="proxmox-ccm"}', values: 0x10 3x9}

      - {series: 'up{job="proxmox-ccm-dead",instance="a"}', values: 0x20}

      - {series: 'up{job="proxmox-ccm-idle",instance="a"}', values: 1x20}
      - {series: 'proxmox_ccm_leader{job="proxmox-ccm-idle",instance="a"}', values: 0x20}
      - {series: 'proxmox_ccm_kubernetes_up{job="proxmox-ccm-idle"}', values: 0x20}

      - {series: 'proxmox_ccm_leader{job="proxmox-ccm-ill",instance="a"}', values: 1x20}
      - {series: 'proxmox_ccm_region_up{job="proxmox-ccm-ill",instance="a"}', values: 0x20}
      - {series: 'proxmox_ccm_offline_host_nodes{job="proxmox-ccm-ill",region="r",host="h"}', values: 2x20}
      - {series: 'proxmox_ccm_reload_failed{job="proxmox-ccm-ill"}', values: 1x20}
      - {series: 'proxmox_ccm_nodes{job="proxmox-ccm-ill",state="stale"}', values: 1x20}
      - {series: 'proxmox_ccm_node_deletions_total{job="proxmox-ccm-ill"}', values: 0+1x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ProxmoxCcmNoLeader",job="proxmox-ccm-dead"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmInstanceDown",job="proxmox-ccm-dead"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmNoLeader",job="proxmox-ccm-idle"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmKubernetesDown",job="proxmox-ccm-idle"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmRegionDown",job="proxmox-ccm-ill"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmHostOffline",job="proxmox-ccm-ill"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmReloadFailed",job="proxmox-ccm-ill"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmNodesNeedAttention",job="proxmox-ccm-ill"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmManyDeletions",job="proxmox-ccm-ill"}', value: 1}

  - interval: 1m
    input_series:
      - {series: 'proxmox_ccm_host_critical{job="proxmox-ccm",region="r",host="h"}', values: 0x60 1x30}
      - {series: 'proxmox_ccm_certificate_requests_pending{job="proxmox-ccm"}', values: 0x85 1x5}
      - {series: 'proxmox_ccm_drain_blocked_nodes{job="proxmox-ccm"}', values: 0x85 1x5}
      - {series: 'proxmox_ccm_out_of_service_nodes{job="proxmox-ccm"}', values: 0x60 1x30}
      - {series: 'proxmox_ccm_drain_blocked_nodes{job="proxmox-ccm-ill"}', values: 1x90}
      - {series: 'proxmox_ccm_out_of_service_nodes{job="proxmox-ccm-ill"}', values: 1x90}
      - {series: 'proxmox_ccm_host_critical{job="proxmox-ccm-ill",region="r",host="h"}', values: 1x90}
      - {series: 'proxmox_ccm_certificate_requests_pending{job="proxmox-ccm-ill"}', values: 1x90}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="ProxmoxCcmHostCritical",job="proxmox-ccm-ill"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmCertificateWaiting",job="proxmox-ccm-ill"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmDrainBlocked",job="proxmox-ccm-ill"}', value: 1}
          - {labels: '{alertname="ProxmoxCcmNodesOutOfService",job="proxmox-ccm-ill"}', value: 1}

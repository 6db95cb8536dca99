//! The flags of Kubernetes' cloud-provider framework that have no meaning here.

use std::collections::BTreeMap;

/// These need no value.
pub const SWITCHES: &str = "\
    add-dir-header allocate-node-cidrs allow-untagged-cloud alsologtostderr \
    authentication-skip-lookup authentication-tolerate-lookup-failure configure-cloud-routes \
    contention-profiling disable-http2-serving enable-leader-migration log-json-split-stream \
    log-text-split-stream logtostderr one-output permit-address-sharing permit-port-sharing \
    profiling skip-headers skip-log-headers use-service-account-credentials \
    webhook-disable-http2-serving";

pub const OPTIONS: &str = "\
    allow-metric-labels allow-metric-labels-manifest authentication-kubeconfig \
    authentication-token-webhook-cache-ttl authorization-always-allow-paths \
    authorization-kubeconfig authorization-webhook-cache-authorized-ttl \
    authorization-webhook-cache-unauthorized-ttl bind-address cert-dir cidr-allocator-type \
    client-ca-file cloud-provider cluster-cidr cluster-name concurrent-node-status-updates \
    concurrent-node-syncs concurrent-service-syncs controller-start-interval disabled-metrics \
    emulated-version external-cloud-volume-plugin feature-gates http2-max-streams-per-connection \
    kube-api-burst kube-api-content-type kube-api-qps leader-elect-resource-lock \
    leader-migration-config log-backtrace-at log-dir log-file log-file-max-size \
    log-flush-frequency log-json-info-buffer-size log-text-info-buffer-size logging-format master \
    min-resync-period node-monitor-period node-status-update-frequency node-sync-period \
    requestheader-allowed-names requestheader-client-ca-file requestheader-extra-headers-prefix \
    requestheader-group-headers requestheader-uid-headers requestheader-username-headers \
    route-reconciliation-period secure-port show-hidden-metrics-for-version stderrthreshold \
    tls-cert-file tls-cipher-suites tls-curve-preferences tls-min-version tls-private-key-file \
    tls-sni-cert-key vmodule webhook-bind-address webhook-cert-dir webhook-secure-port \
    webhook-tls-cert-file webhook-tls-cipher-suites webhook-tls-curve-preferences \
    webhook-tls-min-version webhook-tls-private-key-file webhook-tls-sni-cert-key webhooks";

/// One notice for all the flags that are ignored, or an error for one that must not be.
pub fn notices(given: &BTreeMap<&str, &str>) -> Result<Vec<String>, String> {
    let mut ignored = Vec::new();
    for (&name, &value) in given {
        let refusal = match (name, value) {
            ("cloud-provider", "proxmox") | ("leader-elect-resource-lock", "leases") => continue,
            ("cloud-provider", _) => {
                "only proxmox is served here; write --cloud-provider=proxmox \
                 (`external` is the kubelet's setting)"
            }
            ("leader-elect-resource-lock", _) => "the only lock is a Lease; write leases",
            ("master", server) if !server.is_empty() => {
                "not supported; put the API server's address in the kubeconfig, as `server:`"
            }
            ("enable-leader-migration", "true") => {
                "not supported; remove it, and share one Lease through \
                 --leader-elect-resource-name"
            }
            _ => {
                ignored.push(format!("--{name}"));
                continue;
            }
        };
        return Err(format!("--{name}: {refusal}"));
    }
    if ignored.is_empty() {
        return Ok(Vec::new());
    }
    let mut notice = format!(
        "ignoring flags with no meaning here: {}",
        ignored.join(", ")
    );
    if given.contains_key("secure-port") {
        notice.push_str(" (health and metrics are served on --metrics-address)");
    }
    Ok(vec![notice])
}

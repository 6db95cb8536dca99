//! What each key means.

use std::time::Duration;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::*;
use crate::model::{Effect, Secret, Taint};

fn lab() -> Cluster {
    Cluster {
        region: "lab".parse().unwrap(),
        urls: vec!["https://pve.example:8006/api2/json".into()],
        credentials: Credentials::Token {
            id: "k8s@pve!ccm".into(),
            secret: Secret::new(SECRET),
        },
        trust: Trust::System,
        zones: [].into(),
    }
}

#[test]
fn a_minimal_file_gets_the_defaults() {
    let expected = Config {
        clusters: vec![lab()],
        ..Config::default()
    };
    assert_eq!(config(CLEAN), expected);
    assert_eq!(config(with("features:\nlifecycle:")), expected);
}

#[test]
fn an_empty_drain_section_counts_and_turns_nothing_on() {
    for section in ["drain:", "drain: {}"] {
        assert_eq!(config(with(section)).drain, Some(Draining::default()));
    }
}

#[test]
fn a_slip_that_would_let_more_certificates_through_is_refused() {
    for (key, value) in [
        ("deny_cidr", "192.0.2.0/24"),
        ("deny_cidrs", "'!192.0.2.0/24'"),
        ("deny_cidrs", "192.0.2.1"),
        ("addresses", "prooven"),
        ("addresses", ""),
    ] {
        let text = with(&format!("certificates:\n  {key}: {value}"));
        assert_refused(&text, &format!("certificates.{key}"));
    }
}

#[test]
fn every_key_is_read() {
    let text = with(&format!(
        "    urls: [https://pve2.example, https://pve.example:8006]
    ca_file: ca.pem
    fingerprints: ['{}', {}]
    zone: main
    zones: {{pve1: rack-a, 010: 1.10}}
features:
  provider: capmox
  ha_group: true
  force_update_labels: true
  adopt_nodes: true
  follow_migration: false
  network:
    mode: qemu
    external_ip_cidrs: 203.0.113.9/24,!198.51.100.0/24
    ip_sort_order: '2001:db8::/32 !192.0.2.0/25'
    ipv6_support_disabled: true
  tags:
    GPU:
      labels: {{example.com/gpu: true, lifecycle: }}
      taints: [gpu=true:NoSchedule]
lifecycle:
  delete_nodes: false
  max_deletions_per_minute: 3
  out_of_service_after: 1m30s
  out_of_service_when_fenced: true
drain:
  on_shutdown: true
  on_maintenance: true
  timeout: 15m
certificates:
  approve: true
  addresses: proven
  deny_cidrs: [192.0.2.240/28]",
        ["AB"; 32].join(":"),
        "01".repeat(32),
    ));
    let net = |text: &str| text.parse().unwrap();
    let pair = |key: &str, value: &str| (key.to_string(), value.to_string());
    let gpu = TagRule {
        labels: [pair("example.com/gpu", "true"), pair("lifecycle", "")].into(),
        taints: vec![Taint::new("gpu", "true", Effect::NoSchedule)],
    };
    let expected = Config {
        clusters: vec![Cluster {
            urls: vec![
                "https://pve.example:8006/api2/json".into(),
                "https://pve2.example/api2/json".into(),
            ],
            trust: Trust::Own {
                roots: vec![CertificateDer::from_pem_slice(CA.as_bytes()).unwrap()],
                fingerprints: vec![[0xab; 32], [1; 32]],
            },
            zones: [
                pair("pve1", "rack-a"),
                pair("010", "1.10"),
                pair("*", "main"),
            ]
            .into(),
            ..lab()
        }],
        features: Features {
            provider: Provider::Capmox,
            ha_group: true,
            force_update_labels: true,
            adopt_nodes: true,
            follow_migration: false,
            network: Network {
                discover: true,
                external: vec![net("203.0.113.0/24")],
                sort_order: vec![net("2001:db8::/32")],
                hidden: vec![net("198.51.100.0/24"), net("192.0.2.0/25")],
                ipv6_disabled: true,
            },
            tags: [("gpu".into(), gpu)].into(),
        },
        lifecycle: Lifecycle {
            delete_nodes: false,
            max_deletions_per_minute: 3,
            out_of_service_after: Some(Duration::from_secs(90)),
            out_of_service_when_fenced: true,
        },
        drain: Some(Draining {
            on_shutdown: true,
            on_maintenance: true,
            timeout: Duration::from_secs(900),
        }),
        certificates: Certificates {
            approve: true,
            proven_only: true,
            deny: vec![net("192.0.2.240/28")],
        },
        controllers: Controllers::default(),
    };
    assert_eq!(config(text), expected);
}

#[test]
fn a_region_stays_as_typed_even_through_a_merge() {
    for region in ["1.10", "007", "0x1F", "1e3", "True", "no", "1_000"] {
        let merged = CLEAN.replace("region: lab", "<<: *shared");
        let text = format!("x-shared: &shared {{region: {region}}}\n{merged}");
        assert_eq!(config(text).clusters[0].region.as_str(), region);
    }
}

#[test]
fn a_url_keeps_its_port_and_prefix() {
    for (typed, origin) in [
        ("https://pve.example:8006", "https://pve.example:8006"),
        ("https://pve.example/api2/json/", "https://pve.example"),
        ("https://pve.example//api2/json", "https://pve.example"),
        ("HTTPS://pve.example/api2", "https://pve.example"),
        ("https://pve.example/a/b/", "https://pve.example/a/b"),
        ("https://pve.example/a/api2/json", "https://pve.example/a"),
        ("https://[::1]:8006/#v1:0:=qemu", "https://[::1]:8006"),
    ] {
        let text = CLEAN.replace("https://pve.example:8006/api2/json", typed);
        let expected = [format!("{origin}/api2/json")];
        assert_eq!(config(text).clusters[0].urls, expected);
    }
}

#[test]
fn a_login_stands_in_for_a_token() {
    let text = CLEAN.replace("token_id: k8s@pve!ccm", "username: k8s@pve");
    let expected = Credentials::Password {
        username: "k8s@pve".into(),
        password: Secret::new(SECRET),
    };
    let config = config(text.replace("token_secret", "password"));
    assert_eq!(config.clusters[0].credentials, expected);
}

#[test]
fn the_last_entry_of_a_region_wins() {
    let first = CLEAN.replace("pve.example", "old.example");
    let (config, warnings) = warned(first + &CLEAN.replace("clusters:\n", ""));
    assert_eq!(config.clusters, [lab()]);
    let expected = "clusters[1].region: an earlier entry has this region too, and is ignored; \
                    to use several hosts of one cluster, list them under urls in one entry";
    assert_eq!(warnings, [expected]);
}

#[test]
fn insecure_wins_and_says_so() {
    let (config, warnings) = warned(with("    insecure: true\n    ca_file: absent.pem"));
    assert_eq!(config.clusters[0].trust, Trust::Insecure);
    let expected = "clusters[0].insecure: turns off every certificate check, \
                    ca_file and fingerprints too; remove it to use them";
    assert_eq!(warnings, [expected]);
}

#[test]
fn what_starts_the_go_controller_starts_with_a_warning() {
    for (text, expected) in [
        (
            with("    Insecrue: true"),
            "clusters[0].Insecrue: unknown key, ignored; did you mean insecure?",
        ),
        (
            with("features: {haGroups: true}"),
            "features.haGroups: unknown key, ignored; did you mean ha_group?",
        ),
        (
            with("features: {tags: {a: {colour: red}}}"),
            "features.tags.a.colour: unknown key, ignored; the keys here are labels, taints",
        ),
        (
            with("features: {provider: CAPMOX}"),
            "features.provider: unknown, so taken as default; write default or capmox",
        ),
        (
            with("    username: root@pam"),
            "clusters[0].username: ignored, since a token is set; remove it",
        ),
        (
            CLEAN.replace("https", "http"),
            "clusters[0].url: http:// sends the credentials unencrypted; use https://",
        ),
        (
            CLEAN.replace("k8s@pve!ccm", "ccm"),
            "clusters[0].token_id: Proxmox will refuse this ID; write it as user@realm!name",
        ),
        (
            with(&format!("---\n{CLEAN}")),
            "a later document with clusters is ignored; keep one config in the file",
        ),
        (
            format!("extraArgs: [--v=4]\nconfig:\n{}", indented(CLEAN, 2)),
            "extraArgs: not read from this file; move these flags to ARGS in /etc/default/proxmox-ccm",
        ),
    ] {
        assert_eq!(warned(text).1, [expected]);
    }
}

#[test]
fn a_tag_a_label_or_a_host_may_be_named_like_a_lifecycle_key() {
    for tag in ["delete-node", "delete_nodes"] {
        let features = format!("features: {{tags: {{{tag}: {{labels: {{delete-node: 'yes'}}}}}}}}");
        let config = config(with(&format!("    zones: {{delete-node: a}}\n{features}")));
        assert_eq!(config.features.tags[tag].labels["delete-node"], "yes");
    }
}

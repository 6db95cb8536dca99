//! However the config is written or wrapped, the result is that of the clean file.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

const FEATURES: &str = "\
features:
  ha_group: true
  network:
    mode: auto
    ip_sort_order: 192.0.2.0/24,2001:db8::/32
";
const LIFECYCLE: &str = "lifecycle:\n  delete_nodes: false\n";
const ENCRYPTED: &str =
    "kind: Secret\ndata: {config.yaml: 'ENC[AES256_GCM,data:AAAA]'}\nsops: {mac: a}";
const DEPLOYMENT: &str =
    "kind: Deployment\nspec: {lifecycle: {preStop: {}}, addresses: [192.0.2.1]}\n";

fn full() -> String {
    [CLEAN, FEATURES, LIFECYCLE].concat()
}

fn helm_values() -> String {
    format!("replicaCount: 2\nconfig:\n{}", indented(&full(), 2))
}

fn secret(key: &str) -> String {
    let encoded = BASE64_STANDARD.encode(full());
    format!("apiVersion: v1\nkind: Secret\ndata:\n  other: AAAA\n  {key}: {encoded}\n")
}

fn helm_chart(values: &str) -> String {
    let values = indented(values, 4);
    format!("kind: HelmChart\nspec:\n  valuesContent: |-\n{values}")
}

#[track_caller]
fn assert_same_as_clean<T: AsRef<[u8]>>(files: impl IntoIterator<Item = T>) {
    for file in files {
        let shown = String::from_utf8_lossy(file.as_ref());
        assert_eq!(config(&file), config(full()), "{shown}");
    }
}

#[track_caller]
fn assert_says(text: &str, cause: &str) {
    let problem = Home::new().load(text).unwrap_err();
    assert!(problem.what.contains(cause), "{problem}");
}

#[test]
fn wrappers_are_taken_off() {
    let text = indented(&full(), 4);
    assert_same_as_clean([
        helm_values(),
        helm_chart(&helm_values()),
        format!(
            "kind: HelmChart\nspec:\n  values:\n{}",
            indented(&helm_values(), 4)
        ),
        secret("config.yaml"),
        secret("renamed"),
        format!(
            "{DEPLOYMENT}---\n{}---\n{DEPLOYMENT}",
            secret("config.yaml")
        ),
        format!("kind: List\nitems:\n-\n{}", indented(&secret("a"), 2)),
        format!("kind: Secret\ndata: {{config.yaml: e30=}}\nstringData:\n  config.yaml: |\n{text}"),
        format!("kind: ConfigMap\ndata:\n  config.yaml: |\n{text}"),
    ]);
}

#[test]
fn encodings_make_no_difference() {
    let windows = format!("\u{feff}{}", full().replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| -> Vec<u8> {
        text.encode_utf16().flat_map(bytes).collect()
    };
    assert_same_as_clean([
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        windows.into_bytes(),
    ]);
}

#[test]
fn spellings_make_no_difference() {
    let inline = format!("token_secret: {SECRET}");
    let changes = [
        ("true", "yes"),
        ("true", "'On'"),
        ("false", "NO"),
        ("url: ", "urls: "),
        ("/api2/json", ""),
        (SECRET, &format!("\" {SECRET}\\n\"")),
        (&inline, "token_secret_file: token"),
        (
            "192.0.2.0/24,2001:db8::/32",
            "[192.0.2.0/24, '2001:db8::/32']",
        ),
        (
            "  network:\n    mode: auto\n    ip",
            "  network: auto\n  ip",
        ),
        ("  network:", "  ip_sort_order: 203.0.113.0/24\n  network:"),
        ("features:", "features:\n  controllerVmID: 9999"),
        ("lifecycle:", "lifecycle:\n  out_of_service_after: off"),
    ];
    assert_same_as_clean(changes.map(|(old, new)| {
        assert!(full().contains(old));
        full().replace(old, new)
    }));
}

#[test]
fn stray_separators_lose_no_section() {
    assert_same_as_clean([
        format!("---\n# A comment\n---\n{}---\n...\n", full()),
        [CLEAN, FEATURES, LIFECYCLE].join("---\n"),
    ]);
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_over_later() {
    let anchors = "x-a: &a {region: lab, url: 'https://a.example'}\n.b: &b {region: other}\n\
                   x-lifecycle: &careful {delete_nodes: false}\n";
    let cluster = CLEAN.replace("region: lab", "<<: [*a, *b]");
    assert_same_as_clean([format!("{anchors}{cluster}{FEATURES}lifecycle: *careful")]);
}

#[test]
fn helm_chooses_the_controllers() {
    let choice = "enabledControllers: [cloud-node-lifecycle]\n";
    let chart = helm_chart(&format!(
        "{choice}existingConfigSecret: pve\nconfig: {{clusters: []}}"
    ));
    let mut expected = config(full());
    expected.controllers.cloud_node = false;
    assert_eq!(config(helm_values() + choice), expected);
    assert_eq!(config(chart + "---\n" + &secret("config.yaml")), expected);
}

fn helm_release(chart: &str, values: &str) -> String {
    let values = indented(values, 4);
    format!(
        "kind: HelmRelease\nspec:\n  chart: {{spec: {{chart: {chart}}}}}\n  \
         uninstall: {{deletionPropagation: orphan}}\n  values:\n{values}---\n"
    )
}

#[test]
fn a_flux_release_is_read_alone_or_beside_its_secret() {
    const CHOICE: &str = "enabledControllers: [cloud-node]\n";
    let ours = |values: &str| helm_release("proxmox-cloud-controller-manager", values);
    let values_in = |kind: &str, values: &str| {
        format!(
            "kind: {kind}\nstringData:\n  values.yaml: |\n{}---\n",
            indented(values, 4)
        )
    };
    let release = ours(&format!("{CHOICE}existingConfigSecret: pve"));
    let csi = helm_release("proxmox-csi-plugin", &helm_values().replace("lab", "csi"));
    let mut expected = config(full());
    expected.controllers.lifecycle = false;
    for file in [
        ours(&(helm_values() + CHOICE)),
        format!("{release}{}", secret("config.yaml")),
        format!("{csi}{}---\n{release}{ENCRYPTED}", secret("config.yaml")),
        ours(CHOICE) + &values_in("Secret", &helm_values()),
        ours(&helm_values()) + &values_in("ConfigMap", &format!("{CHOICE}replicaCount: 1")),
    ] {
        assert_eq!(config(&file), expected, "{file}");
    }
    assert_says(&release, "existingConfigSecret");
    assert_says(&(release + ENCRYPTED), "is encrypted with SOPS");
}

#[test]
fn a_wrapper_without_a_config_says_why() {
    for (text, start) in [
        (
            "existingConfigSecret: pve\nconfig: {clusters: []}",
            "an existingConfigSecret",
        ),
        ("kind: Secret\ndata: {a: AAAA}", "with no config.yaml"),
        (
            "kind: Secret\ndata: {config.yaml: 'clusters: []'}",
            "data.config.yaml: cannot be decoded",
        ),
        (
            "kind: Secret\nstringData: {config.yaml: 'a: b: c'}",
            "stringData.config.yaml: line 1: not valid YAML",
        ),
        (&helm_chart("replicaCount: 1"), "Helm values without"),
        (ENCRYPTED, "is encrypted with SOPS"),
        (&with("sops: {mac: a}"), "is encrypted with SOPS"),
        (
            "cluster: {inlineManifests: [{name: a, contents: b}]}",
            "a Talos machine config",
        ),
        (DEPLOYMENT, "holds no clusters"),
        (
            "kind: Config\nclusters: []\ncontexts: []",
            "this is a kubeconfig",
        ),
    ] {
        assert_says(text, start);
    }
    let wrap =
        |text: String, _| format!("kind: Secret\nstringData:\n  a: |\n{}", indented(&text, 4));
    assert_refused(
        &(0..5).fold(full(), wrap),
        &("stringData.a: ".repeat(5) + "is wrapped"),
    );
}

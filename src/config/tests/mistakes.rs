//! Each mistake is refused with its place, and no message holds a secret.

use super::*;

/// Each line is `text => the start of the error`. In the text, `|` is a line break.
#[track_caller]
fn assert_each_refused(table: &str, file: impl Fn(&str) -> String) {
    for line in table.trim().lines() {
        let (text, start) = line.trim().split_once(" => ").unwrap();
        assert_refused(&file(&text.replace('|', "\n")), start);
    }
}

#[test]
fn a_broken_file_is_refused() {
    let table = "
        # Nothing => clusters: needs a list
        clusters: {region: lab} => clusters: needs a list
        clusters: [lab] => clusters[0]: must hold `key: value` lines
        just words => must hold `key: value` lines
        clusters:|\t- region: lab => line 2: not valid YAML
        ```yaml|clusters: [] => line 1: not valid YAML
        a:\u{a0}b|c: d => line 2: not valid YAML
        a: 1|b: *unknown => line 2: not valid YAML
        clusters: []|clusters: [] => clusters: is set twice";
    assert_each_refused(table, str::to_string);
}

#[test]
fn a_bad_drain_section_is_refused() {
    let table = "
        drain: true => drain: must hold `key: value` lines
        drain: {on_shutdown: maybe} => drain.on_shutdown: not a switch
        drain: {timeout: 180} => drain.timeout: not a duration
        drain: {timeout: 0} => drain.timeout: is out of range
        drain: {timeout: 15m1s} => drain.timeout: is out of range";
    assert_each_refused(table, with);
}

#[test]
fn a_bad_region_or_url_is_refused() {
    let table = "
        url: 'https://a.example' => clusters[0].region: missing
        region: my lab => clusters[0].region: not a label value
        region: [a] => clusters[0].region: must be a single value
        region: a, region: b => clusters[0].region: is set twice
        region: a => clusters[0].url: missing
        region: a, url: 'a.example:8006' => clusters[0].url: not an HTTPS URL
        region: a, url: 'ftp://a.example' => clusters[0].url: not an HTTPS URL
        region: a, url: 'https://:8006' => clusters[0].url: not an HTTPS URL
        region: a, url: 'https://a.example:80066' => clusters[0].url: not an HTTPS URL
        region: a, urls: ['https://a.example', b] => clusters[0].urls[1]: not an HTTPS URL
        region: a, urls: 'https://a.example, b' => clusters[0].urls: item 2: not an HTTPS URL
        region: a, url: 'https://u:p@a.example' => clusters[0].url: may hold no credentials";
    assert_each_refused(table, |keys| format!("clusters: [{{{keys}}}]"));
}

#[test]
fn half_or_double_credentials_are_refused() {
    let table = "
        insecure: no => clusters[0]: has no credentials
        token_id: a => clusters[0].token_secret: missing
        token_secret_file: token => clusters[0].token_id: missing
        username: a => clusters[0].password: missing
        password: a => clusters[0].username: missing
        username: a, password: !abc  => clusters[0].password: starts with '!'
        token_id: a, token_id_file: token => clusters[0].token_id_file: token_id is set too
        token_id: a, token_secret: b, username: c, password: d => clusters[0]: has both
        token_id: a=b, token_secret: b => clusters[0].token_id: seems to hold the secret
        token_id: a, token_secret: b c => clusters[0].token_secret: holds a space
        token_id: a, token_secret_file: no => clusters[0].token_secret_file: cannot read the file";
    let file = |keys: &str| format!("clusters: [{{region: a, url: 'https://a.example', {keys}}}]");
    assert_each_refused(table, file);
}

#[test]
fn no_slip_lets_more_certificates_through() {
    let table = "
        deny_cidrs: [192.0.2.0/24] => deny_cidrs: would be ignored
        addresses: proven => addresses: would be ignored
        addresses: unclaimed => addresses: would be ignored
        Adresses: Proven => Adresses: would be ignored
        certificates.deny_cidrs: a => certificates.deny_cidrs: would be ignored
        certificates.addresses: proven => certificates.addresses: would be ignored
        certificate: {addresses: proven} => certificate.addresses: would be ignored
        features: {network: {deny_cidr: a}} => features.network.deny_cidr: would be ignored
        x-unused: {deny_cidrs: a} => x-unused.deny_cidrs: would be ignored
        ---|certificates: {deny_cidrs: a} => certificates.deny_cidrs: would be ignored";
    assert_each_refused(table, |line| {
        with(&format!("certificates:\n  approve: true\n{line}"))
    });
}

#[test]
fn bad_trust_and_zones_are_refused() {
    let table = "
        insecure: maybe => clusters[0].insecure: not a switch
        ca_file: token => clusters[0].ca_file: the file holds no readable PEM certificate
        ca_file: /absent/ca.pem => clusters[0].ca_file: cannot read /absent/ca.pem
        fingerprints: AB:CD => clusters[0].fingerprints: not a SHA-256 fingerprint
        zone: rack a => clusters[0].zone: not a zone's name
        zones: {pve1: rack a} => clusters[0].zones.pve1: not a zone's name
        zones: {pve1: } => clusters[0].zones.pve1: not a zone's name
        zones: {pve1:a} => clusters[0].zones.pve1...: not a host's name";
    assert_each_refused(table, |line| with(&format!("    {line}")));
}

#[test]
fn bad_features_are_refused() {
    let table = "
        network: dhcp => features.network: unknown mode
        network: {mode: dhcp} => features.network.mode: unknown mode
        ip_sort_order: 192.0.2.0/33 => features.ip_sort_order: 192.0.2.0/33 is not a CIDR
        ip_sort_order: ::/0 192.0.2.1 => features.ip_sort_order: item 2: 192.0.2.1 is not a CIDR
        external_ip_cidrs: !192.0.2.0/24 => features.external_ip_cidrs: starts with '!'
        tags: {a b: } => features.tags.a...: not a Proxmox tag
        tags: {a: , A: } => features.tags.A: is set twice
        tags: {a: {labels: {-b: c}}} => features.tags.a.labels.-b: not a label key
        tags: {a: {labels: {b: c d}}} => features.tags.a.labels.b: not a label value
        tags: {a: {taints: [b]}} => features.tags.a.taints[0]: not a taint
        tags: {a: {taints: [{key: b}]}} => features.tags.a.taints: not plain text
        tags: {a: {taints: 'b:NoExecute b=c:NoExecute'}} => features.tags.a.taints: has one key";
    assert_each_refused(table, |line| with(&format!("features:\n  {line}")));
}

#[test]
fn a_tag_cannot_name_a_key_that_has_a_meaning() {
    for key in [
        "topology.kubernetes.io/zone",
        "beta.kubernetes.io/instance-type",
        "group.topology.proxmox.sinextra.dev/a",
        "topology.proxmox.sinextra.dev/node",
        "proxmox-ccm/keep",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "node.cloudprovider.kubernetes.io/shutdown",
        "node.kubernetes.io/out-of-service",
    ] {
        let rule = |rule| with(&format!("features: {{tags: {{a: {{{rule}}}}}}}"));
        let refusal = |place| format!("features.tags.a.{place}: a tag may not set this key");
        let label = rule(format!("labels: {{{key}: b}}"));
        assert_refused(&label, &refusal(format!("labels.{key}")));
        let taint = rule(format!("taints: '{key}:NoExecute'"));
        assert_refused(&taint, &refusal("taints".into()));
    }
}

#[test]
fn no_slip_leaves_deletion_on() {
    let table = "
        lifecycle: {delete_node: no} => lifecycle.delete_node: unknown key; did you mean delete_nodes?
        lifecycle: {enabled: no} => lifecycle.enabled: unknown key
        lifecycle: {delete_nodes: } => lifecycle.delete_nodes: has no value
        lifecycle: {delete_nodes: flase} => lifecycle.delete_nodes: not a switch
        lifecycle: false => lifecycle: must hold
        lifecycle:|  delete_nodes:false => lifecycle: must hold
        lifecycle:|- delete_nodes: false => lifecycle: must hold
        lifecycle:|delete_nodes: false => delete_nodes: would be ignored
        lifecycle.delete_nodes: false => lifecycle.delete_nodes: would be ignored
        Lifecyle: {enabled: false} => Lifecyle: would be ignored
        safety: {deleteNodes: false} => safety.deleteNodes: would be ignored
        x-unused: {delete_nodes: false} => x-unused.delete_nodes: would be ignored
        features: {lifecycle: false} => features.lifecycle: would be ignored
        features: {node_deletion: false} => features.node_deletion: would be ignored
        features: {tags: {lifecycle: {delete_nodes: no}}} => features.tags.lifecycle.delete_nodes: would
        features: {tags: {a: {labels: {delete_nodes: no}}}} => features.tags.a.labels.delete_nodes: would
        #|    lifecycle: {enabled: false} => clusters[0].lifecycle: would be ignored
        #|    zones: {delete_nodes: false} => clusters[0].zones.delete_nodes: would be ignored
        lifecycle: {}|---|lifecycle: {delete_nodes: false} => lifecycle: would be ignored
        ---|clusters: [a]|lifecycle: {delete_nodes: false} => lifecycle.delete_nodes: would be ignored
        ---|config: {}|lifecycle: {enabled: false} => lifecycle: would be ignored
        enabledControlers: [cloud-node] => enabledControlers: would be ignored
        enabledControllers: [cloud-nodes] => enabledControllers: names an unknown controller
        enabledControllers: [] => enabledControllers: leaves nothing to run";
    assert_each_refused(table, with);
}

#[test]
fn a_lifecycle_value_that_could_mean_two_things_is_refused() {
    let table = "
        max_deletions_per_minute: 0 => lifecycle.max_deletions_per_minute: not a whole number
        max_deletions_per_minute: -1 => lifecycle.max_deletions_per_minute: not a whole number
        out_of_service_after: 0 => lifecycle.out_of_service_after: is zero
        out_of_service_after: 120 => lifecycle.out_of_service_after: not a duration
        out_of_service_after: true => lifecycle.out_of_service_after: not a duration";
    assert_each_refused(table, |line| with(&format!("lifecycle:\n  {line}")));
}

#[test]
fn a_secret_in_the_wrong_place_is_never_printed() {
    let home = Home::new();
    let example = examples::with_every_key(&home);
    let pastes = [
        SECRET.to_string(),
        format!("!!int {SECRET}"),
        format!("*{SECRET}"),
        format!("\"{SECRET}"),
        format!("/{SECRET}"),
        format!("{{{SECRET}: a}}"),
        format!("k8s@pve!ccm={SECRET}"),
        format!("https://root:{SECRET}@pve.example"),
        format!("https://pve.example/?token={SECRET}"),
        format!("https://pve.example/{SECRET}"),
    ];
    for line in example.lines().filter(|line| !line.trim().starts_with('#')) {
        let Some((key, _)) = line.split_once(':') else {
            continue;
        };
        for paste in &pastes {
            let text = example.replace(line, &format!("{key}: {paste}"));
            let logged = home.load(text).map(|mut loaded| {
                let cluster = loaded.config.clusters.remove(0);
                (
                    loaded.warnings,
                    cluster.region,
                    cluster.urls,
                    cluster.credentials,
                )
            });
            let printed = format!("{logged:?}");
            assert!(!printed.contains(SECRET), "{key}: {printed}");
        }
    }
}

#[test]
fn a_password_that_became_a_key_is_never_printed() {
    for keys in [
        "password:hunter2",
        "password hunter2: a",
        "password: a,hunter2",
    ] {
        let text = format!("clusters: [{{region: a, url: 'https://a.example', {keys}}}]");
        let error = Home::new().load(text).unwrap_err();
        assert!(!error.to_string().contains("hunter2"), "{error}");
    }
}

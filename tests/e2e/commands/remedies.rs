//! The commands that `check` and `drain` print, run as printed, for an instance with its own Lease.

use std::fs;

use serde_json::json;
use support::kubernetes::{ControlPlane, ControllerManager, Pod, Rights, SigningRequest};
use support::proxmox::Guest;
use support::{REGION, World, config, wait_for};

use super::machine::Machine;
use crate::BINARY;
use crate::helpers::site::quick_proxmox;

const CONFIG: &str = "etc/proxmox-ccm/prod/config.yaml";
const KUBECONFIG: &str = "etc/proxmox-ccm/prod/kubeconfig";

/// A cluster that has never heard of us, and a config. `FILE` is the admin's kubeconfig.
fn prod() -> (World, Machine, ControllerManager) {
    let name = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
    let pve = quick_proxmox().hosts(&[name.trim().split('.').next().unwrap(), "other"]);
    let world = World::of(BINARY, pve.start(), ControlPlane::bare(&[]));
    let controllers = "serviceaccount-token-controller,serviceaccount-controller";
    let tokens = world.k8s.controller_manager(controllers, &[]);
    let machine = Machine::new();
    let files = &machine.files;
    files.write("FILE", world.k8s.kubeconfig(Rights::Admin).text());
    files.write(CONFIG, config(&[world.cluster(REGION, &world.pve)]));
    files.write(
        "etc/default/proxmox-ccm@prod",
        "ARGS=--leader-elect-resource-name=prod",
    );
    (world, machine, tokens)
}

fn add_to_config(machine: &Machine, yaml: &str) {
    let text = machine.files.read(CONFIG);
    machine.files.write(CONFIG, format!("{text}{yaml}\n"));
}

#[test]
fn a_kubeconfig_that_is_missing_broken_or_short_of_rights_is_mended() {
    let (world, machine, _tokens) = prod();
    machine.cure("kubeconfig");

    let good = machine.files.read(KUBECONFIG);
    // A token whose claims are {"exp":1}.
    let expired = good.replace("token: ", "token: e30.eyJleHAiOjF9.x # ");
    let utf_16 = good.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let no_ca = good.replace("-data: LS0t", "-data: AAAA");
    for (broken, check) in [
        (utf_16, "kubeconfig.file"),
        (vec![b'\n'], "kubeconfig.file"),
        (good.replace("    user", "\tuser").into(), "kubeconfig.file"),
        (expired.into(), "kubeconfig.expiry"),
        (no_ca.into(), "kubernetes.connection"),
    ] {
        machine.files.write(KUBECONFIG, broken);
        machine.cure(check);
        assert_eq!(machine.files.read(KUBECONFIG), good);
    }

    world.k8s.kubectl(&["delete", "clusterrole", "proxmox-ccm"]);
    machine.cure("kubernetes.rights");

    let cure_by_force = || {
        let remedy = wait_for("a right to be missed", || {
            machine.remedy("kubernetes.rights")
        });
        assert!(remedy.ends_with("a conflict, add --force"), "{remedy}");
        let command = remedy.split('`').nth(1).unwrap();
        assert!(machine.run(command).stdout.contains("conflict"));
        machine.follow(&format!("`{command} --force`"));
        machine.assert_cured("kubernetes.rights");
    };
    let less = r#"--patch=[{"op": "remove", "path": "/rules/0"}]"#;
    world
        .k8s
        .kubectl(&["patch", "clusterrole", "proxmox-ccm", "--type=json", less]);
    cure_by_force();
    // No role of ours helps another user.
    let others = world.k8s.kubeconfig(Rights::GoController).text();
    machine.files.write(KUBECONFIG, others);
    cure_by_force();

    let astray = machine.run(&format!("proxmox-ccm status --cloud-config /{CONFIG}"));
    assert!(
        astray.stderr.contains("give --instance prod"),
        "{astray:#?}"
    );
    machine.assert_cured("config.service");
}

#[test]
fn the_rights_and_units_for_drains_and_certificates_come_as_advised() {
    let (world, machine, _tokens) = prod();
    machine.cure("kubeconfig");
    let hosts = world.pve.hosts();
    world.join(Guest::vm(101, "here").on(&hosts[0]));
    world.join(Guest::vm(102, "spare").on(&hosts[1]));

    machine.follow(&machine.remedy("kubernetes.lease").unwrap());
    assert!(fs::exists(machine.files.path("enabled-proxmox-ccm@prod")).unwrap());
    let service = machine.spawn("exec proxmox-ccm --instance prod");
    world.k8s.wait_until_initialised("here");
    machine.assert_cured("kubernetes.lease");

    add_to_config(&machine, "drain: {on_shutdown: true}");
    machine.cure("drain.unit");
    let _kubelets = world.k8s.keep_ending_pods();
    world.k8s.run_pod(&Pod::new("web-1", "here"));
    // The unit serves every instance at once, and is given no --instance.
    let shut_down = || machine.run("proxmox-ccm drain --on-shutdown").stderr;
    machine.follow(&shut_down());
    machine.assert_cured("kubernetes.rights");
    shut_down();
    assert_eq!(world.k8s.pods(), [""; 0]);
    let drained = machine.run("proxmox-ccm drain --instance prod").stdout;
    machine.follow(drained.lines().last().unwrap());
    assert_eq!(world.k8s.cordoned(), [""; 0]);

    // Only an admin may list the requests while the key is off.
    let own = machine.files.read(KUBECONFIG);
    machine.files.write(KUBECONFIG, machine.files.read("FILE"));
    let request = SigningRequest::new("here", &["172.16.0.101"]);
    let name = world.k8s.request_certificate(&request);
    let remedy = machine.remedy("certificates.approve").unwrap();
    machine.files.write(KUBECONFIG, own);
    add_to_config(&machine, remedy.split('`').nth(1).unwrap());
    machine.follow(&remedy);
    machine.assert_cured("kubernetes.rights");
    let reload = format!(
        r#"test "$1" = proxmox-ccm@prod && kill -s HUP {}"#,
        service.pid()
    );
    machine.files.write("reload", reload);
    machine.cure("certificates.pending");
    let conditions = &world.k8s.signing_request(&name)["status"]["conditions"];
    assert_eq!(conditions[0]["type"], json!("Approved"));
}

//! The manual keeps up with the code, and its recipes work.

use std::fs;
use std::process::Command;

use proxmox_ccm::model::EventReason;
use serde_json::json;
use strum::VariantNames;
use support::kubernetes::{ControlPlane, Ready};
use support::manual::{block, page};
use support::proxmox::{Guest, Proxmox};
use support::{Launch, Process, REGION, World, config};

use crate::{BINARY, world};

const RBAC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/rbac.yaml");

#[test]
fn troubleshooting_lists_every_event_reason_and_no_other() {
    let mut reasons = EventReason::VARIANTS.to_vec();

    let page = page("docs/troubleshooting.md");
    let table = page.split_once("\n## Events\n").unwrap().1;
    let mut listed: Vec<_> = table
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split('`').next())
        .collect();

    reasons.sort_unstable();
    listed.sort_unstable();
    assert_eq!(listed, reasons);
}

#[test]
fn a_certificate_made_before_the_cluster_has_the_shipped_rights() {
    let world = World::of(BINARY, Proxmox::start(), ControlPlane::bare(&[]));
    let launch = Launch::new(BINARY).config(config(&[world.cluster(REGION, &world.pve)]));
    let files = launch.files();
    fs::copy(world.k8s.files().path("ca.pem"), files.path("ca.crt")).unwrap();
    fs::copy(world.k8s.files().path("ca.key"), files.path("ca.key")).unwrap();
    let recipe = block("docs/automation.md", "openssl req");
    let mut shell = Command::new("sh");
    shell.args(["-ec", &recipe]).current_dir(files.root());
    let signed = Process::spawn("openssl", &mut shell).finish();
    assert_eq!(signed.code, Some(0), "{signed:#?}");
    let kubeconfig = json!({
        "contexts": [{"name": "ccm", "context": {"cluster": "ccm", "user": "ccm"}}],
        "clusters": [{"name": "ccm", "cluster": {
            "server": world.k8s.url(), "certificate-authority": "ca.crt",
        }}],
        "users": [{"name": "ccm", "user": {
            "client-certificate": "ccm.crt", "client-key": "ccm.key",
        }}],
    });
    let path = files.write("kubeconfig", kubeconfig.to_string());

    let controller = launch.flags(&["--kubeconfig", &path]).start();
    controller.wait_for_status("an RBAC rule is missing");
    let applied = world.k8s.kubectl(&["apply", "-f", RBAC]);
    assert_eq!(applied.code, Some(0), "{applied:#?}");

    let node = world.initialised(Guest::vm(101, "worker-1"));
    assert_eq!(node.provider_id, "proxmox://cluster-1/101");
}

#[test]
fn a_node_that_the_talos_controller_names_by_uuid_goes_with_its_vm() {
    let world = world();
    let rule = block("docs/install.md", "transformations:");
    let form = rule.split('"').nth(1).unwrap();
    for (vmid, name) in [(101, "worker-1"), (102, "worker-2")] {
        let node = world.boot(Guest::vm(vmid, name)).untainted();
        let id = form.replace("{{ .UUID }}", &world.pve.uuid(vmid));
        world.k8s.join(&node.provider_id(&id));
    }
    let flag = "--controllers=cloud-node-lifecycle";
    let _controller = world.launch().flag(flag).start();
    world.k8s.wait_for_node("worker-1", |node| {
        node.annotation("proxmox-ccm/record").is_some()
    });

    world.pve.destroy(101);
    world.k8s.set_ready("worker-1", Ready::Unknown);

    world.k8s.wait_until_deleted("worker-1");
    assert_eq!(world.k8s.node_names(), ["worker-2"]);
}

//! SIGHUP.

use serde_json::json;
use support::kubernetes::Rights;
use support::proxmox::{Guest, Proxmox, TOKEN_ID, TOKEN_SECRET};
use support::{Controller, REGION, config, wait_until};

use super::process::{times_sent, wait_for_exact_status};
use crate::helpers::labels::ZONE;
use crate::world;

/// Returns once the daemon says that the reload is over, whatever came of it.
#[track_caller]
pub fn reload(controller: &Controller) {
    controller.wait_for_notification("READY=1");
    let before = times_sent(controller, "READY=1");
    controller.signal("HUP");
    wait_until("READY=1 after the reload", || {
        times_sent(controller, "READY=1") > before
    });
    assert_eq!(times_sent(controller, "RELOADING=1"), before);
}

#[test]
fn a_reload_applies_the_new_config_and_keeps_the_lease() {
    let world = world();
    let (controller, proxy) = world.start_behind_proxy();
    world.initialised(Guest::vm(101, "worker-1"));
    let before = world.k8s.wait_for_leader();

    let mut cluster = world.cluster(REGION, &world.pve);
    cluster["zones"] = json!({"pve1": "rack-a"});
    controller.files().write("config.yaml", config(&[cluster]));
    reload(&controller);
    world.k8s.wait_for_label("worker-1", ZONE, "rack-a");

    let after = world.k8s.wait_for_leader();
    assert_eq!(
        (&after.holder, after.acquire_time, after.transitions),
        (&before.holder, before.acquire_time, before.transitions)
    );
    let releases = proxy.count(|request| {
        let holder = &request.body["spec"]["holderIdentity"];
        request.is_election() && request.is_write() && *holder != *before.holder
    });
    assert_eq!(releases, 0);
}

#[test]
fn a_reload_reads_the_token_file_and_the_ca_again() {
    let world = world();
    let mut cluster = world.cluster(REGION, &world.pve);
    cluster.as_object_mut().unwrap().remove("token_secret");
    cluster["token_secret_file"] = world.files.write("token", TOKEN_SECRET).into();
    let controller = world.launch().config(config(&[cluster])).start();
    world.initialised(Guest::vm(101, "worker-1"));

    let secret = "5b1f0c1e-7a52-4c0b-9d55-0e6f3f6a8c21";
    world.pve.set_token(TOKEN_ID, secret);
    controller.wait_for_status("cluster-1 credentials rejected since");
    world.files.write("token", secret);
    reload(&controller);
    world.initialised(Guest::vm(102, "worker-2"));

    let ca = world.pve.custom_certificate("pve1", &["127.0.0.1"]);
    controller.wait_for_status("cluster-1 TLS failing since");
    world.files.write("cluster-1-ca.pem", ca);
    reload(&controller);
    world.initialised(Guest::vm(103, "worker-3"));
    wait_for_exact_status(&controller, "leader; 3 nodes; cluster-1 ok");
}

#[test]
fn new_credentials_for_the_same_cluster_are_used_and_keep_the_lease() {
    let world = world();
    let (controller, old_route) = world.start_behind_proxy();
    world.initialised(Guest::vm(101, "worker-1"));
    let before = world.k8s.wait_for_leader();

    let rotated = world.k8s.kubeconfig(Rights::GoController);
    controller.files().write("kubeconfig", rotated.text());
    reload(&controller);
    old_route.cut_off();
    world.initialised(Guest::vm(102, "worker-2"));

    let after = world.k8s.wait_for_leader();
    assert_eq!(
        (after.holder, after.transitions),
        (before.holder, before.transitions)
    );
}

#[test]
fn a_reload_adds_and_removes_regions() {
    let world = world();
    let controller = world.start();
    wait_for_exact_status(&controller, "leader; 0 nodes; cluster-1 ok");

    let second = Proxmox::builder().name("cluster-2").start();
    let clusters = [world.cluster("cluster-2", &second)];
    controller.files().write("config.yaml", config(&clusters));
    reload(&controller);
    wait_for_exact_status(&controller, "leader; 0 nodes; cluster-2 ok");
}

#[test]
fn a_broken_file_keeps_the_old_settings_and_says_so() {
    for file in ["config.yaml", "kubeconfig"] {
        let world = world();
        let controller = world.start();
        world.initialised(Guest::vm(101, "worker-1"));

        let good = controller.files().read(file);
        let path = controller.files().write(file, "clusters: [");
        reload(&controller);
        world.initialised(Guest::vm(102, "worker-2"));
        wait_for_exact_status(
            &controller,
            "leader; reload failed, the old settings are in use; 2 nodes; cluster-1 ok",
        );
        let errors = controller.log_lines_with(" ERROR ");
        assert!(errors.iter().any(|line| line.contains(&path)), "{errors:?}");

        controller.files().write(file, good);
        reload(&controller);
        wait_for_exact_status(&controller, "leader; 2 nodes; cluster-1 ok");
    }
}

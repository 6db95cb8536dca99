//! Caution has an end: the Node of a destroyed VM goes, whatever else is the case.

use jiff::SignedDuration;
use jiff::civil::DateTime;
use support::kubernetes::{Ready, Request};
use support::proxmox::{
    Fault, Guest, Logged, Profile, Proxmox, Statistics, TOKEN_ID, TOKEN_SECRET,
};
use support::{World, wait_for_eq};

use crate::helpers::site::{self, Site, VM, WITNESS, quick_proxmox, said};
use crate::world;

const FREE: &str = "is free";

/// The Node's providerID becomes `proxmox://<uuid>`.
fn by_uuid(mut site: Site) -> Site {
    let id = format!("proxmox://{}", site.pve.uuid(VM));
    site.node = site.node.provider_id(&id);
    site
}

/// A site for each form of providerID.
fn both_forms(world: &World, name: &str) -> [Site; 2] {
    let other = Site::new(world, &format!("{name}-by-uuid"));
    [Site::new(world, name), by_uuid(other)]
}

#[track_caller]
fn assert_goes(world: &World, site: &Site, proof: &str) {
    world.k8s.wait_until_deleted(&site.name);
    let event = world.k8s.wait_for_event(&site.name, "DeletingNode");
    let proof = format!("VMID {VM} in {} {proof}", site.name);
    assert!(event.message.contains(&proof), "{event:?}");
}

fn assert_only_witnesses_are_left(world: &World, sites: usize) {
    let names = world.k8s.node_names();
    let witnesses = names.iter().filter(|name| name.starts_with("witness-of-"));
    assert_eq!((witnesses.count(), names.len()), (sites, sites));
}

#[test]
fn the_node_goes_whatever_became_of_its_vmid_its_backup_and_the_other_hosts() {
    type End = fn(&Proxmox);
    let world = world();
    let ends: [(&str, &str, End); 8] = [
        ("destroyed", FREE, |pve| pve.destroy(VM)),
        ("reused-by-a-vm", "is now another VM", |pve| {
            pve.replace(Guest::vm(VM, "newcomer").on("pve2"));
        }),
        ("reused-under-the-old-row", "is now another VM", |pve| {
            pve.set_statistics(Statistics::Frozen);
            pve.replace(Guest::vm(VM, "newcomer").on("pve2"));
        }),
        ("reused-by-a-container", "is now a container", |pve| {
            pve.replace(Guest::container(VM, "newcomer"));
        }),
        ("other-host-off", FREE, |pve| {
            pve.create(Guest::vm(301, "unrelated").on("pve3"));
            pve.kill("pve3");
            pve.destroy(VM);
        }),
        ("other-host-off-vm-audit", FREE, |pve| {
            pve.only_vm_audit();
            pve.kill("pve3");
            pve.destroy(VM);
        }),
        ("other-host-hangs", FREE, |pve| {
            pve.inject(Fault::hang().on("/nodes/pve3/"));
            pve.create(Guest::vm(301, "unrelated").on("pve3"));
            pve.destroy(VM);
        }),
        ("pool", FREE, |pve| pve.destroy(VM)),
    ];
    let mut all = Vec::new();
    for (name, proof, end) in ends {
        all.extend(both_forms(&world, name).map(|site| (site, proof, end)));
    }
    for (site, ..) in all.iter().filter(|it| it.0.name.starts_with("pool")) {
        site.pve.create(Guest::vm(301, "outside-the-pool"));
        for vmid in [VM, WITNESS] {
            site.pve.edit(vmid, |vm| vm.pool("kubernetes"));
        }
        site.pve.scope_to_pool("kubernetes");
    }
    for (name, pve) in [
        ("version-7", quick_proxmox().profile(Profile::Pve7)),
        ("version-8", quick_proxmox().profile(Profile::Pve8)),
        ("standalone", quick_proxmox().standalone("pve1")),
    ] {
        let site = Site::on(&world, name, pve.start());
        all.push((site, FREE, |pve| pve.destroy(VM)));
    }
    let _controller = site::start(&world, all.iter().map(|(site, ..)| site));

    for (site, _, end) in &all {
        end(&site.pve);
        site.fall_silent(&world);
    }

    for (site, proof, _) in &all {
        assert_goes(&world, site, proof);
    }
    assert_only_witnesses_are_left(&world, all.len());
}

#[test]
fn the_node_goes_though_no_controller_saw_its_vm_destroyed() {
    let world = world();
    let (destroyed, reused) = (both_forms(&world, "gone"), both_forms(&world, "reused"));
    let sites = destroyed.iter().chain(&reused);
    site::start(&world, sites.clone()).kill();

    destroyed.iter().for_each(|site| site.destroy(&world));
    for site in &reused {
        site.pve.replace(Guest::vm(VM, "newcomer"));
        site.fall_silent(&world);
    }
    let _controller = site::launch(&world, sites).start();

    for (destroyed, reused) in destroyed.iter().zip(&reused) {
        assert_goes(&world, destroyed, FREE);
        assert_goes(&world, reused, "is now another VM");
    }
    assert_only_witnesses_are_left(&world, 4);
}

#[test]
fn a_proof_that_a_reload_or_a_change_of_endpoint_or_leader_interrupts_is_finished() {
    let world = world();
    let sites = ["reload", "endpoint", "leader"].map(|it| Site::new(&world, it).with_every_url());
    let [reload, endpoint, leader] = &sites;
    let first = site::launch(&world, &sites).start();
    site::join(&world, &sites);
    let second = site::launch(&world, &sites).start();
    second.wait_for_status("the leader is");
    let begin_proof = |site: &Site| {
        site.destroy(&world);
        let asked = |request: &Logged| request.path.contains("/nextid");
        site.pve.log().wait_until(|log| log.iter().any(asked));
    };

    begin_proof(reload);
    let secret = "7c1e0b54-2f6a-4d39-9a80-c3b5d7e1f246";
    reload.pve.set_token(TOKEN_ID, secret);
    let config = first.files().read("config.yaml");
    let (before, after) = config.split_once("region: reload").unwrap();
    let after = after.replacen(TOKEN_SECRET, secret, 1);
    let config = format!("{before}region: reload{after}");
    first.files().write("config.yaml", config);
    first.signal("HUP");
    assert_goes(&world, reload, FREE);

    begin_proof(endpoint);
    endpoint.pve.endpoint("pve1").refuse();
    let through = format!("{FREE}, as {}", endpoint.pve.endpoint("pve2").url());
    assert_goes(&world, endpoint, &through);

    begin_proof(leader);
    assert_eq!(first.terminate(), Some(0));
    assert_goes(&world, leader, FREE);
    assert_eq!(said(&second, "leader", "deleted").len(), 1);
}

#[test]
fn thirty_nodes_go_at_the_configured_pace() {
    let world = world();
    let settings = "lifecycle: {max_deletions_per_minute: 20}";
    let controller = world.launch().settings(settings).start();
    world.initialised(Guest::vm(100, "witness"));
    let workers: Vec<_> = (101..=130).map(|it| (it, format!("w{it}"))).collect();
    for (vmid, name) in &workers {
        world.join(Guest::vm(*vmid, name));
    }
    for (vmid, name) in &workers {
        world.k8s.wait_until_initialised(name);
        world.pve.destroy(*vmid);
    }

    for (_, name) in &workers {
        world.k8s.set_ready(name, Ready::Unknown);
    }

    let deletions = || controller.log_lines_with(": deleted: ");
    wait_for_eq(|| deletions().len(), 20);
    for name in world.k8s.node_names().iter().filter(|it| *it != "witness") {
        let event = world.k8s.wait_for_event(name, "DeletionHeldBack");
        assert!(event.message.contains("waits its turn"), "{event:?}");
    }
    wait_for_eq(|| deletions().len(), 30);
    assert_eq!(world.k8s.node_names(), ["witness"]);
    let time = |line: &String| line[..23].parse::<DateTime>().unwrap();
    let times: Vec<_> = deletions().iter().map(time).collect();
    for run in times.windows(21) {
        // A line may be logged a little after its deletion.
        let span = run[20].duration_since(run[0]);
        assert!(span > SignedDuration::from_secs(55), "{times:#?}");
    }
}

#[test]
fn a_node_that_returns_between_the_decision_and_the_request_survives() {
    let world = world();
    let sites = ["registers-again", "ready-again"].map(|name| Site::new(&world, name));
    let [registers, recovers] = &sites;
    let proxy = world.proxy();
    let _controller = site::launch(&world, &sites).through(&proxy).start();
    site::join(&world, &sites);
    let deletes = |site: &Site| {
        let line = format!("DELETE /api/v1/nodes/{}", site.name);
        move |request: &Request| request.line() == line
    };
    let holds = sites.each_ref().map(|site| proxy.hold(deletes(site)));
    let vms = sites.each_ref().map(|site| site.pve.guest(VM));
    sites.iter().for_each(|site| site.destroy(&world));
    for (hold, (site, vm)) in holds.iter().zip(sites.iter().zip(vms)) {
        hold.wait();
        site.pve.create(vm);
    }

    world.k8s.delete_node(&registers.name);
    let returned = [
        world.k8s.join(&registers.node),
        world.k8s.set_ready(&recovers.name, Ready::True),
    ];
    holds.into_iter().for_each(|hold| hold.release());

    for (site, returned) in sites.iter().zip(returned) {
        assert_eq!(proxy.wait_for_request(deletes(site)).status, Some(409));
        let node = world.k8s.wait_until_initialised(&site.name);
        assert_eq!(node.uid, returned.uid);
    }
}

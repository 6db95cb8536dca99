//! A Proxmox that is partly down, slow or strange stops nothing else.
//!
//! Delays are counted in requests, which a busy test machine does not change.

use std::time::Duration;

use serde_json::json;
use support::kubernetes::Node;
use support::proxmox::{Fault, Guest, Proxmox};
use support::{World, wait_until};

use crate::helpers::site::{self, HOSTS, Site, said};
use crate::world;

/// Creates a VM in a site's region, and waits until its Node is initialised.
fn initialise(world: &World, site: &Site, vmid: u32) {
    let name = format!("{}-{vmid}", site.name);
    let vm = site.pve.create(Guest::vm(vmid, &name).on("pve2"));
    let node = Node::new(&name).uuid(&vm.system_uuid());
    world.k8s.join(&node.node_ip("172.16.0.2"));
    let id = world.k8s.wait_until_initialised(&name).provider_id;
    assert_eq!(id, format!("proxmox://{}/{vmid}", site.name));
}

#[test]
fn a_url_that_fails_or_has_no_quorum_yields_and_is_tried_again_in_the_background() {
    let world = world();
    let sites = ["hangs", "dead", "cut-off", "cut-off-vm-audit"]
        .map(|name| Site::new(&world, name).with_every_url());
    let [hangs, dead, cut_off, vm_audit] = &sites;
    vm_audit.pve.only_vm_audit();
    let controller = site::start(&world, &sites);
    let hanging = hangs.pve.endpoint("pve1");

    hanging.inject(Fault::hang());
    hanging.log().clear();
    dead.pve.kill("pve1");
    cut_off.pve.cut_off("pve1");
    vm_audit.pve.cut_off("pve1");

    for vmid in 201..=203 {
        sites.iter().for_each(|site| initialise(&world, site, vmid));
    }
    hanging.heal();
    dead.pve.revive("pve1");
    for site in [hangs, dead] {
        let (region, url) = (&site.name, site.pve.url());
        controller.wait_for_log(&format!("region {region}: {url} answers again"));
        let set_aside = format!("region {region}: setting one URL aside");
        assert_eq!(controller.log_lines_with(&set_aside).len(), 1);
    }
    let mut listings = hanging.log().requests();
    listings.retain(|request| request.path == "/cluster/resources");
    let pauses = listings.windows(2).map(|pair| pair[1].time - pair[0].time);
    assert!(
        pauses.min() >= Some(Duration::from_secs(30)),
        "{listings:#?}"
    );
    assert_eq!(controller.log_lines_with("is tried until it can"), [""; 0]);
}

#[test]
fn a_hanging_region_or_a_dead_host_delays_no_node_elsewhere() {
    let world = world();
    let hanging = Site::new(&world, "hanging");
    // With Proxmox's own delay before it gives up on a host.
    let [dead, mute] = ["dead", "mute"].map(|name| Site::on(&world, name, Proxmox::start()));
    let _controller = site::start(&world, [&hanging, &dead, &mute]);

    hanging.pve.inject(Fault::hang());
    dead.pve.kill("pve3");
    mute.pve.inject(Fault::hang().on("/nodes/pve3/"));
    for site in [&hanging, &dead, &mute] {
        site.pve.log().clear();
        for vmid in 301..=304 {
            let name = format!("{}-{vmid}", site.name);
            let vm = site.pve.create(Guest::vm(vmid, &name).on("pve3"));
            world.k8s.join(&Node::new(&name).uuid(&vm.system_uuid()));
        }
    }

    let in_vain = || {
        [
            hanging.pve.log().count("/cluster/resources"),
            mute.pve.log().count("/nodes/pve3/"),
            dead.pve.log().count("/nodes/pve3/"),
        ]
    };
    wait_until("requests to hang", || !in_vain()[..2].contains(&0));
    // A join that waited for a time-out would need a request of its own to wait for.
    let mut vmids = 401..;
    wait_until("four joins with no request in vain", || {
        let before = in_vain();
        for vmid in vmids.by_ref().take(2) {
            initialise(&world, &dead, vmid);
            initialise(&world, &mute, vmid);
        }
        in_vain() == before
    });
}

#[test]
fn no_host_is_asked_about_more_than_two_guests_at_once() {
    let world = world();
    world.pve.inject(Fault::latency(Duration::from_millis(40)));
    let guests = (101..=130).zip(HOSTS.iter().cycle());
    let nodes: Vec<_> = guests
        .map(|(vmid, host)| world.join(Guest::vm(vmid, &format!("w{vmid}")).on(host)))
        .collect();

    let controller = world.start();
    world.k8s.wait_until_initialised("w101");
    // A reload makes a new client while the old one's requests are under way.
    let mut cluster = world.cluster(support::REGION, &world.pve);
    cluster["urls"] = world.pve.urls()[1..].into();
    let config = support::config(&[cluster]);
    controller.files().write("config.yaml", config);
    controller.signal("HUP");

    for node in nodes {
        world.k8s.wait_until_initialised(&node.name);
    }
    assert!((3..=8).contains(&world.pve.endpoint("pve1").peak_in_flight()));
    // The other two also answer for the cluster.
    assert!(world.pve.peak_in_flight("pve3") <= 2);
}

#[test]
fn a_join_does_not_wait_for_the_agents_of_eight_others() {
    let world = world();
    world.pve.allow_guest_agent();
    let _controller = world.start();
    let join = |vmid: u32, host| {
        let name = format!("w{vmid}");
        let vm = Guest::vm(vmid, &name).on(host);
        let vm = world
            .pve
            .create(vm.addresses(&[&format!("192.0.2.{vmid}/24")]));
        world.k8s.join(&Node::new(&name).uuid(&vm.system_uuid()));
    };
    let slow = support::proxmox::Gate::default();
    for vmid in 201..=208 {
        world
            .pve
            .inject(Fault::hold(&slow).on(&format!("/{vmid}/agent")));
        join(vmid, HOSTS[vmid as usize % 2]);
    }
    slow.wait_for(2);

    join(101, "pve3");

    world.k8s.wait_until_initialised("w101");
    let mut agents = world.pve.log().paths();
    agents.retain(|path| path.contains("/agent/"));
    let before = agents.iter().position(|path| path.contains("/101/"));
    assert!(before.is_some_and(|before| before <= 4), "{agents:?}");
}

#[test]
fn one_guest_that_hangs_says_nothing_of_its_neighbours() {
    let world = world();
    let site = Site::new(&world, "slow");
    let controller = site::start(&world, [&site]);
    site.pve.inject(Fault::hang().on("/101/status"));
    site.fall_silent(&world);
    controller.wait_for_log("does not answer");

    let vm = site.pve.create(Guest::vm(103, "neighbour").on("pve2"));
    world.k8s.join(
        &Node::new("neighbour")
            .uuid(&vm.system_uuid())
            .node_ip("192.0.2.103"),
    );

    world.k8s.wait_until_initialised("neighbour");
    assert_eq!(said(&controller, "neighbour", "cannot be"), [""; 0]);
}

#[test]
fn the_search_for_a_missing_vm_backs_off_and_still_notices_a_new_one() {
    let world = world();
    for vmid in 201..=210 {
        world.pve.create(Guest::vm(vmid, &format!("other-{vmid}")));
    }
    let vm = Guest::vm(101, "named-otherwise");
    let controller = world.start();
    world.k8s.join(&Node::new("early").uuid(&vm.system_uuid()));
    world.k8s.wait_for_event("early", "InitializationFailed");
    let log = world.pve.log();
    log.clear();

    world.wait_for_listings(3);
    assert_eq!(log.count("/config"), 0);

    // It appears just too late for one listing, so the next has to find it.
    let gate = support::proxmox::Gate::default();
    world
        .pve
        .inject(Fault::hold_reply(&gate).on("/cluster/resources"));
    gate.wait_for(1);
    world.pve.create(vm);
    log.clear();
    gate.release();
    world.k8s.wait_until_initialised("early");
    let paths = log.paths();
    let noticed = paths.iter().position(|path| path.contains("/101/config"));
    let listings = paths[..noticed.unwrap()].iter();
    assert_eq!(listings.filter(|it| it.contains("/resources")).count(), 1);
    assert_eq!(said(&controller, "early", "cannot be initialised").len(), 1);
}

#[test]
fn an_oversized_config_is_refused_with_the_limit() {
    let launch = support::Launch::new(crate::BINARY).config("#\n".repeat(1024 * 1024));

    let outcome = launch.run(&[]);

    assert_eq!(outcome.code, Some(2));
    assert!(outcome.stderr.contains("limit of 1 MiB"), "{outcome:?}");
}

#[test]
fn an_oversized_or_senseless_reply_is_refused_and_the_next_good_one_is_used() {
    const MIB: usize = 1024 * 1024;
    let world = world();
    let listing = |fault: Fault| fault.on("/cluster/resources");
    let config = |fault: Fault| fault.on("/101/config");
    let deep = || Fault::body(200, format!(r#"{{"data":{}"#, "[".repeat(100_000)));
    let endless = "HTTP/1.1 200 OK\r\nContent-Length: 99999999999999999999999\r\n\r\n";
    let long_header = format!("HTTP/1.1 200 OK\r\nX: {}\r\n\r\n", "x".repeat(MIB));
    let vmid = r#"{"data":[{"type":"qemu","node":"pve1","vmid":-1e400}]}"#;
    let all = [
        (
            "huge-listing",
            listing(Fault::huge(17 * MIB)),
            "limit of 16 MiB",
        ),
        (
            "huge-config",
            config(Fault::huge(2 * MIB)),
            "limit of 1 MiB",
        ),
        ("deep-listing", listing(deep()), "the reply to"),
        ("deep-config", config(deep()), "the reply to"),
        (
            "not-text",
            config(Fault::body(200, [0xff; 99])),
            "the reply to",
        ),
        ("no-number", listing(Fault::body(200, vmid)), "the reply to"),
        ("not-http", Fault::raw(b"\0\xff\r\n\r\n"), "no HTTP reply"),
        ("endless", Fault::raw(endless), "no HTTP reply"),
        ("long-header", Fault::raw(long_header), "cannot be read"),
    ]
    .map(|(name, fault, why)| {
        let site = Site::new(&world, name);
        site.pve.inject(fault);
        (site, why)
    });
    let controller = site::launch(&world, all.iter().map(|(site, _)| site)).start();
    for (site, _) in &all {
        let id = format!("proxmox://{}/101", site.name);
        world.k8s.join(&site.node.clone().provider_id(&id));
    }

    for (site, why) in &all {
        let event = world.k8s.wait_for_event(&site.name, "InitializationFailed");
        assert!(event.message.contains(why), "{event:?}");
        site.pve.heal();
    }

    for (site, _) in &all {
        world.k8s.wait_until_initialised(&site.name);
    }
    assert_eq!(controller.terminate(), Some(0));
}

#[test]
fn leftover_rows_stop_no_join_or_deletion() {
    let world = world();
    let site = Site::new(&world, "untidy");
    let leftovers = Fault::rewrite(|rows| {
        let row = |kind, vmid| json!({"type": kind, "vmid": vmid, "node": "pve1"});
        rows.as_array_mut()
            .unwrap()
            .extend([row("qemu", 99), row("openvz", 150)]);
    });
    site.pve.inject(leftovers.on("/cluster/resources"));

    let _controller = site::start(&world, [&site]);
    site.destroy(&world);

    world.k8s.wait_until_deleted(&site.name);
}

#[test]
fn a_host_that_dies_is_named_and_the_one_that_passes_requests_on_is_not_blamed() {
    let world = world();
    let site = Site::new(&world, "dying");
    let controller = site::start(&world, [&site]);

    // For its first seconds a dead host is still listed as online.
    site.pve.inject(Fault::hang().on("/nodes/pve2/"));
    site.fall_silent(&world);

    controller.wait_for_log("host pve2 does not answer");
    assert_eq!(controller.log_lines_with("no reply within"), [""; 0]);
}

#[test]
fn guests_that_hang_do_not_pass_for_the_silence_of_their_offline_host() {
    let world = world();
    for vmid in 101..=104 {
        let name = format!("w{vmid}");
        let node = world.boot(Guest::vm(vmid, &name).on("pve2")).untainted();
        let node = node.provider_id(&format!("proxmox://cluster-1/{vmid}"));
        world
            .k8s
            .join(&node.ready(support::kubernetes::Ready::Unknown));
    }
    world.pve.cut_off("pve2");
    for vmid in 101..=103 {
        world
            .pve
            .inject(Fault::hang().on(&format!("/{vmid}/status")));
    }

    let outcome = world.launch().run(&["confirm-down", "pve2", "--apply"]);

    let is_refused = outcome.code == Some(1) && format!("{outcome:?}").contains("104 is running");
    assert!(is_refused, "{outcome:?}");
}

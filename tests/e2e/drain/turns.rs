//! `proxmox-ccm drain --wait`.

use support::kubernetes::Ready;
use support::{wait_for_eq, wait_until};

use super::*;

#[test]
fn of_hosts_that_start_together_one_goes_ahead_and_each_gets_its_turn() {
    let world = lab();
    let (k8s, _kubelets) = (&world.k8s, world.k8s.keep_ending_pods());
    control_plane_on_each_host(&world);
    let (launch, _leader) = (launch(&world, ""), world.start());
    let hosts = [
        (&*this_host(), "here"),
        ("other", "spare"),
        ("third", "third"),
    ]
    .map(|(host, node)| (node, spawn(&launch, &["drain", host, "--wait"])));
    let mut waiting = Vec::from(hosts);

    while !waiting.is_empty() {
        let is_done = |(_, drain): &(_, Process)| drain.stdout().contains("is drained. ");
        wait_until("a turn", || waiting.iter().any(is_done));
        let (node, drain) = waiting.remove(waiting.iter().position(is_done).unwrap());
        assert_ended(&drain.finish(), 0, &[]);
        wait_for_eq(|| k8s.cordoned(), [node]);
        for (_, other) in &waiting {
            other.assert_running();
            wait_for_line(other, "waiting: ");
        }
        // The first to come back has a Pod that is slow to turn Ready.
        if let [(_, next), _] = &waiting[..] {
            k8s.create_pod(&Pod::new("slow-1", node));
            k8s.set_boot_id(node, "second");
            wait_for_line(next, "default/slow-1 is not Ready");
            assert_eq!(k8s.cordoned(), NONE);
            set_pod_status(&world, "slow-1", json!({"phase": "Succeeded"}));
        }
        k8s.set_boot_id(node, "second");
    }
    let last = launch.run(&["drain", "--wait", "--dry-run"]);
    assert_ended(&last, 0, &[]);
    assert_eq!(k8s.cordoned(), NONE);
}

#[test]
fn a_host_that_sees_another_after_its_own_cordon_steps_back() {
    let world = lab();
    settled(&world, Guest::vm(103, "third").on("third"));
    let proxy = world.proxy();
    let cordon = proxy.hold(|request| request.is_write() && request.is_about_nodes());
    let (launch, late) = (launch(&world, ""), launch(&world, "").through(&proxy));
    let drain = spawn(&late, &["drain", "--wait"]);
    cordon.wait();
    assert_ended(&launch.run(&["drain", "third", "--wait"]), 0, &[]);
    cordon.release();

    wait_for_line(&drain, "waiting: third is drained");
    assert_eq!(world.k8s.cordoned(), ["third"]);
    assert_eq!(world.k8s.pods(), ["web-1"]);
    drain.signal("INT");
    assert_ended(&drain.finish(), 1, &["undrain"]);
}

#[test]
fn one_that_fails_or_could_never_succeed_stops_no_other_host() {
    let world = lab();
    let launch = launch(&world, "timeout: 3s");
    let wait = |host: &str| launch.run(&["drain", host, "--wait"]);
    assert_ended(&wait(&this_host()), 1, &["drain.timeout", "default/web-1"]);
    assert_eq!(world.k8s.node("here").annotation(ANNOTATION), None);

    // Another host dies while this one is being emptied.
    let slow = super::launch(&world, "timeout: 8s");
    let drain = spawn(&slow, &["drain", "--wait"]);
    wait_for_line(&drain, "default/web-1");
    world.pve.kill("third");
    world.k8s.end_terminating_pods();
    assert_ended(&drain.finish(), 1, &["quorum"]);
    world.pve.revive("third");

    world.k8s.set_label("here", CONTROL_PLANE, "");
    assert_ended(&wait(&this_host()), 1, &["1 of 1", "--force"]);
    world.k8s.set_ready("spare", Ready::Unknown);
    assert_ended(&wait("other"), 1, &["no Ready Node", "--force"]);
    assert_eq!(world.k8s.cordoned(), NONE);
}

#[test]
fn a_host_stays_in_the_queue_while_ha_lends_it_another_control_plane_node() {
    let world = lab();
    let _kubelets = world.k8s.keep_ending_pods();
    control_plane_on_each_host(&world);
    let launch = launch(&world, "");
    assert_ended(&launch.run(&["drain", "third", "--wait"]), 0, &[]);
    let drain = spawn(&launch, &["drain", "--wait"]);
    wait_for_line(&drain, "waiting: third is drained");

    world.pve.migrate(103, &this_host());
    assert_ended(&launch.run(&["undrain", "third"]), 0, &[]);
    wait_for_line(&drain, "carries 2 of 3");
    world.pve.migrate(103, "third");
    assert_ended(&drain.finish(), 0, &["is drained. "]);
}

//! From a change in Proxmox to its effect on the Node, and from a signal to the exit.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use support::kubernetes::{Ready, SHUTDOWN};
use support::proxmox::Fault;

use crate::stage::{Contender, Stage, in_parallel, node_name, poll, vmid};
use crate::table::{row, spread, table, time};

/// A second apart, so that they fall on every part of a pass.
const SAMPLES: u32 = 9;
const PATIENCE: Duration = Duration::from_mins(1);

pub fn measure(contender: &Contender) {
    table(&["Reaction", "Median", "Worst"]);
    // The last Node is left as a witness.
    let (stage, mut controller) = Stage::in_service(contender, SAMPLES + 1, SAMPLES + 1, "");
    let (pve, k8s) = (&stage.world.pve, &stage.world.k8s);

    staggered(
        "A resize, until the label follows",
        |vmid| pve.edit(vmid, |guest| guest.cores(4)),
        |name| k8s.node(name).label("node.kubernetes.io/instance-type") == Some("4VCPU-2GB"),
    );
    for index in 0..SAMPLES {
        k8s.set_ready(&node_name(index), Ready::Unknown);
    }
    staggered(
        "A stop, until the silent Node is tainted",
        |vmid| pve.stop(vmid),
        |name| k8s.node(name).has_taint(SHUTDOWN),
    );
    staggered(
        "A destroyed VM, until its Node is gone",
        |vmid| pve.destroy(vmid),
        |name| k8s.find_node(name).is_none(),
    );

    let mut exits = Vec::new();
    for _ in 0..SAMPLES {
        pve.inject(Fault::hang());
        stage.wait_for_a_request();
        let began = Instant::now();
        controller.terminate();
        exits.push(began.elapsed());
        pve.heal();
        controller = stage.start_leading();
    }
    spread("SIGTERM with Proxmox hanging, until the exit", exits);
}

fn staggered(what: &str, change: impl Fn(u32) + Sync, has_followed: impl Fn(&str) -> bool + Sync) {
    let samples = Mutex::new(Vec::new());
    in_parallel(SAMPLES as usize, SAMPLES, |index| {
        std::thread::sleep(Duration::from_secs(index.into()));
        let began = Instant::now();
        change(vmid(index));
        let took = poll(PATIENCE, || has_followed(&node_name(index))).then(|| began.elapsed());
        samples.lock().unwrap().push(took);
    });
    match samples.into_inner().unwrap().into_iter().collect() {
        Some(samples) => spread(what, samples),
        None => row(&[what.into(), format!("not done in {}", time(PATIENCE))]),
    }
}

//! From a change in Proxmox to its effect on the Node, and from a signal to the exit.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use support::kubernetes::{Ready, SHUTDOWN};
use support::proxmox::Fault;
use support::wait_until;

use crate::stage::{PLAIN, Stage, in_parallel, node_name, vmid};
use crate::{spread, table};

/// A second apart, so that they fall on every part of a pass.
const SAMPLES: u32 = 9;

pub fn measure(binary: &Path) {
    table(&["Reaction", "Median", "Worst"]);
    // The last Node is left as a witness.
    let stage = Stage::new(binary, PLAIN, SAMPLES + 1);
    let (pve, k8s) = (&stage.world.pve, &stage.world.k8s);
    let observer = stage.observe();
    let mut controller = stage.start_leading();
    (0..=SAMPLES).for_each(|index| stage.join(index));
    observer.wait_for(SAMPLES + 1);

    staggered("A resize, until the label follows", |index, name| {
        pve.edit(vmid(index), |guest| guest.cores(4));
        wait_until("the new size", || {
            k8s.node(name).label("node.kubernetes.io/instance-type") == Some("4VCPU-2GB")
        });
    });
    for index in 0..SAMPLES {
        k8s.set_ready(&node_name(index), Ready::Unknown);
    }
    staggered("A stop, until the silent Node is tainted", |index, name| {
        pve.stop(vmid(index));
        k8s.wait_for_taint(name, SHUTDOWN);
    });
    staggered("A destroyed VM, until its Node is gone", |index, name| {
        pve.destroy(vmid(index));
        k8s.wait_until_deleted(name);
    });

    let mut exits = Vec::new();
    for _ in 0..SAMPLES {
        pve.inject(Fault::hang());
        stage.world.wait_for_listings(1);
        let began = Instant::now();
        controller.terminate();
        exits.push(began.elapsed());
        pve.heal();
        controller = stage.start_leading();
    }
    spread("SIGTERM with Proxmox hanging, until the exit", exits);
}

fn staggered(what: &str, change_and_wait: impl Fn(u32, &str) + Sync) {
    let samples = Mutex::new(Vec::new());
    in_parallel(SAMPLES as usize, SAMPLES, |index| {
        std::thread::sleep(Duration::from_secs(index.into()));
        let began = Instant::now();
        change_and_wait(index, &node_name(index));
        samples.lock().unwrap().push(began.elapsed());
    });
    spread(what, samples.into_inner().unwrap());
}

//! 10,000 Nodes, each with a new name and a new VM, through 100 VMIDs.

use std::path::Path;

use support::kubernetes::NODES;

use crate::stage::{PLAIN, Stage, in_parallel, vmid};
use crate::{row, table, usage};

const PLACES: u32 = 100;
const GENERATIONS: u32 = 100;

pub fn measure(binary: &Path) {
    table(&["Nodes so far", "Resident memory", "Threads", "Open files"]);
    let stage = Stage::new(binary, PLAIN, PLACES);
    let controller = stage.start_leading();
    for generation in 1..=GENERATIONS {
        let observer = stage.observe();
        let name = |place| format!("node-{generation}-{place}");
        for place in 0..PLACES {
            let mut guest = stage.guest(place);
            guest.name = name(place);
            stage.world.pve.destroy(vmid(place));
            stage
                .world
                .pve
                .create(guest.uuid(&format!("{generation:08x}-0000-4000-8000-{place:012x}")));
        }
        in_parallel(4, PLACES, |place| stage.join_as(&name(place), place));
        observer.wait_for(PLACES);
        if [1, 10, 50, GENERATIONS].contains(&generation) {
            stage.wait_for_quiet();
            let used = usage::of(controller.pid());
            let memory = format!("{:.1} MiB", used.resident_mib);
            row(&[
                (generation * PLACES).to_string(),
                memory,
                used.threads.to_string(),
                used.open_files.to_string(),
            ]);
        }
        stage.world.k8s.api().delete(NODES);
    }
}

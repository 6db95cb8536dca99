//! 10,000 Nodes, each with a new name and a new VM, through 100 VMIDs.

use std::time::{Duration, Instant};

use support::kubernetes::NODES;

use crate::stage::{Contender, PLAIN, Stage, in_parallel, vmid};
use crate::table::{row, table};
use crate::usage;

const PLACES: u32 = 100;
const GENERATIONS: u32 = 100;
/// A controller that limits its own rate would take half an hour.
const LONGEST: Duration = Duration::from_mins(3);

pub fn measure(contender: &Contender) {
    table(&["Nodes so far", "Resident memory", "Threads", "Open files"]);
    let stage = Stage::new(contender, PLAIN, PLACES);
    let controller = stage.start_leading();
    let began = Instant::now();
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
        if let Err(shortfall) = observer.wait_for(PLACES, Instant::now()) {
            return row(&[(generation * PLACES).to_string(), shortfall.to_string()]);
        }
        let is_late = began.elapsed() > LONGEST;
        if is_late || [1, 10, 50, GENERATIONS].contains(&generation) {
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
        if is_late {
            return;
        }
        stage.world.k8s.api().delete(NODES);
    }
}

//! From a Node's creation to its taint being lifted, one Node at a time, among 500 guests.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::floor::Floor;
use crate::stage::{CONDITIONS, Observer, Stage};
use crate::{median, ratio, row, table, time};

const GUESTS: u32 = 500;
/// The floor and the controller take turns, so that both meet the same machine.
const TURNS: u32 = 20;
const JOINS_PER_TURN: u32 = 10;
/// Lets the last Node's Event be written before the next Node joins.
const PAUSE: Duration = Duration::from_millis(50);

pub fn measure(binary: &Path) {
    table(&[
        "One Node joins",
        "Median",
        "Floor",
        "Ratio",
        "Proxmox requests",
        "First after a start",
    ]);
    for conditions in CONDITIONS {
        let stage = Stage::new(binary, conditions, GUESTS);
        let (observer, floor) = (stage.observe(), Floor::new(&stage));
        let mut indexes = 0..GUESTS;
        let (mut floors, mut firsts, mut joins, mut requests) = (vec![], vec![], vec![], vec![]);
        for _ in 0..TURNS {
            for index in indexes.by_ref().take(JOINS_PER_TURN as usize) {
                floors.push(join(&stage, &observer, index, || {
                    floor.initialise_one(index)
                }));
            }
            let _controller = stage.start_leading();
            firsts.push(join(&stage, &observer, indexes.next().unwrap(), || ()));
            for index in indexes.by_ref().take(JOINS_PER_TURN as usize) {
                stage.world.pve.log().clear();
                joins.push(join(&stage, &observer, index, || ()));
                requests.push(stage.world.pve.log().count(""));
            }
        }
        requests.sort();
        let (join, floor) = (median(joins), median(floors));
        let requests = requests[requests.len() / 2].to_string();
        row(&[
            conditions.name.into(),
            time(join),
            time(floor),
            ratio(join, floor),
            requests,
            time(median(firsts)),
        ]);
    }
}

fn join(stage: &Stage, observer: &Observer, index: u32, initialise: impl FnOnce()) -> Duration {
    stage.join(index);
    let joined = Instant::now();
    initialise();
    let took = observer.wait_for(1).saturating_duration_since(joined);
    std::thread::sleep(PAUSE);
    took
}

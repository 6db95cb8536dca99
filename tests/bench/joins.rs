//! From a Node's creation to its taint being lifted, one Node at a time, among 500 guests.

use std::time::{Duration, Instant};

use support::kubernetes::NODES;

use crate::floor::Floor;
use crate::observer::Shortfall;
use crate::stage::{CONDITIONS, Contender, Stage};
use crate::table::{median, ratio, row, table, time};

const GUESTS: u32 = 500;
/// The floor and the controller take turns, so that both meet the same machine.
const TURNS: u32 = 10;
const JOINS_PER_TURN: usize = 10;
/// Lets the last Node's Event be written before the next Node joins.
const PAUSE: Duration = Duration::from_millis(50);

pub fn measure(contender: &Contender) {
    table(&[
        "One Node joins",
        "Median",
        "Floor",
        "Ratio",
        "Proxmox requests",
        "First after a start",
    ]);
    for conditions in CONDITIONS {
        let cells = figures(&Stage::new(contender, conditions, GUESTS));
        let cells = cells.unwrap_or_else(|shortfall| vec![shortfall.to_string()]);
        row(&[vec![conditions.name.into()], cells].concat());
    }
}

fn figures(stage: &Stage) -> Result<Vec<String>, Shortfall> {
    let (observer, floor) = (stage.observe(), Floor::new(stage));
    let join = |index, initialise: &dyn Fn()| {
        stage.join(index);
        let joined = Instant::now();
        initialise();
        let took = observer.wait_for(1, joined);
        std::thread::sleep(PAUSE);
        took
    };
    let mut indexes = 0..GUESTS;
    let (mut floors, mut firsts, mut joins, mut requests) = (vec![], vec![], vec![], vec![]);
    for _ in 0..TURNS {
        // A controller may visit every Node when it starts, which is not what is measured here.
        stage.world.k8s.api().delete(NODES);
        for index in indexes.by_ref().take(JOINS_PER_TURN) {
            floors.push(join(index, &|| floor.initialise_one(index))?);
        }
        let _controller = stage.start_leading();
        firsts.push(join(indexes.next().unwrap(), &|| ())?);
        for index in indexes.by_ref().take(JOINS_PER_TURN) {
            stage.world.pve.log().clear();
            joins.push(join(index, &|| ())?);
            requests.push(stage.requests());
        }
    }
    let (join, floor) = (median(joins), median(floors));
    Ok(vec![
        time(join),
        time(floor),
        ratio(join, floor),
        median(requests).to_string(),
        time(median(firsts)),
    ])
}

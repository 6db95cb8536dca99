//! What Proxmox is asked while nothing changes.

use std::time::Duration;

use support::kubernetes::Ready;

use crate::stage::{Contender, Stage, node_name};
use crate::table::{row, table};

const NODES: u32 = 100;
/// Kubernetes' own controllers look at each Node once in five minutes.
const MINUTES: usize = 5;

pub fn measure(contender: &Contender) {
    table(&[
        "Proxmox requests a minute",
        "Over five minutes",
        "In the fifth",
    ]);
    let sites =
        [0, NODES / 2].map(|silent| (silent, Stage::in_service(contender, NODES, NODES, "")));
    for (silent, (stage, _)) in &sites {
        for index in 0..*silent {
            stage.world.k8s.set_ready(&node_name(index), Ready::Unknown);
        }
        stage.world.pve.log().clear();
    }
    let counts = || sites.each_ref().map(|(_, (stage, _))| stage.requests());
    std::thread::sleep(Duration::from_mins(MINUTES as u64 - 1));
    let early = counts();
    std::thread::sleep(Duration::from_mins(1));
    for (((silent, _), early), all) in sites.iter().zip(early).zip(counts()) {
        row(&[
            format!("{NODES} Nodes, {silent} of them silent"),
            (all / MINUTES).to_string(),
            (all - early).to_string(),
        ]);
    }
}

//! From a signal for the leader to the Lease naming the standby, with the default Lease settings.

use std::time::{Duration, Instant};

use serde_json::Value;
use support::kubernetes::LEASES;

use crate::stage::{Contender, PLAIN, Stage};
use crate::table::{spread, table};

const SAMPLES: usize = 5;
/// Long enough for any standby to have seen the leader renew.
const SETTLING: Duration = Duration::from_secs(5);

pub fn measure(contender: &Contender) {
    table(&["Hand-over", "Median", "Worst"]);
    let stage = Stage::new(contender, PLAIN, 0);
    for signal in ["TERM", "KILL"] {
        report(signal, &stage);
    }
}

fn report(signal: &str, stage: &Stage) {
    let k8s = &stage.world.k8s;
    k8s.api().delete(LEASES);
    let mut leader = stage.start();
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        let old = k8s.wait_for_leader().holder;
        let standby = stage.start();
        std::thread::sleep(SETTLING);
        let mut events = k8s.api().watch(LEASES);
        let began = Instant::now();
        leader.signal(signal);
        let has_new_holder = |event: &String| {
            let event: Value = serde_json::from_str(event).unwrap();
            let holder = event["object"]["spec"]["holderIdentity"].as_str();
            holder.is_some_and(|holder| !holder.is_empty() && holder != old)
        };
        events
            .find(has_new_holder)
            .expect("the standby to take over");
        samples.push(began.elapsed());
        leader = standby;
    }
    spread(&format!("After SIG{signal}"), samples);
}

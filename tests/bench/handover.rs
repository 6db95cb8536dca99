//! From a signal for the leader to the Lease naming the standby, with the default Lease settings.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::Value;
use support::Process;
use support::kubernetes::{LEASE_NAME, LEASES};

use crate::stage::{PLAIN, Stage};
use crate::{spread, table};

const SAMPLES: usize = 5;
/// Long enough for any standby to have seen the leader renew.
const SETTLING: Duration = Duration::from_secs(5);

pub fn measure(binary: &Path) {
    table(&["Hand-over", "Median", "Worst"]);
    let stage = Stage::new(binary, PLAIN, 0);
    let lease = format!("--leader-elect-resource-name={LEASE_NAME}");
    for signal in ["TERM", "KILL"] {
        report(
            "the controller",
            signal,
            &stage,
            || stage.start(),
            |controller| controller,
        );
    }
    report(
        "kube-controller-manager",
        "TERM",
        &stage,
        || stage.start_client_go(&[&lease]),
        |process| process,
    );
}

fn report<T>(
    name: &str,
    signal: &str,
    stage: &Stage,
    start: impl Fn() -> T,
    process: impl Fn(&T) -> &Process,
) {
    let k8s = &stage.world.k8s;
    k8s.api().delete(LEASES);
    let mut leader = start();
    let mut samples = Vec::new();
    for _ in 0..SAMPLES {
        let old = k8s.wait_for_leader().holder;
        let standby = start();
        std::thread::sleep(SETTLING);
        let mut events = k8s.api().watch(LEASES);
        let began = Instant::now();
        process(&leader).signal(signal);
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
    spread(&format!("{name}, after SIG{signal}"), samples);
}

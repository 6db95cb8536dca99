//! Thousands of random histories, each of which has to keep the invariants and converge.
//!
//! `SIMULATION_SEED=n` runs one history and prints it with every request. `SOAK_HISTORIES=n` runs
//! that many, and a quarter as many with HA. `SOAK_FROM=n` is their first seed.

mod crowd;
mod fencing;
mod history;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use proxmox_ccm::model::{EventReason, Notice};

use crate::cluster::{At, Guest};
use crate::exemptions::Allowed::{self, Truly};
use history::History;
pub use history::one_of;

const HISTORIES: u64 = 2000;
/// One history in so many has a crowd, and one in so many is followed until it rests. Both cost
/// too much for all.
const CROWDED: u64 = 200;
const RESTED: u64 = 4;
const MOST_FAILURES: usize = 20;

/// A run that reaches one of these in under 1% of its histories shows too little.
const MUST_REACH: [&str; 15] = [
    "a move",
    "its own addresses",
    "an ID by VMID",
    "an ID by UUID",
    "a deletion for a free VMID",
    "a deletion for a reused VMID",
    "a deletion held back",
    "a deletion that waited its turn",
    "a stale ID",
    "a shutdown taint",
    "out of service",
    "a change inside a probe",
    "a Node kept for a copy behind a reused VMID",
    "a Node that a finalizer holds",
    "rest",
];

const MUST_REACH_WITH_HA: [&str; 4] = [
    "a sign of life on a host that HA calls fenced",
    "a taint for a fenced host",
    "a running VM on an offline host, left alone",
    "a lack of proof",
];

#[test]
fn no_history_harms_a_living_node_and_each_converges() {
    live_many(live, histories(), &MUST_REACH);
}

#[test]
fn no_history_of_lost_hosts_taints_a_running_vm_or_forgets_a_fenced_one() {
    live_many(live_with_ha, histories() / 4, &MUST_REACH_WITH_HA);
}

fn setting(name: &str) -> Option<u64> {
    Some(std::env::var(name).ok()?.parse().expect(name))
}

pub fn histories() -> u64 {
    setting("SOAK_HISTORIES").unwrap_or(HISTORIES)
}

pub fn live_many(
    live: fn(u64, bool) -> BTreeSet<Allowed>,
    count: u64,
    must_reach: &[&'static str],
) {
    if let Some(seed) = setting("SIMULATION_SEED") {
        live(seed, true);
        return;
    }
    let first = setting("SOAK_FROM").unwrap_or(0);
    let (next, reached) = (
        AtomicU64::new(first),
        Mutex::new(BTreeMap::<_, Vec<u64>>::new()),
    );
    let failed = Mutex::new(Vec::new());
    let work = || loop {
        let seed = next.fetch_add(1, Ordering::Relaxed);
        if seed >= first + count || failed.lock().unwrap().len() >= MOST_FAILURES {
            return;
        }
        match catch_unwind(|| live(seed, false)) {
            Ok(its) => {
                let mut reached = reached.lock().unwrap();
                its.into_iter()
                    .for_each(|it| reached.entry(it).or_default().push(seed));
            }
            Err(_) => failed.lock().unwrap().push(seed),
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let (failed, reached) = (failed.into_inner().unwrap(), reached.into_inner().unwrap());
    let replay = "SIMULATION_SEED=n cargo test --test simulation no_history";
    let line = |(what, seeds): (_, &Vec<_>)| format!("\n{:8} {what:?}", seeds.len());
    let lines = String::from_iter(reached.iter().map(line));
    println!("of {count} histories, so many reached:{lines}");
    assert!(failed.is_empty(), "run each of {failed:?} as {replay}");
    for what in must_reach {
        let times = reached.get(&Truly(what)).map_or(0, Vec::len) as u64;
        assert!(times >= count.div_ceil(100), "only {times} reached {what}");
    }
    for (allowed, seeds) in reached {
        if let Allowed::Exempt(exemption) = allowed {
            let (times, most) = (seeds.len(), exemption.most_in(count));
            let some = &seeds[..times.min(MOST_FAILURES)];
            assert!(
                times <= most,
                "{times} needed {exemption:?}, where {most} may; run each of {some:?} as {replay}"
            );
        }
    }
}

#[test]
fn a_seed_gives_the_same_history_each_time() {
    let story = |seed| {
        let mut history = History::new(seed);
        history.suffer(false);
        let writes = history.world.writes.iter();
        let writes = writes.map(|(time, write)| (*time, write.action.clone()));
        (Vec::from_iter(writes), history.world.requests.clone())
    };
    assert_eq!(story(1), story(1));
    assert_ne!(story(1), story(2));
}

fn live_with_ha(seed: u64, verbose: bool) -> BTreeSet<Allowed> {
    let mut history = History::with_ha(seed);
    history.world.verbose = verbose;
    history.lose_hosts();
    history.await_taints();
    let world = &mut history.world;
    let is_lack = |(_, it): &(_, Notice)| it.event == Some(EventReason::OutOfServiceHeldBack);
    if world.said.iter().any(is_lack) {
        world.reach("a lack of proof");
    }
    let is_lost = |at: At, it: &Guest| !world.clusters[at.0].hosts[it.host].condition.is_member();
    if world.guests().any(|(at, it)| it.running && is_lost(at, it)) {
        world.reach("a running VM on an offline host, left alone");
    }
    history.heal();
    history.world.converge();
    std::mem::take(&mut history.world.reached)
}

fn live(seed: u64, verbose: bool) -> BTreeSet<Allowed> {
    let mut history = History::new(seed);
    history.world.verbose = verbose;
    history.suffer(seed.is_multiple_of(CROWDED));
    history.heal();
    let world = &mut history.world;
    world.converge();
    if seed.is_multiple_of(RESTED) {
        world.come_to_rest();
    }
    for node in world.store.nodes.values() {
        let is_swapped_in = |(at, guest): (At, &Guest)| {
            let old = world.destroyed.get(&at).filter(|(old, _)| old.running);
            node.owns(guest) && guest.running && old.is_some_and(|(_, at)| *at == guest.started)
        };
        let is_homeless = node.home().is_some_and(|at| world.guest(at).is_none());
        if node.view.terminating {
            world.reached.insert(Truly("a Node that a finalizer holds"));
        } else if is_homeless && world.guests().any(is_swapped_in) {
            world
                .reached
                .insert(Truly("a Node kept for a copy behind a reused VMID"));
        }
    }
    for (_, notice) in &world.said {
        world.reached.insert(Truly(match notice.event {
            Some(EventReason::DeletionHeldBack) => "a deletion held back",
            Some(EventReason::StaleProviderID) => "a stale ID",
            Some(EventReason::AmbiguousGuest) => "a tie",
            _ => continue,
        }));
    }
    std::mem::take(&mut world.reached)
}

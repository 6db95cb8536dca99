//! Random histories of drains and reboots, run by the product's own drain code.
//!
//! `layout` makes up a `site`, and this file what befalls it. `promise` and `cordons` judge.

mod acts;
mod cordons;
mod layout;
mod links;
mod promise;
mod site;
mod workload;

use std::collections::BTreeSet;

use fastrand::Rng;
use futures_util::future::{join, join_all};
use proxmox_ccm::controller::drain::{Manner, Stopped};
use tokio::time::sleep;

use crate::change::Change::{self, *};
use crate::cluster::{At, Condition, Health, Rights, Time, seconds};
use crate::exemptions::{Allowed, Exemption};
use crate::ha::Order;
use crate::histories::{histories, live_many, one_of};
use acts::Downfall;
use cordons::LONGEST_SHUTDOWN;
use links::Shared;
use site::{EAST, Phase, Site};

const MUST_REACH: [&str; 15] = [
    "a host drained by the command",
    "a host drained by its shutdown",
    "a Node drained for maintenance",
    "a drained Node whose ID does not name its guest",
    "a control plane that holds",
    "a refusal for the control plane",
    "a drain that fails",
    "an eviction",
    "a budget's refusal",
    "a shutdown with no majority left",
    "a shutdown that lets go",
    "a turn",
    "an admin's cordon",
    "a command's cordon",
    "a cordon for maintenance",
];

const MUST_REACH_IN_TURNS: [&str; 5] = [
    "turns under Freeze",
    "turns under Failover",
    "turns under Migrate",
    "a control plane that holds",
    "a budget's refusal",
];

const WAIT: Manner = Manner {
    force: false,
    wait: true,
    dry_run: false,
};

#[test]
fn no_history_of_drains_breaks_the_promise() {
    live_many(
        |seed, verbose| live(seed, verbose, false),
        histories() / 20,
        &MUST_REACH,
    );
}

#[test]
fn no_history_of_turns_has_two_at_once_or_starves_a_host() {
    live_many(
        |seed, verbose| live(seed, verbose, true),
        histories() / 100,
        &MUST_REACH_IN_TURNS,
    );
}

fn live(seed: u64, verbose: bool, is_patching: bool) -> BTreeSet<Allowed> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let mut rng = Rng::with_seed(seed);
        let site = Shared::new(Site::new(&mut rng, is_patching));
        site.get().world.verbose = verbose;
        site.get().note(format!("seed {seed}"));
        let story = async {
            sleep(seconds(50)).await;
            let troubles = trouble(&site, rng.fork());
            match is_patching {
                true => _ = join(patch_all(&site), troubles).await,
                false => _ = join(drain_some(&site, rng), troubles).await,
            }
            settle(&site).await;
        };
        tokio::select! {
            biased;
            () = story => {}
            () = site.lead() => {}
        }
        std::mem::take(&mut site.get().world.reached)
    })
}

/// Every host runs `drain --wait && upgrade && reboot` at once.
async fn patch_all(site: &Shared) {
    let hosts = site.get().hosts.len();
    let spread = one_of(&mut site.get().world.rng, &[1, 1, 20]);
    let patch = async |host| {
        site.pause(0..spread).await;
        let mut outcome = site.command(host, WAIT, seconds(3 * 3600)).await;
        if outcome == Err(Stopped::OutOfTime) {
            let slow = Allowed::Exempt(Exemption::SlowWorkload);
            site.get().world.reached.insert(slow);
            outcome = site.command(host, WAIT, seconds(3 * 3600)).await;
        }
        assert_eq!(outcome, Ok(()), "pve{host} never had its turn");
        site.pause(1..60).await;
        site.go_down(host, Downfall::Reboot).await;
    };
    join_all((0..hosts).map(patch)).await;
    let mut site = site.get();
    let case = MUST_REACH_IN_TURNS[site.policy as usize];
    site.world.reach(case);
}

/// A few things begin at about the same time.
async fn drain_some(site: &Shared, mut rng: Rng) {
    let spread = one_of(&mut rng, &[1, 30, 150, 400]);
    let acts = (0..rng.u8(2..7)).map(|_| (rng.fork(), rng.bool()));
    join_all(
        Vec::from_iter(acts)
            .into_iter()
            .map(async |(rng, is_first)| {
                site.pause(0..if is_first { 1 } else { spread }).await;
                act(site, rng).await;
            }),
    )
    .await;
}

fn some_node(site: &Shared, rng: &mut Rng) -> (At, String) {
    let site = site.get();
    let guests = site
        .world
        .guests()
        .map(|(at, it)| (at, it.kubelet.node.to_string()));
    rng.choice(Vec::from_iter(guests)).unwrap()
}

async fn act(site: &Shared, mut rng: Rng) {
    let hosts = site.get().hosts.len();
    let (host, (at, name)) = (rng.usize(..hosts), some_node(site, &mut rng));
    let maintenance = |is_on| Ha(EAST, Order::Maintenance(host, is_on));
    match rng.u8(..24) {
        0 | 1 => {
            let drain = |host| site.command(host, Manner::default(), seconds(240));
            let _ = join(drain(host), drain((host + 1) % hosts)).await;
        }
        2..9 => {
            let manner = Manner {
                force: rng.u8(..10) == 0,
                wait: rng.u8(..3) == 0,
                dry_run: false,
            };
            let patience = seconds(one_of(&mut rng, &[5, 240, 240, 240]));
            let _ = site.command(host, manner, patience).await;
            site.pause(0..60).await;
            match rng.u8(..4) {
                0 => site.get().undrain(host),
                1 => site.go_down(host, Downfall::Reboot).await,
                _ => {}
            }
        }
        9..12 => site.go_down(host, Downfall::Reboot).await,
        // A UPS stops one host, and soon the others.
        12 => {
            let others = one_of(&mut rng, &[Downfall::Reboot, Downfall::Undrained]);
            let stop = async |each| {
                sleep(seconds(if each == host { 0 } else { 5 })).await;
                site.go_down(
                    each,
                    if each == host {
                        Downfall::Reboot
                    } else {
                        others
                    },
                )
                .await;
            };
            join_all((0..hosts).map(stop)).await;
        }
        13 if rng.u8(..4) == 0 => site.go_down(host, Downfall::CalledOff).await,
        13 => site.go_down(host, Downfall::Crash).await,
        14 | 15 => site.get().apply(maintenance(true)),
        16 => for_a_while(site, maintenance(true), maintenance(false)).await,
        17 => site.get().cordon_by_hand(&name),
        18 | 19 => {
            site.pause(0..20).await;
            let cordoned = Vec::from_iter(
                site.get()
                    .nodes()
                    .filter(|it| it.cordoned)
                    .map(|it| it.name.clone()),
            );
            if let Some(name) = rng.choice(cordoned) {
                site.get().uncordon_by_hand(&name);
            }
        }
        20 => site.get().undrain(host),
        21 if site.get().hosts[host].phase == Phase::Up => site.get().migrate(at, host),
        22 => for_a_while(site, Stop(at), Start(at)).await,
        _ => {
            for_a_while(
                site,
                SetKubelet(at, Health::Silent),
                SetKubelet(at, Health::Ready),
            )
            .await
        }
    }
}

async fn for_a_while(site: &Shared, begin: Change, end: Change) {
    site.get().apply(begin);
    site.pause(5..120).await;
    site.get().apply(end);
}

/// Faults of the two APIs, one after another.
async fn trouble(site: &Shared, mut rng: Rng) {
    if !site.get().is_troubled {
        return;
    }
    let hosts = site.get().hosts.len();
    let rights = site.get().cluster().rights;
    let pauses = if site.get().is_patching { 300 } else { 20 };
    site.get().world.flaky = rng.u8(..3) == 0;
    for _ in 0..rng.u8(1..4) {
        site.pause(0..pauses).await;
        let (host, (at, _)) = (rng.usize(..hosts), some_node(site, &mut rng));
        match rng.u8(..9) {
            0 => site.get().apply(NewLeader),
            1 => {
                let mut site = site.get();
                site.outage_until = site.world.now + seconds(rng.u64(1..40));
            }
            2 => site.get().apply(RestartPmxcfs(
                EAST,
                host,
                Time::from_millis(rng.u64(..4000)),
            )),
            3 => for_a_while(site, Ail(EAST, host, true), Ail(EAST, host, false)).await,
            4 => {
                for_a_while(
                    site,
                    StallHost(EAST, host, true),
                    StallHost(EAST, host, false),
                )
                .await
            }
            5 => {
                let none = one_of(&mut rng, &[Rights::Revoked, Rights::Nothing]);
                for_a_while(site, SetRights(EAST, none), SetRights(EAST, rights)).await;
            }
            6 => for_a_while(site, Hide(at, true), Hide(at, false)).await,
            _ => {
                site.get()
                    .turn_host(host, Condition::Up, Condition::Hanging);
                site.pause(5..90).await;
                site.get()
                    .turn_host(host, Condition::Hanging, Condition::Up);
            }
        }
    }
    site.pause(0..300).await;
    site.get().world.flaky = false;
}

/// With all well again, the cordons have to come right.
async fn settle(site: &Shared) {
    sleep(seconds(40)).await;
    let was_called_off = site.get().was_called_off;
    let soon = site.get().world.now + seconds(400);
    loop {
        site.get().start_guests();
        sleep(seconds(15)).await;
        let mut site = site.get();
        match site.check_cordons() {
            Ok(cases) => return cases.into_iter().for_each(|it| site.world.reach(it)),
            Err(_) if site.world.now < soon => {}
            Err(why) => {
                if !was_called_off {
                    assert!(site.has_a_node_that_came_back(), "{why}");
                    site.world
                        .reached
                        .insert(Allowed::Exempt(Exemption::CameBackUnseen));
                }
                assert!(site.world.now < soon + LONGEST_SHUTDOWN, "{why}");
            }
        }
    }
}

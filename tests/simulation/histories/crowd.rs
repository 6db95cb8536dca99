//! Sites of hundreds of guests, in which many Nodes are hit at once.

use std::time::Duration;

use super::history::{History, one_of};
use crate::change::Change::{self, *};
use crate::cluster::{At, Health, Joins, Make, seconds};

const FIRST_VMID: u32 = 1000;

impl History {
    /// Adds the crowd to the first region. Returns the guests that are Nodes.
    pub fn crowd_in(&mut self) -> Vec<At> {
        let (guests, nodes) = (self.rng.u32(200..500), self.rng.u32(20..80));
        let delays = &mut self.world.delays;
        delays.proxmox = Duration::from_millis(one_of(&mut self.rng, &[20, 100, 200]));
        delays.fixed = true;
        self.world.config.lifecycle.max_deletions_per_minute = 10;
        let at = |index| At(0, FIRST_VMID + index);
        let creations = Vec::from_iter((0..guests).map(|index| {
            let joins = match index {
                _ if index >= nodes => Joins::Never,
                _ if self.rng.u8(..8) == 0 => Joins::WithoutNodeIp,
                _ => Joins::Tainted,
            };
            let name = format!("crowd-{index}");
            Create(at(index), self.host(0), name, Make::Vm, joins)
        }));
        self.world.apply_all(creations);
        (0..nodes).map(at).collect()
    }

    /// Just enough that the cache relies on uptimes, and no longer reads every config again.
    pub fn add_bystanders(&mut self) {
        let creations = Vec::from_iter((FIRST_VMID..FIRST_VMID + 40).map(|vmid| {
            Create(
                At(0, vmid),
                self.host(0),
                format!("bystander-{vmid}"),
                Make::Vm,
                Joins::Never,
            )
        }));
        self.world.apply_all(creations);
        // An uptime lags, so it never vouches for a config that was read as its guest started.
        self.world.run(seconds(20));
    }

    pub fn strike(&mut self, nodes: &[At]) {
        let host = self.host(0);
        let is_there = |at: &At| self.world.guest(*at).is_some_and(|it| it.host == host);
        let on_host = nodes.iter().copied().filter(is_there);
        let some = self.rng.choose_multiple(nodes.iter().copied(), 15);
        let changes: Vec<Change> = match self.rng.u8(..7) {
            0 => on_host.map(Stop).collect(),
            1 => on_host.map(|at| SetKubelet(at, Health::Silent)).collect(),
            2 => {
                let unready = nodes.iter().map(|at| SetKubelet(*at, Health::NotReady));
                unready.chain([Destroy(some[0])]).collect()
            }
            3 => some.into_iter().map(Destroy).collect(),
            4 => {
                let leaving = Vec::from_iter(on_host);
                let other = self.host(0);
                leaving.into_iter().map(|at| Migrate(at, other)).collect()
            }
            5 => {
                let bystander = At(0, FIRST_VMID + 100);
                self.world.apply(Destroy(some[1]));
                self.world.run(seconds(self.rng.u64(..120)));
                self.swap_in_a_copy(some[0], bystander)
            }
            _ => nodes.iter().copied().map(Start).collect(),
        };
        self.world.apply_all(changes);
        self.world.run(seconds(self.rng.u64(..60)));
    }
}

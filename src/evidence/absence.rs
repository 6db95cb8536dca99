//! The proof that a Node's guest is gone. The rules' numbers are those of `docs/safety.md`.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::copies::{check_no_namesake, check_runs_nowhere};
use super::lookup::{Lookup, last_host};
use super::matching::{has_name_of, proven_uuid, was_matched_without_uuid};
use super::proof::{BETWEEN_READINGS, Proof, Vacancy};
use super::reason::Reason;
use super::stop::{Awaited, DeletionRule, Stop};
use super::witness::{LastFound, Witness, no_witness};
use crate::cache::{GuestId, Occupant, VmidProbe};
use crate::config::Config;
use crate::model::{GuestConfig, Kind, Marks, NodeView, Nodes, ProviderId};

/// How old the second reading may be when the Node is deleted.
const SHELF_LIFE: Duration = Duration::from_secs(10);

/// How far a proof has come. Any reading but "gone" takes it back to `Unproven`.
#[derive(Default)]
pub enum Absence {
    #[default]
    Unproven,
    /// A host said so then. Next comes the search for a copy, however long it takes.
    First { at: Instant },
    /// A host has said so again. Next comes a last look for a copy, in a newer listing.
    Second {
        first: Instant,
        expires: Instant,
        proof: Box<Proof>,
    },
}

/// Rule 1: it is ours. Gives the place whose guest has to be proven gone.
pub fn deletable_home(node: &NodeView, config: &Config) -> Result<GuestId, Reason> {
    match node.home() {
        _ if node.marks.ignore => Err(Reason::Marked(Marks::IGNORE)),
        _ if node.marks.bare_metal => Err(Reason::Marked(Marks::BARE_METAL)),
        _ if node.marks.keep => Err(Reason::Marked(Marks::KEEP)),
        _ if !node.provider_id.is_proxmox() => Err(Reason::NoProviderId),
        _ if !config.controllers.lifecycle => Err(Reason::LifecycleOff),
        _ if !config.lifecycle.delete_nodes => Err(Reason::DeletionOff),
        None => Err(Reason::NoHome),
        Some((region, _)) if config.cluster(&region).is_none() => Err(Reason::Unconfigured(region)),
        Some((region, vmid)) => Ok(GuestId(region, vmid)),
    }
}

/// A Node whose guest was not found, with all that a reading needs to judge its VMID.
pub struct Vanished<'a> {
    pub nodes: &'a Nodes,
    pub last_found: &'a LastFound,
    /// Why its guest was not found. That stands where no proof is called for.
    pub why: Reason,
}

impl Absence {
    pub fn prove(&mut self, lookup: &mut Lookup, vanished: &Vanished) -> Result<Proof, Stop> {
        let home = vanished.check_provable(lookup)?;
        match self {
            Self::Unproven => {
                let (_, took) = vanished.read(lookup, &home, lookup.pace.live_since)?;
                if took.start >= lookup.pace.fresh_since {
                    *self = Self::First { at: took.end };
                }
                Err(lookup.read_all_again())
            }
            Self::Second {
                first,
                expires,
                proof,
            } if lookup.now <= *expires => {
                check_runs_nowhere(lookup, *first)?;
                Ok(Proof::clone(proof))
            }
            &mut (Self::First { at: first } | Self::Second { first, .. }) => {
                let second = first + BETWEEN_READINGS;
                check_runs_nowhere(lookup, first)?;
                if lookup.now < second {
                    lookup.wake_at(second);
                    return Err(Stop::Wait(Awaited::SecondReading));
                }
                let oldest = lookup.now.checked_sub(SHELF_LIFE).unwrap_or(second);
                let (proof, took) = vanished.read(lookup, &home, oldest.max(second))?;
                let (expires, proof) = (took.start + SHELF_LIFE, Box::new(proof));
                *self = Self::Second {
                    first,
                    expires,
                    proof,
                };
                Err(lookup.read_all_again())
            }
        }
    }
}

impl Vanished<'_> {
    /// Rules 1 and 2, and whatever else can spare Proxmox the probe.
    fn check_provable(&self, lookup: &mut Lookup) -> Result<GuestId, Stop> {
        let node = lookup.node;
        if !lookup.is_watched() {
            return Err(self.why.clone().into());
        }
        let home =
            deletable_home(node, lookup.config).map_err(|why| why.under(DeletionRule::Ours))?;
        match (&node.provider_id, node.system_uuid) {
            // Nothing could tell whether it runs elsewhere.
            (_, None) if !was_matched_without_uuid(node) => {
                return Err(Reason::NoUuid.under(DeletionRule::RunsNowhere));
            }
            // A kubelet that names another machine than its providerID does may be anywhere.
            (ProviderId::Uuid(named), Some(own)) if !named.same_machine(own) => {
                return Err(self.why.clone().into());
            }
            _ => {}
        }
        lookup.check_silent()?;
        if let Some(kind) = lookup.cache.guest(&home).map(|it| it.row.place.kind) {
            self.judge_occupant(node, &home, kind, &lookup.guest_config(&home)?)?;
        }
        check_no_namesake(lookup)?;
        Ok(home)
    }

    /// Rules 3 and 5, by one reading. Gives what it shows, and when it was taken.
    fn read(
        &self,
        lookup: &mut Lookup,
        home: &GuestId,
        since: Instant,
    ) -> Result<(Proof, Range<Instant>), Stop> {
        let witness = Witness::find(lookup, self.nodes, home, self.last_found)?;
        let (node, need, GuestId(region, vmid)) = (lookup.node, lookup.fresh().since(since), home);
        let probe = VmidProbe {
            vmid: *vmid,
            witness: witness.vmid,
            read_witness: witness.node.is_some(),
        };
        let cache = lookup.cache.region(region)?;
        let (result, took) = cache.probe(probe, need)?;

        // It may have joined since that host was cut off, and nothing on it would show that.
        let is_new = node.is_uninitialized() && last_host(node).is_none();
        let membership = &result.membership;
        if !membership.is_quorate(last_host(node), &cache.listings.seen_hosts)
            || (is_new && membership.may_be_cut_off())
        {
            return Err(Reason::NoQuorum(region.clone()).into());
        }
        if !witness.vouches_for(&result, self.last_found) {
            return Err(no_witness(region));
        }
        lookup.met.push(DeletionRule::Witness);
        let vacancy = match &result.occupant {
            Occupant::NotAsked => return Err(no_witness(region)),
            Occupant::Nonsense => Err(Reason::Contradicts(region.clone())),
            Occupant::Hidden => Err(Reason::Hidden(home.clone())),
            Occupant::Nobody => Ok(Vacancy::Free),
            Occupant::Guest(kind, config) => self.judge_occupant(node, home, *kind, config),
        };
        let proof = Proof {
            guest: home.clone(),
            vacancy: vacancy?,
            url: membership.url.clone(),
            witness: witness.node.map(|node| node.name.clone()),
        };
        Ok((proof, took))
    }

    /// Whether the guest that holds the VMID now is surely not the Node's.
    fn judge_occupant(
        &self,
        node: &NodeView,
        home: &GuestId,
        kind: Kind,
        config: &GuestConfig,
    ) -> Result<Vacancy, Reason> {
        let own = proven_uuid(node).ok_or_else(|| self.why.clone())?;
        if let Some(lock) = &config.lock {
            return Err(Reason::Locked(home.clone(), lock.clone()));
        }
        match config.uuid {
            _ if kind == Kind::Container => Ok(Vacancy::Container),
            _ if config.template => Ok(Vacancy::Template),
            Some(its) if its.same_machine(own) => Err(self.why.clone()),
            _ if has_name_of(node, config) => Err(Reason::Rebuilt(home.clone())),
            Some(other) => Ok(Vacancy::OtherVm(other)),
            None => Err(self.why.clone()),
        }
    }
}

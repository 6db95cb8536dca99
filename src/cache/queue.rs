//! Which of a region's queries goes next.
//!
//! A host's API has three workers, so at most two queries are in flight. Each lane carries one at
//! a time, so whatever hangs leaves a place for the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::query::Query;
use super::reading::Need;
use crate::model::{Host, NodeName};

pub const MOST_IN_FLIGHT: usize = 2;
/// A query that has taken this long is no longer waited for by Nodes that can do without it.
pub const STALLED: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Cluster,
    Probe,
    /// For what is expected to take seconds: guest agents, and hosts and URLs that have failed.
    Slow,
    Host(Host),
}

type Turn = (Instant, u64);
pub type Askers = BTreeSet<NodeName>;

struct Waiting {
    lane: Lane,
    turn: Turn,
    askers: Askers,
}

pub struct Flight {
    query: Query,
    lane: Lane,
    pub asked: Instant,
    pub askers: Askers,
}

#[derive(Default)]
pub struct Queue {
    lanes: BTreeMap<Lane, BTreeMap<Turn, Query>>,
    waiting: HashMap<Query, Waiting>,
    flying: Vec<Flight>,
    count: u64,
    /// Listings pause until then, so that one serves a whole batch of joining Nodes.
    rest_until: Option<Instant>,
}

impl Queue {
    pub fn want(&mut self, query: Query, lane: Lane, need: Need<'_>) {
        let will_do =
            |flight: &&mut Flight| flight.query == query && Some(flight.asked) >= need.since;
        if let Some(flight) = self.flying.iter_mut().find(will_do) {
            flight.askers.extend(need.node.cloned());
            return;
        }
        self.count += 1;
        let turn = (
            need.now + Duration::from_secs(need.priority as u64),
            self.count,
        );
        let new = || Waiting {
            lane,
            turn,
            askers: Askers::new(),
        };
        let waiting = self.waiting.entry(query.clone()).or_insert_with(new);
        waiting.askers.extend(need.node.cloned());
        if turn <= waiting.turn {
            let lane = self.lanes.entry(waiting.lane.clone()).or_default();
            lane.remove(&waiting.turn);
            lane.insert(turn, query);
            waiting.turn = turn;
        }
    }

    pub fn next(&mut self, now: Instant) -> Option<Query> {
        self.rest_until = self.rest_until.filter(|until| now < *until);
        if self.flying.len() >= MOST_IN_FLIGHT {
            return None;
        }
        let is_open = |lane: &Lane| {
            let resting = *lane == Lane::Cluster && self.rest_until.is_some();
            !resting && self.flying.iter().all(|flight| flight.lane != *lane)
        };
        let open = self.lanes.iter().filter(|(lane, _)| is_open(lane));
        // An answer is told by its query, so a twin in another lane has to land first.
        let firsts = open.filter_map(|(lane, queries)| {
            let (turn, query) = queries.first_key_value()?;
            let is_new = self.flying.iter().all(|flight| flight.query != *query);
            is_new.then_some((lane, *turn))
        });
        let (lane, turn) = firsts.min_by_key(|&(lane, turn)| (*lane != Lane::Cluster, turn))?;
        let lane = lane.clone();
        let query = self.lanes.get_mut(&lane)?.remove(&turn)?;
        let askers = self.waiting.remove(&query)?.askers;
        self.flying.push(Flight {
            query: query.clone(),
            lane,
            asked: now,
            askers,
        });
        if self.waiting.is_empty() {
            self.waiting.shrink_to(16);
        }
        Some(query)
    }

    pub fn land(&mut self, query: &Query, now: Instant) -> Option<Flight> {
        let index = self
            .flying
            .iter()
            .position(|flight| flight.query == *query)?;
        let flight = self.flying.remove(index);
        let more_wanted = self.waiting.contains_key(query);
        if matches!(query, Query::Listing { .. }) && more_wanted && flight.askers.len() > 1 {
            let rest =
                (now.saturating_duration_since(flight.asked) * 4).min(Duration::from_millis(500));
            self.rest_until = Some(now + rest);
        }
        Some(flight)
    }

    /// Drops what waits for a host that will not answer, and returns who waited.
    pub fn abandon(&mut self, host: &Host) -> Askers {
        let queries = self
            .lanes
            .remove(&Lane::Host(host.clone()))
            .unwrap_or_default();
        let dropped = queries
            .values()
            .filter_map(|query| self.waiting.remove(query));
        dropped.flat_map(|waiting| waiting.askers).collect()
    }

    pub fn is_stalled(&self, host: &Host, now: Instant) -> bool {
        let stalled = || {
            self.flying
                .iter()
                .filter(|flight| now >= flight.asked + STALLED)
        };
        stalled().count() == MOST_IN_FLIGHT
            || stalled().any(|flight| matches!(&flight.lane, Lane::Host(other) if other == host))
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.rest_until
    }
}

//! Which of a region's queries goes next.
//!
//! A host's API has three workers, so at most two queries are in flight. Each lane carries one at
//! a time, so whatever hangs leaves a place for the rest.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::query::Query;
use super::reading::{Need, Priority};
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

/// By how long a Node has waited, then Node by Node.
type Turn = (Instant, Option<NodeName>, u64);
pub type Askers = BTreeSet<NodeName>;

/// The queries of one priority in one lane.
#[derive(Default)]
struct Line {
    queries: BTreeMap<Turn, Query>,
    last_served: u64,
}

struct Waiting {
    lane: Lane,
    place: (Priority, Turn),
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
    lines: BTreeMap<(Lane, Priority), Line>,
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
        let place = match lane {
            // These serve every Node, and each goes in the order in which it was wanted.
            Lane::Cluster => (Priority::Join, (need.now, None, self.count)),
            _ => (need.priority, (need.began, need.node.cloned(), self.count)),
        };
        let new = || Waiting {
            lane,
            place: place.clone(),
            askers: Askers::new(),
        };
        let waiting = self.waiting.entry(query.clone()).or_insert_with(new);
        waiting.askers.extend(need.node.cloned());
        if place <= waiting.place {
            let (old, new) = (std::mem::replace(&mut waiting.place, place.clone()), place);
            let line = |priority| (waiting.lane.clone(), priority);
            self.lines
                .entry(line(old.0))
                .or_default()
                .queries
                .remove(&old.1);
            self.lines
                .entry(line(new.0))
                .or_default()
                .queries
                .insert(new.1, query);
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
        let open = self.lines.iter_mut().filter(|((lane, _), _)| is_open(lane));
        let ranked = open.filter_map(|((lane, priority), line)| {
            let (turn, query) = line.queries.first_key_value()?;
            // An answer is told by its query, so a twin in another lane has to land first.
            let is_new = self.flying.iter().all(|flight| flight.query != *query);
            let class = match priority {
                Priority::Join | Priority::Proof => (*priority, 0),
                _ => (Priority::Upkeep, line.last_served),
            };
            is_new.then_some(((*lane != Lane::Cluster, class, turn.clone()), lane, line))
        });
        let (_, lane, line) = ranked.min_by(|a, b| a.0.cmp(&b.0))?;
        self.count += 1;
        line.last_served = self.count;
        let (lane, (_, query)) = (lane.clone(), line.queries.pop_first()?);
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
        let lane = Lane::Host(host.clone());
        let lines = self.lines.extract_if(.., |(its, _), _| *its == lane);
        let queries = lines.flat_map(|(_, line)| line.queries.into_values());
        let dropped = queries.filter_map(|query| self.waiting.remove(&query));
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

//! Which of a region's queries goes next.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, Instant};

use super::query::Query;
use super::reading::{Need, Priority};
use crate::model::{Host, NodeName};

pub const MOST_FOR_A_REGION: usize = 8;
/// A host's API has three workers, which its web interface needs too.
pub const MOST_FOR_A_HOST: usize = 2;
/// Such a host is most likely off, and each round of questions then takes a time-out.
pub const MOST_FOR_AN_OFFLINE_HOST: usize = 6;
/// A search pauses while a join's query is under way, but no longer than this for each.
const LONGEST_SEARCH_PAUSE: Duration = Duration::from_secs(2);

/// The Nodes to look up again when an answer is in.
pub type Askers = BTreeSet<NodeName>;
/// Queries for one host that are equally urgent, and all slow or all quick.
type LineKey = (Option<Host>, Priority, bool);
/// By how long a Node has waited, then Node by Node.
type Position = (Option<Instant>, Option<NodeName>, u64);

#[derive(Default)]
struct Line {
    queries: BTreeMap<Position, Query>,
    last_served: u64,
}

struct Waiting {
    priority: Priority,
    position: Position,
    askers: Askers,
}

pub struct Sent {
    query: Query,
    priority: Priority,
    pub asked: Instant,
    pub askers: Askers,
}

#[derive(Default)]
pub struct Queue {
    lines: BTreeMap<LineKey, Line>,
    waiting: HashMap<Query, Waiting>,
    sent: Vec<Sent>,
    count: u64,
    pub search_resumes: Option<Instant>,
}

impl Queue {
    /// A query that is wanted twice is put once, as early as either needs it.
    pub fn want(&mut self, query: Query, need: Need<'_>) {
        let will_do = |sent: &&mut Sent| sent.query == query && Some(sent.asked) >= need.since;
        if let Some(sent) = self.sent.iter_mut().find(will_do) {
            sent.priority = sent.priority.min(need.priority);
            return sent.askers.extend(need.node.cloned());
        }
        self.count += 1;
        let (priority, position) = match query {
            // These serve every Node, so they go before any one Node's proof.
            Query::Listing { .. } | Query::HaGroups | Query::ManagerStatus => {
                (need.priority.min(Priority::Proof), (None, None, self.count))
            }
            _ => (
                need.priority,
                (Some(need.began), need.node.cloned(), self.count),
            ),
        };
        let waiting = self
            .waiting
            .entry(query.clone())
            .or_insert_with(|| Waiting {
                priority,
                position: position.clone(),
                askers: Askers::new(),
            });
        waiting.askers.extend(need.node.cloned());
        if (priority, &position) <= (waiting.priority, &waiting.position) {
            let key = |priority| (query.host().cloned(), priority, query.is_slow());
            let old = self.lines.entry(key(waiting.priority)).or_default();
            old.queries.remove(&waiting.position);
            (waiting.priority, waiting.position) = (priority, position.clone());
            let new = self.lines.entry(key(priority)).or_default();
            new.queries.insert(position, query);
        }
    }

    pub fn next(&mut self, now: Instant) -> Option<Query> {
        let joins = self.sent.iter().filter(|it| it.priority == Priority::Join);
        let joins = joins.filter(|it| !it.query.is_slow());
        let resumes = joins.map(|it| it.asked + LONGEST_SEARCH_PAUSE).max();
        self.search_resumes = resumes.filter(|resumes| now < *resumes);

        let firsts = self.lines.iter().filter_map(|(key, line)| {
            let first = line.queries.values().next();
            first.filter(|first| self.has_room_for(key, first))?;
            let mut queries = line.queries.iter();
            let (position, _) = queries.find(|(_, query)| !self.has_sent_its_like(query))?;
            let rank = match key.1 {
                Priority::Join | Priority::Proof => (key.1, 0),
                // The others take turns.
                _ => (Priority::Upkeep, line.last_served),
            };
            Some((rank, position, key))
        });
        let (_, position, key) = firsts.min()?;
        let (position, key) = (position.clone(), key.clone());
        let line = self.lines.get_mut(&key)?;
        self.count += 1;
        line.last_served = self.count;
        let query = line.queries.remove(&position)?;
        self.sent.push(Sent {
            askers: self.waiting.remove(&query)?.askers,
            query: query.clone(),
            priority: key.1,
            asked: now,
        });
        if self.waiting.is_empty() {
            self.waiting.shrink_to(16);
        }
        Some(query)
    }

    fn has_room_for(&self, (host, priority, is_slow): &LineKey, query: &Query) -> bool {
        let most_for_the_host = match query {
            Query::StatusAtEveryUrl(_) => MOST_FOR_AN_OFFLINE_HOST,
            _ => MOST_FOR_A_HOST,
        };
        let in_region = self.sent.iter().map(|it| &it.query);
        let on_host = in_region.clone().filter(|it| it.host() == host.as_ref());
        // Slow queries leave a place for the others, on each host and in the region.
        let leaves_a_place = || {
            in_region.clone().filter(|it| it.is_slow()).count() + 1 < MOST_FOR_A_REGION
                && on_host.clone().filter(|it| it.is_slow()).count() + 1 < MOST_FOR_A_HOST
        };
        self.sent.len() < MOST_FOR_A_REGION
            && on_host.clone().count() < most_for_the_host
            && (!is_slow || leaves_a_place())
            && (*priority != Priority::Search || self.search_resumes.is_none())
    }

    /// Two answers about the same thing could overtake each other.
    fn has_sent_its_like(&self, query: &Query) -> bool {
        let is_listing = |query: &Query| matches!(query, Query::Listing { .. });
        let mut sent = self.sent.iter().map(|it| &it.query);
        sent.any(|it| it == query || (is_listing(it) && is_listing(query)))
    }

    pub fn take_sent(&mut self, query: &Query) -> Option<Sent> {
        self.sent.extract_if(.., |it| it.query == *query).next()
    }

    /// Drops what waits for a host that will not answer, and returns who waited.
    pub fn abandon(&mut self, host: &Host) -> Askers {
        let lines = self
            .lines
            .extract_if(.., |key, _| key.0.as_ref() == Some(host));
        let queries = lines.flat_map(|(_, line)| line.queries.into_values());
        let dropped = queries.filter_map(|query| self.waiting.remove(&query));
        dropped.flat_map(|waiting| waiting.askers).collect()
    }

    /// How many of a search's queries have no answer yet.
    pub fn left_to_search(&self) -> usize {
        let lines = self
            .lines
            .iter()
            .filter(|(key, _)| key.1 == Priority::Search);
        let sent = self
            .sent
            .iter()
            .filter(|it| it.priority == Priority::Search);
        lines.map(|(_, line)| line.queries.len()).sum::<usize>() + sent.count()
    }
}

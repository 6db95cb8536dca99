//! Does the Node's guest run, and if not, is that certain enough to taint the Node?

use std::time::{Duration, Instant};

use super::case::HEARTBEAT_INTERVAL;
use super::examination::Examination;
use super::identity::Match;
use super::survey::Reader;
use super::{PASS, Power, Reason};
use crate::model::Taint;

/// A guest that has been off for this long is read once a minute, and when its row changes.
const LONG_OFF: Duration = Duration::from_secs(300);
const LONG_OFF_INTERVAL: Duration = Duration::from_secs(60);

impl<'a> Examination<'a> {
    pub fn status_reader(&self) -> Reader<'a> {
        let long_off = self
            .case
            .stopped_since
            .is_some_and(|since| self.now >= since + LONG_OFF);
        let at_rest = long_off
            && self.node.has_taint(Taint::SHUTDOWN)
            && self.out_of_service_after().is_none();
        let earlier = self
            .case
            .round
            .checked_sub(LONG_OFF_INTERVAL)
            .filter(|_| at_rest);
        self.reader().since(earlier.unwrap_or(self.case.round))
    }

    /// The statistics lag, so they are believed only about a Node that nothing hangs on.
    pub fn with_power(&mut self, guest: Match, tie: bool) -> Result<Match, Reason> {
        let mut reader = self.status_reader();
        let settled = guest.row.running && !tie && !self.is_joining() && !self.is_watched();
        let last_host = self.last_host();
        let survey = &mut self.surveys[guest.survey];
        if settled {
            if survey
                .last_overview()
                .is_some_and(|it| it.is_quorate(last_host, &survey.seen_hosts))
            {
                return Ok(Match {
                    running: true,
                    ..guest
                });
            }
            // A frozen listing may show it on a host that it has left. Ask that host, once.
            reader = reader.since(self.case.seen);
        }
        let running = survey.status(guest.row.place.vmid, reader)?.running;
        Ok(Match { running, ..guest })
    }

    pub fn power(&mut self, guest: &Match) -> Result<Power, Reason> {
        if guest.running {
            self.case.stopped_since = None;
            return Ok(Power::Running);
        }
        let reader = self.status_reader();
        let lock = self.surveys[guest.survey]
            .status(guest.row.place.vmid, reader)?
            .lock;
        let lock = lock
            .or_else(|| guest.config.lock.clone())
            .or_else(|| guest.row.lock.clone());
        // A backup, a migration or a restore stops a guest only to start it again.
        if let Some(lock) = lock.as_deref().filter(|lock| *lock != "suspended") {
            return Err(Reason::Locked(self.id_of(guest), lock.into()));
        }
        self.check_quorum(guest)?;
        // A hibernated VM resumes with its volumes mounted.
        if lock.is_some() || self.node.is_ready() {
            self.case.stopped_since = None;
            return Ok(Power::Stopped);
        }
        let since = *self.case.stopped_since.get_or_insert(self.now);
        match self
            .out_of_service_after()
            .and_then(|after| since.checked_add(after))
        {
            Some(due) if self.is_out_of_service(due)? => Ok(Power::OutOfService),
            _ => Ok(Power::Stopped),
        }
    }

    /// A host that is cut off calls a guest stopped that HA has started elsewhere.
    fn check_quorum(&mut self, guest: &Match) -> Result<(), Reason> {
        let will_taint = self.is_watched()
            && (!self.node.has_taint(Taint::SHUTDOWN) || self.out_of_service_after().is_some());
        let (reader, last_host) = (self.reader(), self.last_host());
        let survey = &mut self.surveys[guest.survey];
        for ask_quorum in [will_taint, true] {
            if survey
                .overview(reader, ask_quorum)?
                .clone()
                .is_quorate(last_host, &survey.seen_hosts)
            {
                return Ok(());
            }
        }
        Err(Reason::NoQuorum(survey.region.clone()))
    }

    /// The period, for a Node that could still get the taint.
    fn out_of_service_after(&self) -> Option<Duration> {
        let could = self.is_watched()
            && !self.node.marks.keep
            && !self.node.has_taint(Taint::OUT_OF_SERVICE);
        self.config.lifecycle.out_of_service_after.filter(|_| could)
    }

    fn is_out_of_service(&mut self, due: Instant) -> Result<bool, Reason> {
        if self.now < due {
            self.case.wake_at(due);
            return Ok(false);
        }
        if self.case.round < due {
            return Err(self.start_over());
        }
        if self.case.silence(self.node, self.now).is_err() {
            self.case.wake_at(self.now + HEARTBEAT_INTERVAL);
            return Ok(false);
        }
        self.check_runs_nowhere(due)?;
        // The search may have taken long.
        if self.now > self.case.round + PASS {
            return Err(self.start_over());
        }
        Ok(true)
    }
}

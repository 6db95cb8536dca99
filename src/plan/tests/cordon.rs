//! Cordons: whose they are, and when they go.

use jiff::Timestamp;

use super::*;
use crate::config::Draining;
use crate::model::Cause;
use crate::plan::cordon::{self, Cordon};

fn at(minutes: i64) -> Timestamp {
    Timestamp::from_second(1_700_000_000 + minutes * 60).unwrap()
}

fn watched() -> Scene {
    initialised().with(|it| {
        it.node.boot_id = "first".into();
        it.config.drain = Some(Draining {
            on_maintenance: true,
            ..Draining::default()
        });
    })
}

impl Scene {
    fn maintenance(self, is_on: bool) -> Self {
        self.with(|it| it.guest.host_in_maintenance = is_on)
    }

    fn cordoned(self, cordoned: bool) -> Self {
        self.with(|it| it.node.cordoned = cordoned)
    }

    fn rebooted(self) -> Self {
        self.with(|it| it.node.boot_id = "second".into())
    }

    fn written(mut self, update: Option<Box<Update>>) -> Self {
        if let Some(update) = update {
            self.node.cordoned = update.cordon.unwrap_or(self.node.cordoned);
            self.node.drain = update.drain.unwrap().map(Box::new);
        }
        self
    }

    fn drained_for(self, cause: Cause) -> Self {
        let update = cordon::begin(&self.node, cause, &self.guest.region, "pve1", at(0));
        self.written(update)
    }

    fn undrained(self) -> Self {
        let update = cordon::lift_by_hand(&self.node, &self.guest.region, "pve1");
        self.written(update)
    }

    fn cordon_at(&self, minutes: i64) -> Cordon {
        let presence = Presence::Present(Box::new(self.guest.clone()));
        let ages = Ages {
            drain: std::time::Duration::from_mins(minutes.unsigned_abs()),
            maintenance: std::time::Duration::from_mins(minutes.unsigned_abs()),
            ..Ages::default()
        };
        cordon::follow(&self.node, &presence.into(), &self.config, ages)
    }

    /// After the leader has written all that it wants to.
    fn led_at(mut self, minutes: i64) -> Self {
        for _ in 0..3 {
            let update = self.cordon_at(minutes).update;
            self = self.written(update);
        }
        assert_eq!(self.cordon_at(minutes).update, None);
        self
    }

    fn led(self) -> Self {
        self.led_at(1)
    }

    fn standing(&self) -> (bool, Option<Cause>) {
        let cause = self.node.drain.as_ref().map(|drain| drain.cause);
        (self.node.cordoned, cause)
    }
}

const FREE: (bool, Option<Cause>) = (false, None);

#[test]
fn a_cordon_stays_until_the_node_is_ready_after_a_reboot_or_elsewhere() {
    for cause in [Cause::Shutdown, Cause::Command] {
        let (drained, held) = (watched().drained_for(cause), (true, Some(cause)));
        assert_eq!(drained.clone().led().standing(), held);
        for over in [drained.clone().rebooted(), drained.on("pve2")] {
            let booting = over.clone().ready(Ready::False).led();
            assert_eq!(booting.standing(), held);
            assert!(booting.cordon_at(1).outlived);
            assert_eq!(over.led().standing(), FREE);
        }
    }
}

#[test]
fn only_a_shutdowns_cordon_runs_out() {
    let after = |cause, minutes| watched().drained_for(cause).led_at(minutes).node.cordoned;
    assert!(after(Cause::Shutdown, 34));
    assert!(!after(Cause::Shutdown, 35));
    assert!(!after(Cause::Shutdown, -35), "a clock that was far ahead");
    assert!(after(Cause::Command, 100_000));
}

#[test]
fn a_silent_node_that_outlives_its_cause_is_reported() {
    let silent = watched().drained_for(Cause::Shutdown).ready(Ready::Unknown);
    let event = |minutes| silent.cordon_at(minutes).notice?.event;
    assert_eq!(event(1), None);
    assert_eq!(event(35), Some(EventReason::StillCordoned));
}

#[test]
fn somebody_elses_cordon_is_never_lifted() {
    let theirs = watched().cordoned(true);
    for ended in [
        theirs.clone().drained_for(Cause::Shutdown).rebooted(),
        theirs.clone().drained_for(Cause::Command).undrained(),
        theirs.clone().maintenance(true).led().maintenance(false),
        (theirs.maintenance(true).led().drained_for(Cause::Command))
            .maintenance(false)
            .rebooted(),
    ] {
        assert_eq!(ended.led().standing(), (true, None));
    }
}

#[test]
fn an_uncordon_ends_our_claim() {
    let by_command = watched().drained_for(Cause::Command);
    assert_eq!(by_command.cordoned(false).led().standing(), FREE);

    let maintained = watched().maintenance(true).led();
    for freed in [maintained.clone().cordoned(false), maintained.undrained()] {
        let freed = freed.led();
        assert!(!freed.node.cordoned && !freed.cordon_at(1).evicts);
        assert!(!freed.clone().cordoned(true).led().cordon_at(1).evicts);
        let theirs = freed.clone().cordoned(true).maintenance(false);
        assert_eq!(theirs.led().standing(), (true, None));
        let next_time = freed.maintenance(false).led().maintenance(true).led();
        assert!(next_time.node.cordoned);
    }
}

#[test]
fn maintenance_drains_what_proxmox_will_not_migrate_live() {
    let drains = |scene: Scene| scene.maintenance(true).led().cordon_at(1).evicts;
    let ha = watched().with(|it| it.guest.ha_managed = true);
    assert!(drains(watched()));
    assert!(drains(
        ha.clone().with(|it| it.guest.place.kind = Kind::Container)
    ));
    let (unmoved, moving) = (ha.clone(), ha.with(|it| it.guest.migrating = true));
    assert_eq!(unmoved.clone().maintenance(true).led_at(0).standing(), FREE);
    assert!(drains(unmoved));
    assert!(!drains(moving.clone()));
    assert!(moving.maintenance(true).led_at(3).node.cordoned);
    assert!(!drains(watched().power(Power::Stopped)));
    assert!(!drains(watched().with(|it| it.node.marks.ignore = true)));
    assert!(!drains(
        watched().with(|it| it.config.drain = Some(Draining::default()))
    ));
}

#[test]
fn a_maintenance_cordon_outlasts_a_reboot_and_not_knowing() {
    let (scene, held) = (
        watched().maintenance(true).led(),
        (true, Some(Cause::Maintenance)),
    );
    assert_eq!(scene.clone().rebooted().led_at(600).standing(), held);
    let unknown = Presence::Unknown(Reason::TooSlow);
    let cordon = cordon::follow(&scene.node, &unknown.into(), &scene.config, Ages::default());
    assert_eq!(cordon, Cordon::default());

    assert_eq!(scene.clone().maintenance(false).led().standing(), FREE);
    assert_eq!(
        scene.with(|it| it.config.drain = None).led().standing(),
        FREE
    );
}

#[test]
fn one_cause_hands_over_to_another_without_a_gap() {
    let both = watched()
        .maintenance(true)
        .led()
        .drained_for(Cause::Shutdown);
    let update = both.clone().rebooted().cordon_at(1).update.unwrap();
    assert_eq!(update.cordon, None);
    assert_eq!(
        both.rebooted().led().maintenance(false).led().standing(),
        FREE
    );

    let by_command = watched().drained_for(Cause::Command);
    let called_off = by_command.drained_for(Cause::Shutdown).led_at(60);
    assert_eq!(called_off.standing(), (true, Some(Cause::Command)));
}

#[test]
fn a_forged_annotation_evicts_nothing() {
    let mut scene = watched();
    let forged = cordon::new_drain(
        &scene.node,
        Cause::Maintenance,
        &scene.guest.region,
        "pve1",
        at(0),
    );
    (scene.node.drain, scene.node.cordoned) = (Some(Box::new(forged)), true);
    assert!(!scene.cordon_at(1).evicts);
}

#[test]
fn in_maintenance_the_end_of_our_cordon_is_a_warning_and_that_of_anothers_brings_ours() {
    let maintained = watched().maintenance(true);
    for ours in [
        maintained.clone().led(),
        maintained.clone().drained_for(Cause::Command),
    ] {
        let freed = ours.cordoned(false);
        assert!(freed.cordon_at(1).update.unwrap().announcements[0].warning);
        assert!(!freed.led().node.cordoned);
    }
    let taken_over = maintained.cordoned(true).led().cordoned(false).led();
    assert!(taken_over.cordon_at(1).evicts);
    assert_eq!(taken_over.maintenance(false).led().standing(), FREE);
}

#[test]
fn our_cordon_is_lifted_from_a_node_that_has_since_been_marked_ignore() {
    let drained = watched().drained_for(Cause::Command);
    let ignored = drained.with(|it| it.node.marks.ignore = true);
    assert_eq!(ignored.rebooted().led().standing(), FREE);
}

#[test]
fn a_command_that_gives_up_leaves_each_node_as_it_found_it() {
    let maintained = watched().maintenance(true).led();
    for found in [
        watched(),
        watched().cordoned(true),
        watched().drained_for(Cause::Command),
        maintained.clone().undrained(),
        maintained,
    ] {
        let before = cordon::in_force(&found.node).cloned();
        let drained = found.clone().drained_for(Cause::Command);
        let undo = cordon::take_back(&drained.node, &found.guest.region, "pve1", before, "");
        assert_eq!(drained.written(undo).node, found.node);
    }
}

#[test]
fn a_shutdown_shows_on_a_commands_drain_and_neither_ends_it_nor_is_ended_by_it() {
    let silent = watched().ready(Ready::Unknown).drained_for(Cause::Command);
    let both = silent.ready(Ready::True).drained_for(Cause::Shutdown);
    assert!(both.node.carried_drain().unwrap().stopping);
    let undo = cordon::take_back(&both.node, &both.guest.region, "pve1", None, "");
    assert_eq!(undo, None);
    assert_eq!(both.led_at(60).standing(), (true, Some(Cause::Command)));
}

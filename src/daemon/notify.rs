//! What systemd is told. Without `NOTIFY_SOCKET` nothing here has any effect.

use std::sync::{Arc, Once};
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use tracing::{error, warn};

use crate::model::Said;
use crate::monitor::{Monitor, STUCK_AFTER};

/// How often the status line is looked at when nothing changes: its times gain a date at midnight.
const IDLE_PERIOD: Duration = Duration::from_secs(60);

/// The settings are loaded, at start or after a reload.
pub fn ready() {
    send(&[NotifyState::Ready]);
}

pub fn reloading() {
    match NotifyState::monotonic_usec_now() {
        Ok(now) => send(&[NotifyState::Reloading, now]),
        Err(_) => send(&[NotifyState::Reloading]),
    }
}

pub fn stopping() {
    send(&[NotifyState::Stopping]);
}

/// Keeps the status line true, and feeds the watchdog while no loop is stuck. It never returns.
pub async fn keep_informed(monitor: Arc<Monitor>) {
    tokio::join!(publish_status(&monitor), feed_watchdog(&monitor));
}

async fn publish_status(monitor: &Monitor) {
    let mut published = String::new();
    loop {
        let line = monitor.status_line();
        if line != published {
            send(&[NotifyState::Status(&line)]);
            published = line;
        }
        let _ = tokio::time::timeout(IDLE_PERIOD, monitor.changed()).await;
    }
}

async fn feed_watchdog(monitor: &Monitor) {
    let Some(limit) = sd_notify::watchdog_enabled() else {
        return;
    };
    let mut said = Said::default();
    loop {
        match monitor.stuck(Instant::now()) {
            None => {
                said.clear();
                send(&[NotifyState::Watchdog]);
            }
            Some(name) if said.is_news(name, ()) => error!(
                "{name} has made no progress for {} s; systemd's watchdog will restart the service",
                STUCK_AFTER.as_secs()
            ),
            Some(_) => {}
        }
        tokio::time::sleep(limit / 3).await;
    }
}

fn send(states: &[NotifyState]) {
    static COMPLAINT: Once = Once::new();
    if let Err(error) = sd_notify::notify(states) {
        COMPLAINT.call_once(|| warn!("cannot notify systemd through NOTIFY_SOCKET: {error}"));
    }
}

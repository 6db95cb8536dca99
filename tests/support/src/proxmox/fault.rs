//! Replies that go wrong, come late, or wait for the test.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};

use super::http::Reply;
use super::{Cluster, Log, Profile, locked};

/// Something that happens to requests: to all of them until healed, unless narrowed with
/// [`on`](Fault::on), [`skip`](Fault::skip) or [`times`](Fault::times). Faults apply in the order
/// of injection, and the first that ends the request hides the rest.
#[derive(Clone)]
#[must_use]
pub struct Fault {
    effect: Effect,
    path: String,
    skip: usize,
    times: usize,
}

#[derive(Clone)]
pub(super) enum Effect {
    Reply(Reply),
    Raw(Arc<[u8]>),
    Hang,
    CutShort,
    Delay(Duration),
    Hold(Arc<Latch>),
    HoldReply(Arc<Latch>),
    Run(Arc<dyn Fn(&Cluster) + Send + Sync>),
    Rewrite(Arc<dyn Fn(&mut Value) + Send + Sync>),
}

impl Fault {
    /// Any status, with this wording in the status line and in a JSON body.
    pub fn status(status: u16, message: &str) -> Self {
        Self::new(Effect::Reply(Reply::error(
            Profile::Pve9,
            status,
            message,
            None,
        )))
    }

    /// Any status and any body, which may be empty.
    pub fn body(status: u16, body: impl AsRef<[u8]>) -> Self {
        Self::new(Effect::Reply(Reply::new(status, "Simulated", body)))
    }

    /// A 200 with this JSON as the whole body.
    pub fn json(body: Value) -> Self {
        Self::body(200, body.to_string())
    }

    /// The 200 of a proxy that wants a login.
    pub fn login_page() -> Self {
        let page = "<!DOCTYPE html><title>Sign in</title><form><input type=password></form>";
        Self::new(Effect::Reply(Reply {
            content_type: "text/html",
            ..Reply::new(200, "OK", page)
        }))
    }

    /// A 200 with an empty list, padded with spaces to at least this size.
    pub fn huge(bytes: usize) -> Self {
        Self::body(200, format!(r#"{{"data":[{}]}}"#, " ".repeat(bytes)))
    }

    /// These bytes in place of the status line, headers and body; then the connection closes.
    pub fn raw(bytes: impl AsRef<[u8]>) -> Self {
        Self::new(Effect::Raw(bytes.as_ref().into()))
    }

    /// The connection closes as the request arrives.
    pub fn disconnect() -> Self {
        Self::raw("")
    }

    /// The true reply, up to the middle of its body.
    pub fn cut_short() -> Self {
        Self::new(Effect::CutShort)
    }

    /// No answer.
    pub fn hang() -> Self {
        Self::new(Effect::Hang)
    }

    pub fn latency(delay: Duration) -> Self {
        Self::new(Effect::Delay(delay))
    }

    /// The true reply, after `edit` has changed the `data` of a 200.
    pub fn rewrite(edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        Self::new(Effect::Rewrite(Arc::new(edit)))
    }

    /// True replies that only a lenient client reads: numbers as strings, `null`s, unknown keys.
    pub fn loose_json() -> Self {
        Self::rewrite(loosen)
    }

    /// Runs `action` before the request is answered.
    pub fn run(action: impl Fn(&Cluster) + Send + Sync + 'static) -> Self {
        Self::new(Effect::Run(Arc::new(action)))
    }

    /// The request waits at the gate, and is answered from the state at the time of release.
    pub fn hold(gate: &Gate) -> Self {
        Self::new(Effect::Hold(gate.0.clone()))
    }

    /// The reply is made at once and waits at the gate, so it may be stale when it arrives.
    pub fn hold_reply(gate: &Gate) -> Self {
        Self::new(Effect::HoldReply(gate.0.clone()))
    }

    /// Only for requests whose path and query contain this.
    pub fn on(mut self, path: &str) -> Self {
        self.path = path.into();
        self
    }

    /// Spares the first matching requests.
    pub fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    fn new(effect: Effect) -> Self {
        Self {
            effect,
            path: String::new(),
            skip: 0,
            times: usize::MAX,
        }
    }
}

fn loosen(value: &mut Value) {
    match value {
        Value::Number(number) => *value = number.to_string().into(),
        Value::Array(items) => items.iter_mut().for_each(loosen),
        // The keys of `/access/permissions` are paths, and an unknown one would be a lie.
        Value::Object(members) if members.keys().any(|key| key.starts_with('/')) => {}
        Value::Object(members) => {
            members.values_mut().for_each(loosen);
            members.insert("new-in-a-later-version".into(), json!({ "values": [1.5] }));
            for optional in ["lock", "tags", "pool"] {
                members.entry(optional).or_insert(Value::Null);
            }
        }
        _ => {}
    }
}

/// Holds requests until it is released or dropped.
#[derive(Default)]
#[must_use]
pub struct Gate(Arc<Latch>);

#[derive(Default)]
pub(super) struct Latch {
    pub open: AtomicBool,
    pub arrivals: Log,
}

impl Gate {
    /// Waits until this many requests have reached the gate.
    #[track_caller]
    pub fn wait_for(&self, requests: usize) {
        self.0.arrivals.wait_until(|held| held.len() >= requests);
    }

    /// Lets the held requests go, and all later ones pass.
    pub fn release(&self) {
        self.0.open.store(true, SeqCst);
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.release();
    }
}

/// The faults of a cluster or an endpoint.
#[derive(Default)]
pub(super) struct Faults(Mutex<Injected>);

#[derive(Default)]
struct Injected {
    faults: Vec<Fault>,
    healings: usize,
}

impl Faults {
    pub fn add(&self, fault: Fault) {
        locked(&self.0).faults.push(fault);
    }

    pub fn clear(&self) {
        let mut injected = locked(&self.0);
        injected.faults.clear();
        injected.healings += 1;
    }

    pub fn healings(&self) -> usize {
        locked(&self.0).healings
    }

    /// Uses up one turn of each fault that applies, and returns the effects.
    pub fn strike(&self, path: &str) -> Vec<Effect> {
        let mut effects = Vec::new();
        for fault in &mut locked(&self.0).faults {
            if fault.times == 0 || !path.contains(&fault.path) {
                continue;
            }
            if fault.skip > 0 {
                fault.skip -= 1;
                continue;
            }
            fault.times -= 1;
            effects.push(fault.effect.clone());
            if let Effect::Reply(_) | Effect::Raw(_) | Effect::Hang = fault.effect {
                break;
            }
        }
        effects
    }
}

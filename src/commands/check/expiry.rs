//! Credentials that expire soon, by this machine's clock.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use jiff::{SignedDuration, Timestamp};
use kube::config::AuthInfo;
use serde_json::{Value, json};

use super::report::{Check, Report};
use crate::kubernetes::client_certificate;
use crate::kubernetes::kubeconfig::Source;
use crate::model::Problem;
use crate::tls::Certificate;

pub const MONTH: SignedDuration = SignedDuration::from_hours(30 * 24);

/// `expires on …` or `expired on …`, unless that is far off.
pub fn within(notice: SignedDuration, end: Timestamp) -> Option<String> {
    let left = end.duration_since(Timestamp::now());
    let tense = if left.is_negative() {
        "expired"
    } else {
        "expires"
    };
    (left < notice).then(|| format!("{tense} on {}", end.strftime("%F at %R UTC")))
}

pub fn kubeconfig(source: &Source, user: &AuthInfo, report: &Report) {
    let name = &source.name();
    let ends = [
        ("client certificate", certificate_end(user)),
        ("token", token_end(user)),
    ];
    for (what, end) in ends {
        if let Some(when) = end.and_then(|end| within(MONTH, end)) {
            report.add(Check("kubeconfig.expiry", name).warning(Problem::new(
                format!("the {what} in {name} {when}"),
                format!("for a token that never expires, {}", source.replace_it()),
            )));
        }
    }
}

fn certificate_end(user: &AuthInfo) -> Option<Timestamp> {
    Certificate::new(&client_certificate(user)?).expires
}

/// A token need not be a JWT, and a JWT need not expire.
fn token_end(user: &AuthInfo) -> Option<Timestamp> {
    let user = json!(user);
    let claims = user["token"].as_str()?.split('.').nth(1)?;
    let claims = BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?;
    let claims: Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims["exp"].as_i64()?).ok()
}

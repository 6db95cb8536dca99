//! The credentials of one region. A token or a ticket is valid on all of its hosts.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::request::encode;
use crate::config::Credentials;
use crate::model::Secret;
use crate::sync::lock;

/// Half of a ticket's life.
const RENEW_AFTER: Duration = Duration::from_secs(3600);

pub struct Auth {
    pub credentials: Credentials,
    ticket: Mutex<Option<(Secret, Instant)>>,
}

impl Auth {
    pub fn new(credentials: Credentials) -> Self {
        Self {
            credentials,
            ticket: Mutex::default(),
        }
    }

    /// The last ticket, unless it is time for a new one.
    pub fn ticket(&self, now: Instant) -> Option<Secret> {
        let (ticket, issued) = lock(&self.ticket).clone()?;
        (now.duration_since(issued) < RENEW_AFTER).then_some(ticket)
    }

    pub fn keep_ticket(&self, ticket: Secret) {
        *lock(&self.ticket) = Some((ticket, Instant::now()));
    }

    pub fn drop_ticket(&self) {
        *lock(&self.ticket) = None;
    }

    /// The header that says who asks.
    pub fn header(&self, ticket: Option<&Secret>) -> (&'static str, String) {
        match &self.credentials {
            Credentials::Token { id, secret } => (
                "Authorization",
                format!("PVEAPIToken={id}={}", secret.expose()),
            ),
            Credentials::Password { .. } => (
                "Cookie",
                format!("PVEAuthCookie={}", ticket.map_or("", Secret::expose)),
            ),
        }
    }

    /// Takes our secrets out of a text from the other side, as typed and as sent in a form.
    pub fn redact(&self, text: &str, ticket: Option<&Secret>) -> String {
        let (Credentials::Token { secret, .. }
        | Credentials::Password {
            password: secret, ..
        }) = &self.credentials;
        let secrets = [secret].into_iter().chain(ticket).map(Secret::expose);
        secrets.fold(text.into(), |text, secret| {
            text.replace(&encode(secret), "***").replace(secret, "***")
        })
    }

    pub fn remedy(&self) -> String {
        match &self.credentials {
            Credentials::Token { id, .. } => format!(
                "check the secret of the token {id}, that it has not expired and that its user \
                 is enabled"
            ),
            Credentials::Password { username, .. } => {
                format!("check the password of {username}, and that the user is enabled")
            }
        }
    }

    pub fn grantee(&self) -> String {
        match &self.credentials {
            Credentials::Token { id, .. } => format!("the token {id} and its user"),
            Credentials::Password { username, .. } => username.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn auth() -> Auth {
        Auth::new(Credentials::Password {
            username: "ccm@pve".into(),
            password: Secret::new("p&ss word"),
        })
    }

    #[test]
    fn a_ticket_is_given_up_an_hour_before_it_expires() {
        let (auth, ticket) = (auth(), Secret::new("PVE:ccm@pve:1::sig"));
        auth.keep_ticket(ticket.clone());
        let after = |minutes: u64| auth.ticket(Instant::now() + Duration::from_secs(minutes * 60));
        assert_eq!([after(50), after(61)], [Some(ticket), None]);
    }

    #[test]
    fn an_echoed_password_is_hidden_in_both_of_its_forms() {
        let text = auth().redact("bad form password=p%26ss%20word (p&ss word)", None);
        assert_eq!(text, "bad form password=*** (***)");
    }
}

//! HTTP/1.1 as pveproxy speaks it.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::Profile;

pub(super) const API_ROOT: &str = "/api2/json";

pub(super) struct Request {
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    body: String,
}

impl Request {
    /// `None` when the client left, stayed idle or did not speak HTTP.
    pub fn read(stream: &mut impl Read) -> Option<Self> {
        let mut bytes = Vec::new();
        loop {
            let mut chunk = [0; 2048];
            let count = stream.read(&mut chunk).ok().filter(|count| *count > 0)?;
            bytes.extend_from_slice(&chunk[..count]);
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut head = httparse::Request::new(&mut headers);
            let httparse::Status::Complete(start) = head.parse(&bytes).ok()? else {
                continue;
            };
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            let pairs = head.headers.iter();
            let headers: BTreeMap<_, _> = pairs
                .map(|h| (h.name.to_lowercase(), text(h.value)))
                .collect();
            let length = headers.get("content-length");
            let length: usize = length.map_or(Some(0), |length| length.parse().ok())?;
            if let Some(body) = bytes[start..].get(..length) {
                return Some(Self {
                    method: head.method?.into(),
                    target: head.path?.into(),
                    headers,
                    body: text(body),
                });
            }
        }
    }

    /// The path and query below `/api2/json`.
    pub fn short_target(&self) -> &str {
        self.target.strip_prefix(API_ROOT).unwrap_or(&self.target)
    }

    pub fn path(&self) -> String {
        let target = self.short_target();
        unescape(target.split_once('?').map_or(target, |(path, _)| path))
    }

    /// The host in `/nodes/<host>/...`.
    pub fn node(&self) -> Option<String> {
        Some(
            self.path()
                .strip_prefix("/nodes/")?
                .split('/')
                .next()?
                .into(),
        )
    }

    /// From the query and the form.
    pub fn parameters(&self) -> BTreeMap<String, String> {
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        let items = query.split('&').chain(self.body.split('&'));
        let decode = |text: &str| unescape(&text.replace('+', " "));
        items
            .filter(|item| !item.is_empty())
            .map(|item| item.split_once('=').unwrap_or((item, "")))
            .map(|(key, value)| (decode(key), decode(value)))
            .collect()
    }
}

pub(super) fn unescape(text: &str) -> String {
    let mut parts = text.split('%');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        match part
            .get(..2)
            .and_then(|hex| u8::from_str_radix(hex, 16).ok())
        {
            Some(byte) => bytes.extend([byte].into_iter().chain(part[2..].bytes())),
            None => bytes.extend("%".bytes().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[derive(Clone)]
pub(super) struct Reply {
    pub status: u16,
    pub reason: String,
    pub content_type: &'static str,
    pub body: Arc<[u8]>,
    pub delay: Duration,
}

impl Reply {
    pub fn new(status: u16, reason: &str, body: impl AsRef<[u8]>) -> Self {
        Self {
            status,
            reason: reason.lines().next().unwrap_or_default().into(),
            content_type: "application/json;charset=UTF-8",
            body: body.as_ref().into(),
            delay: Duration::ZERO,
        }
    }

    pub fn data(data: impl Into<Value>) -> Self {
        Self::new(200, "OK", format!(r#"{{"data":{}}}"#, data.into()))
    }

    /// An error from a handler. Proxmox VE 7 has the message in the status line alone.
    pub fn error(profile: Profile, status: u16, message: &str, errors: Option<Value>) -> Self {
        let mut body = json!({ "data": null });
        if profile > Profile::Pve7 {
            body["message"] = format!("{message}\n").into();
        }
        if let Some(errors) = errors {
            body["errors"] = errors;
        }
        Self::new(status, message, body.to_string())
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn to_bytes(&self, close: bool) -> Vec<u8> {
        let connection = if close { "close" } else { "Keep-Alive" };
        let mut head = format!(
            "HTTP/1.1 {} {}\r\nServer: pve-api-daemon/3.0\r\nConnection: {connection}\r\n",
            self.status, self.reason
        );
        if !self.body.is_empty() || !close {
            let (kind, length) = (self.content_type, self.body.len());
            head += &format!("Content-Type: {kind}\r\nContent-Length: {length}\r\n");
        }
        [head.as_bytes(), b"\r\n", &self.body].concat()
    }
}

//! `/cluster/options`: the datacenter's settings.

use serde_json::Value;

use super::Parsed;
use super::json::data;

pub fn migrates_on_shutdown(body: &[u8]) -> Parsed<bool> {
    Ok(data::<Value>(body)?["ha"]["shutdown_policy"] == "migrate")
}

//! Property strings, such as `virtio=BC:24:11:5A:10:01,bridge=vmbr0`.

use crate::model::Mac;

/// Keys and values. An item without `=` has the empty key.
pub fn items(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let items = text.split(',').map(str::trim).filter(|i| !i.is_empty());
    items.map(|item| item.split_once('=').unwrap_or(("", item)))
}

pub fn get<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    items(text).find_map(|(name, value)| (name == key).then_some(value))
}

/// The value of the option's default key, which may be left out.
pub fn get_default<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    get(text, key).or_else(|| get(text, ""))
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        // Perl's false is the empty string.
        "" | "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

pub fn mac(text: &str) -> Option<Mac> {
    let octet = |pair: &str| {
        let is_hex = pair.len() == 2 && pair.bytes().all(|byte| byte.is_ascii_hexdigit());
        u8::from_str_radix(pair, 16).ok().filter(|_| is_hex)
    };
    let octets: Option<Vec<u8>> = text.splitn(7, ':').map(octet).collect();
    octets?.try_into().ok()
}

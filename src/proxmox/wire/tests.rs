use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::model::{GuestConfig, Kind, Listing, QuorumFlag, VmId};

const UUID: &str = "3f6c1d52-8a47-4e0b-9c31-7d2e5b90a614";
const MAC: &str = "BC:24:11:5A:10:01";

fn body(data: Value) -> Vec<u8> {
    json!({ "data": data }).to_string().into()
}

fn vmid() -> VmId {
    "101".parse().unwrap()
}

fn listed(rows: &[Value]) -> Parsed<Listing> {
    let host = json!({"type": "node", "node": "pve1", "status": "online"});
    let rows = body([rows, &[host]].concat().into());
    listing(&rows, "url".into(), QuorumFlag::NotAsked)
}

fn vm(mut options: Value) -> Parsed<GuestConfig> {
    options["digest"] = "0".into();
    config(&body(options), Kind::Vm)
}

/// The names of the parsers that take this for an answer.
fn accepted_by(body: &[u8]) -> Vec<&'static str> {
    let listing = listing(body, "url".into(), QuorumFlag::NotAsked);
    let verdicts = [
        ("listing", listing.is_ok()),
        ("quorum", quorum(body).is_ok()),
        ("free", free(body, vmid()).is_ok()),
        ("taken", taken(body, vmid())),
        ("vm", config(body, Kind::Vm).is_ok()),
        ("container", config(body, Kind::Container).is_ok()),
        ("status", status(body, vmid()).is_ok()),
        ("agent", addresses(body, Kind::Vm).is_ok()),
        ("interfaces", addresses(body, Kind::Container).is_ok()),
        ("groups", ha_groups(body).is_ok()),
        ("rules", ha_rules(body).is_ok()),
        ("ticket", ticket(body).is_ok()),
        ("version", version(body).is_ok()),
        ("privileges", privileges(body).is_ok()),
    ];
    let accepted = verdicts.into_iter().filter(|(_, accepted)| *accepted);
    accepted.map(|(name, _)| name).collect()
}

#[test]
fn a_reply_of_another_shape_is_no_answer() {
    for text in [
        "",
        "<html>",
        "{}",
        "[[]]",
        r#"["101"]"#,
        r#"{"data":null}"#,
        r#"{"data":"102"}"#,
        r#"{"data":{"status":"unknown"}}"#,
        r#"{"data":{"status":"stopped","vmid":102}}"#,
        r#"{"data":"101"} trailing"#,
        r#"{"errors":{"vmid":"invalid format"}}"#,
        r#"{"errors":{"vmid":"VM 1101 already exists"}}"#,
    ] {
        assert_eq!(accepted_by(text.as_bytes()), [""; 0], "{text}");
    }
    assert_eq!(accepted_by(br#"{"data":{}}"#), ["privileges"]);
    let may_be_empty = ["interfaces", "groups", "rules"];
    assert_eq!(accepted_by(br#"{"data":[]}"#), may_be_empty);
}

#[test]
fn an_unreadable_guest_fails_the_listing_instead_of_vanishing() {
    for (key, value) in [
        ("vmid", json!(null)),
        ("vmid", json!("x")),
        ("type", json!(null)),
        ("node", json!("..")),
        ("node", json!("pve\n1")),
        ("lock", json!({})),
        ("tags", json!(["gpu"])),
    ] {
        let mut row = json!({"type": "qemu", "vmid": 101, "node": "pve1"});
        assert_eq!(listed(&[row.clone()]).unwrap().guests.len(), 1);
        row[key] = value;
        assert!(listed(&[row.clone()]).is_err(), "{row}");
    }
}

#[test]
fn a_row_that_can_be_no_nodes_guest_is_skipped() {
    let row = |kind, vmid: Value| json!({"type": kind, "vmid": vmid, "node": "pve1"});
    let rows = [
        row("qemu", json!(99)),
        row("lxc", json!("0")),
        row("qemu", json!(1_000_000_000)),
        row("qemu", json!(-1)),
        row("openvz", json!(102)),
        row("qemu", json!(101)),
    ];
    let guests = listed(&rows).unwrap().guests;
    assert_eq!(
        Vec::from_iter(guests.iter().map(|row| row.place.vmid)),
        [vmid()]
    );
}

#[test]
fn a_listing_that_would_not_fit_in_memory_is_refused() {
    let guest = |tags: &str| json!({"type": "qemu", "vmid": 101, "node": "pve1", "tags": tags});
    let host = |number| json!({"type": "node", "node": format!("h{number}")});
    for (extra, fits) in [(0, true), (1, false)] {
        let rows = [
            vec![guest(""); 20_000 + extra],
            vec![guest(&"a;".repeat(100_000 + extra))],
            (0..999 + extra).map(host).collect(),
        ];
        assert_eq!(rows.map(|rows| listed(&rows).is_ok()), [fits; 3]);
    }
}

#[test]
fn ha_manages_a_guest_in_any_state_but_ignored() {
    for (state, managed) in [
        (json!(null), false),
        (json!("ignored"), false),
        (json!("started"), true),
        (json!("one of the future"), true),
    ] {
        let row = json!({"type": "qemu", "vmid": 101, "node": "pve1", "hastate": state});
        assert_eq!(
            listed(&[row]).unwrap().guests[0].ha_managed,
            managed,
            "{state}"
        );
    }
}

#[test]
fn rows_share_their_host_name_and_have_tidy_tags() {
    let row = json!({"type": "lxc", "vmid": "101", "node": "pve1", "tags": "b;A, a  c",
        "maxcpu": 1.5, "name": "a\u{1b}[2Jb"});
    let listing = listed(&[row]).unwrap();
    let (row, host) = (
        &listing.guests[0],
        listing.membership.hosts.keys().next().unwrap(),
    );
    assert!(Arc::ptr_eq(&row.place.host, host));
    assert_eq!(
        (row.tags.join(" "), row.cpus, row.name.as_deref()),
        ("a b c".into(), 2, Some("a [2Jb"))
    );
}

#[test]
fn sizes_have_their_defaults_and_all_of_their_forms() {
    let size = |options| vm(options).map(|config| (config.cpus, config.memory_mib));
    assert_eq!(size(json!({})), Ok((Some(1), 512)));
    for memory in [json!(8192), json!("8192"), json!("current=8192")] {
        let options = json!({"memory": memory, "cores": "2", "sockets": 3, "vcpus": 0});
        assert_eq!(size(options), Ok((Some(6), 8192)));
    }
    assert_eq!(size(json!({"cores": 4, "vcpus": 3})), Ok((Some(3), 512)));
    assert_eq!(size(json!({"memory": "lots"})), Err(NOT_THE_API));
    assert_eq!(size(json!({"cores": -1})), Err(NOT_THE_API));
}

#[test]
fn smbios_values_are_decoded_only_when_marked() {
    let read = |smbios: &str| {
        let config = vm(json!({ "smbios1": smbios })).unwrap();
        (config.uuid, config.sku)
    };
    let marked = format!("sku=YzQubTg=,base64=1,uuid={}", UUID.to_uppercase());
    assert_eq!(read(&marked), (UUID.parse().ok(), Some("c4.m8".into())));
    assert_eq!(read("sku=YzQu,uuid=nonsense"), (None, Some("YzQu".into())));
    assert_eq!(read("sku=!,base64=1"), (None, None));
}

#[test]
fn nics_come_in_numeric_order_in_any_notation() {
    let config = vm(json!({
        "net10": "model=e1000,macaddr=00:00:00:00:00:0a",
        "net2": "bridge=vmbr0,virtio=00:00:00:00:00:02",
        "ipconfig10": "ip=192.0.2.10/24,gw=192.0.2.1",
        "ipconfig2": "ip=dhcp,ip6=2001:db8::2/64",
    }));
    let GuestConfig {
        macs,
        static_addresses,
        ..
    } = config.unwrap();
    assert_eq!(*macs, [[0, 0, 0, 0, 0, 2], [0, 0, 0, 0, 0, 10]]);
    assert_eq!(format!("{static_addresses:?}"), "[2001:db8::2, 192.0.2.10]");
}

#[test]
fn a_guest_cannot_report_addresses_without_end() {
    let count = |interfaces: usize, each: usize| {
        let ips = vec![json!({"ip-address": "192.0.2.1"}); each];
        let result = vec![json!({"hardware-address": MAC, "ip-addresses": ips}); interfaces];
        addresses(&body(json!({ "result": result })), Kind::Vm).map(|found| found.len())
    };
    assert_eq!(count(2, 1000), Ok(512));
    assert_eq!(count(17, 256), Err(flaw("has more than 4096 addresses")));
}

#[test]
fn a_ticket_that_awaits_a_second_factor_is_refused() {
    let refusal = ticket(&body(json!({"ticket": "PVE:!tfa!", "NeedTFA": 1})));
    assert!(refusal.unwrap_err().fix.unwrap().contains("API token"));
}

#[test]
fn a_property_string_gives_back_the_items_it_was_made_of() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut word = |alphabet: &[char]| -> String {
        (0..rng.usize(1..6))
            .map(|_| alphabet[rng.usize(..alphabet.len())])
            .collect()
    };
    for round in 0..2000 {
        let item = |_| (word(&['a', 'b', '6']), word(&['a', '=', ':', '/', 'é']));
        let items: Vec<_> = (0..round % 5).map(item).collect();
        let text: Vec<_> = items.iter().map(|(k, v)| format!("{k}={v}")).collect();
        let text = text.join(",");
        let read = property::items(&text).map(|(key, value)| (key.into(), value.into()));
        assert_eq!(read.collect::<Vec<(String, String)>>(), items, "{text}");
    }
}

#[test]
fn no_mutated_reply_causes_a_panic() {
    let interfaces = json!([{"hardware-address": MAC, "inet": "192.0.2.1/24",
        "ip-addresses": [{"ip-address": "fe80::1", "prefix": 64}]}]);
    let samples = [
        json!([{"type": "node", "node": "pve1", "status": "online"},
            {"type": "qemu", "vmid": 101, "node": "pve1", "tags": "a;b", "maxcpu": 4, "maxmem": 8}]),
        json!([{"type": "quorum", "node": "pve1", "quorate": 1}]),
        json!({"digest": "0", "cores": 2, "sockets": 2, "memory": "current=8", "agent": "1",
            "smbios1": format!("uuid={UUID},sku=YzQubTg=,base64=1"),
            "net0": format!("virtio={MAC},ip=192.0.2.1/24"), "status": "running", "vmid": 101}),
        json!({ "result": interfaces }),
        interfaces,
        json!([{"rule": "a", "group": "a", "type": "node-affinity", "nodes": "pve1:2,pve2"}]),
    ];
    let pieces = [
        "99999999", "e99", "-", ".5", "é", "\\u0000", "=", ",", ":", "null", "\"", "[",
    ];
    let mut rng = fastrand::Rng::with_seed(2);
    for sample in samples.map(body) {
        let mut still_read = 0;
        for _ in 0..500 {
            let mut reply = sample.clone();
            for _ in 0..rng.usize(1..4) {
                let start = rng.usize(..reply.len());
                let end = reply.len().min(start + rng.usize(..3));
                match rng.choice(pieces).filter(|_| rng.u8(..8) > 0) {
                    Some(piece) => drop(reply.splice(start..end, piece.bytes())),
                    None => reply[start] = rng.u8(..),
                }
            }
            still_read += usize::from(!accepted_by(&reply).is_empty());
        }
        assert!((1..500).contains(&still_read), "{still_read} were read");
    }
}

#[test]
fn no_reply_has_more_entries_kept_than_the_limit() {
    type Parser = fn(&[u8]) -> Option<Flaw>;
    let ha = r#"{"quorum":{"node":"pve1","quorate":1},"manager_status":"#;
    let manager: Parser = |it| manager_status(it).err();
    let cases: [(&str, &str, &str, Parser); 10] = [
        (
            &format!(r#"{ha}{{}},"lrm_status":{{"#),
            r#""N":{}"#,
            "}}",
            manager,
        ),
        (
            &format!(r#"{ha}{{"node_status":{{"#),
            r#""N":0"#,
            "}}}",
            manager,
        ),
        (
            &format!(r#"{ha}{{"service_status":{{"#),
            r#""N":{"node":1}"#,
            "}}}",
            manager,
        ),
        ("{", r#""N":0"#, "}", |it| config(it, Kind::Vm).err()),
        ("{", r#""N":{}"#, "}", |it| privileges(it).err()),
        ("[", "{}", "]", |it| ha_rules(it).err()),
        ("[", r#"{"group":"N","nodes":""}"#, "]", |it| {
            ha_groups(it).err()
        }),
        ("[", "{}", "]", |it| host_addresses(it).err()),
        ("[", "{}", "]", |it| stopping_hosts(it).err()),
        (
            "[",
            r#"{"userid":"N","tokens":[{"tokenid":"t","expire":1}]}"#,
            "]",
            |it| expiry(it, "").err(),
        ),
    ];
    for (before, entry, after, parse) in cases {
        let is_refused = |count: usize| {
            let entries = Vec::from_iter((0..count).map(|it| entry.replace('N', &it.to_string())));
            let body = format!(r#"{{"data":{before}{}{after}}}"#, entries.join(","));
            parse(body.as_bytes()).is_some_and(|flaw| flaw.what.contains("limit of 20,000"))
        };
        assert!(!is_refused(20_000) && is_refused(20_001), "{before}{entry}");
    }
}

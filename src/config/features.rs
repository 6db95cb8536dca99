//! The `features` section.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::Notes;
use super::field::Field;
use super::yaml::Yaml;
use super::{Features, Network, Provider, TagRule};
use crate::model::{Problem, Taint, label};

const EXTERNAL: &str = "external_ip_cidrs";
const SORT_ORDER: &str = "ip_sort_order";
const NO_IPV6: &str = "ipv6_support_disabled";
const KEYS: [&str; 11] = [
    "provider",
    "ha_group",
    "force_update_labels",
    "adopt_nodes",
    "follow_migration",
    "network",
    "tags",
    EXTERNAL,
    SORT_ORDER,
    NO_IPV6,
    // Proxmox CSI's, in a file that the two share.
    "controllerVmID",
];

pub fn read(section: &Field, notes: &mut Notes) -> Result<Features, Problem> {
    let features = notes.table(section, &KEYS)?;
    let default = Features::default();
    let switch = |key, default| features.get(key).boolean(default);
    Ok(Features {
        provider: provider(&features.get("provider"), notes)?,
        ha_group: switch("ha_group", default.ha_group)?,
        force_update_labels: switch("force_update_labels", default.force_update_labels)?,
        adopt_nodes: switch("adopt_nodes", default.adopt_nodes)?,
        follow_migration: switch("follow_migration", default.follow_migration)?,
        network: network(&features, notes)?,
        tags: tags(&features.get("tags"), notes)?,
    })
}

fn provider(field: &Field, notes: &mut Notes) -> Result<Provider, Problem> {
    match field.text()? {
        "capmox" => return Ok(Provider::Capmox),
        "" | "default" => {}
        _ => notes.warn(field.problem("unknown, so taken as default", "write default or capmox")),
    }
    Ok(Provider::Default)
}

fn network(features: &Field, notes: &mut Notes) -> Result<Network, Problem> {
    let section = features.get("network");
    let mode = match section.node {
        Yaml::Text(_) => section.clone(),
        _ => notes
            .table(&section, &["mode", EXTERNAL, SORT_ORDER, NO_IPV6])?
            .get("mode"),
    };
    let nested_or_flat = |key| match section.node.get(key) {
        Yaml::Null => features.get(key),
        _ => section.get(key),
    };
    let mut network = Network {
        discover: match mode.text()? {
            "" | "default" => false,
            "qemu" | "auto" => true,
            _ => return Err(mode.problem("unknown mode", "write default, qemu or auto")),
        },
        ipv6_disabled: nested_or_flat(NO_IPV6).boolean(false)?,
        ..Network::default()
    };
    for (key, plain) in [
        (EXTERNAL, &mut network.external),
        (SORT_ORDER, &mut network.sort_order),
    ] {
        for range in nested_or_flat(key).words(range)? {
            match range {
                Range::Plain(net) => plain.push(net),
                Range::Hidden(net) => network.hidden.push(net),
            }
        }
    }
    Ok(network)
}

pub enum Range {
    Plain(IpNet),
    Hidden(IpNet),
}

pub fn range(word: &str) -> Result<Range, Problem> {
    let cidr = word.strip_prefix('!');
    let Ok(net) = cidr.unwrap_or(word).parse::<IpNet>() else {
        let is_address = word.contains(['.', ':'])
            && word.len() <= 50
            && (word.chars()).all(|c| c.is_ascii_hexdigit() || "!.:/".contains(c));
        let name = if is_address { word } else { "this" };
        return Err(Problem::new(
            format!("{name} is not a CIDR"),
            "write an address and a prefix length, \
             such as 192.0.2.0/24, or 192.0.2.7/32 for one address",
        ));
    };
    Ok(match cidr {
        Some(_) => Range::Hidden(net.trunc()),
        None => Range::Plain(net.trunc()),
    })
}

fn tags(section: &Field, notes: &mut Notes) -> Result<BTreeMap<String, TagRule>, Problem> {
    let mut rules = BTreeMap::new();
    for (tag, field) in section.entries()? {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-+.".contains(c);
        if tag.is_empty() || !tag.chars().all(allowed) {
            return Err(field.problem(
                "not a Proxmox tag",
                "use letters, digits, '_', '-', '+' and '.'",
            ));
        }
        let rule = tag_rule(&notes.table(&field, &["labels", "taints"])?)?;
        if rules.insert(tag.to_ascii_lowercase(), rule).is_some() {
            return Err(field.problem("is set twice, as letter case does not count", "keep one"));
        }
    }
    Ok(rules)
}

fn tag_rule(rule: &Field) -> Result<TagRule, Problem> {
    let mut labels = BTreeMap::new();
    for (key, field) in rule.get("labels").entries()? {
        let value = field.text()?;
        if !label::is_key(key) {
            return Err(field.problem("not a label key", label::KEY_RULE));
        }
        if is_reserved(key) {
            return Err(field.locate(reserved()));
        }
        if !label::is_value(value) {
            return Err(field.problem("not a label value", label::VALUE_RULE));
        }
        labels.insert(key.into(), value.into());
    }
    let field = rule.get("taints");
    let items = field.node.items();
    if items.iter().any(|item| matches!(item, Yaml::Map(_))) {
        return Err(field.problem(
            "not plain text",
            "write each taint as \"key=value:Effect\", with no spaces",
        ));
    }
    let taints = field.words(taint)?;
    let ids: BTreeSet<_> = taints.iter().map(Taint::id).collect();
    if ids.len() < taints.len() {
        return Err(field.problem("has one key and effect twice", "keep one"));
    }
    Ok(TagRule { labels, taints })
}

fn taint(word: &str) -> Result<Taint, Problem> {
    let taint: Taint = word
        .parse()
        .map_err(|why| Problem::new("not a taint", why))?;
    if is_reserved(&taint.key) {
        return Err(reserved());
    }
    Ok(taint)
}

fn reserved() -> Problem {
    let what =
        "a tag may not set this key, which has a meaning to the controller or to Proxmox CSI";
    Problem::new(what, "choose another")
}

fn is_reserved(key: &str) -> bool {
    let others = [
        label::CSI_ZONE,
        Taint::UNINITIALIZED,
        Taint::SHUTDOWN,
        Taint::OUT_OF_SERVICE,
    ];
    label::is_built_in(key) || key.starts_with("proxmox-ccm/") || others.contains(&key)
}

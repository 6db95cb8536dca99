//! The config: written for a new site, or edited so that its region and the admin's settings stay.

use std::path::Path;

use serde_yaml::{Mapping, Value};

use crate::commands::setup::{Fallible, scalar};
use crate::instance::Instance;
use crate::model::Problem;

const OPTIONAL: &str = "\
# /usr/share/proxmox-ccm/config.example.yaml has the other settings.

# Drain a host's Nodes before it shuts down, or when it goes into HA maintenance.
#drain:
#  on_shutdown: true
#  on_maintenance: true
#  timeout: 3m

# Free the Pods and volumes of the Nodes on a host that HA has fenced.
#lifecycle:
#  out_of_service_when_fenced: true

# Approve the kubelets' requests for serving certificates.
#certificates:
#  approve: true
";

/// Keys of a region, each with a text or a list of texts.
#[derive(Clone, Default)]
pub struct Keys(Mapping);

impl Keys {
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.0.insert(key.into(), value.into());
    }

    pub fn set_path(&mut self, key: &str, path: &Path) {
        self.set(key, path.to_string_lossy());
    }

    pub fn only(&self, names: &[&str]) -> Self {
        let mut keys = self.clone();
        keys.0
            .retain(|key, _| names.iter().any(|name| key == *name));
        keys
    }

    fn lines(&self, indent: &str) -> Vec<String> {
        let text = |value: &Value| scalar(value.as_str().unwrap_or_default());
        let mut lines = Vec::new();
        for (key, value) in &self.0 {
            let key = key.as_str().unwrap_or_default();
            if let Some(items) = value.as_sequence() {
                lines.push(format!("{indent}{key}:"));
                lines.extend(
                    items
                        .iter()
                        .map(|item| format!("{indent}  - {}", text(item))),
                );
            } else {
                lines.push(format!("{indent}{key}: {}", text(value)));
            }
        }
        lines
    }

    pub fn text(&self) -> String {
        self.lines("").join("\n")
    }
}

pub fn new(instance: &Instance, region: &str, keys: &Keys) -> String {
    format!(
        "\
clusters:
  # The region becomes part of each Node's providerID, which can never change.
  - region: {}
{}

# To turn one of these on, remove the '#' of its lines. Then grant its rights, and reload:
# $ {}
# $ {}
{OPTIONAL}",
        scalar(region),
        keys.lines("    ").join("\n"),
        instance.grant(),
        instance.reload()
    )
}

/// A config that exists, and the entry in it that stands for this Proxmox cluster.
pub struct Existing {
    text: String,
    document: Value,
    index: usize,
    pub region: String,
}

impl Existing {
    /// `None` if it sets nothing. Of several regions ours is the one with our token, else `region`.
    pub fn read(
        text: &str,
        region: &str,
        is_our_token: impl Fn(&str) -> bool,
    ) -> Fallible<Option<Self>> {
        let by_hand = "edit it by hand, or move it away \
                       and run this again with --region and the region that it names";
        let document: Value = serde_yaml::from_str(text)
            .map_err(|_| Problem::new("it is not one valid YAML document", by_hand))?;
        let is_blank = |value: &Value| value.is_null() || value.as_sequence() == Some(&Vec::new());
        let sections = document.as_mapping();
        if document.is_null() || sections.is_some_and(|all| all.values().all(is_blank)) {
            return Ok(None);
        }
        let entries = document["clusters"]
            .as_sequence()
            .map_or(&[][..], |all| all);
        let has_token = |entry: &Value| entry["token_id"].as_str().is_some_and(&is_our_token);
        let index = (entries.iter().position(has_token))
            .or_else(|| entries.iter().position(|entry| entry["region"] == region))
            .or((entries.len() == 1).then_some(0));
        let Some(index) = index else {
            return Err(match entries {
                [] => Problem::new("it has no list of clusters at its top level", by_hand),
                _ => Problem::new(
                    format!("it has several regions, and none is called {region}"),
                    "name this Proxmox cluster's with --region, or add an entry for it by hand",
                ),
            });
        };
        let region = entries[index]["region"].as_str();
        let region = region.ok_or_else(|| {
            Problem::new("its region is missing, or is no text", "write it in quotes")
        })?;
        Ok(Some(Self {
            text: text.into(),
            region: region.into(),
            index,
            document: document.clone(),
        }))
    }

    fn entry(&self) -> &Value {
        &self.document["clusters"][self.index]
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.entry()[key].as_str()
    }

    /// A list of texts, or a single one.
    pub fn list(&self, key: &str) -> Vec<&str> {
        let items = self.entry()[key].as_sequence().into_iter().flatten();
        items
            .filter_map(Value::as_str)
            .chain(self.get(key))
            .collect()
    }

    /// Whether another region names a file that is called so.
    pub fn is_anothers(&self, file: &str) -> bool {
        let entries = self.document["clusters"]
            .as_sequence()
            .into_iter()
            .flatten();
        let others = entries.filter(|entry| *entry != self.entry());
        let mut values = others
            .filter_map(Value::as_mapping)
            .flat_map(Mapping::values);
        values.any(|value| {
            value
                .as_str()
                .is_some_and(|path| Path::new(path).ends_with(file))
        })
    }

    /// Those of `names` that are not as in `wanted`.
    pub fn outdated<'a>(&self, names: &[&'a str], wanted: &Keys) -> Vec<&'a str> {
        let differs = |name: &&str| self.entry().get(name) != wanted.0.get(name);
        names.iter().copied().filter(differs).collect()
    }

    /// The text with these keys as in `wanted`. Comments stay if the entry has a key on each line.
    pub fn edited(&self, names: &[&str], wanted: &Keys) -> Fallible<String> {
        let new = wanted.only(names);
        let mut document = self.document.clone();
        if let Some(entry) = document["clusters"][self.index].as_mapping_mut() {
            entry.retain(|key, _| !names.iter().any(|name| key == *name));
            entry.extend(new.0.clone());
        }
        let is_right = |text: &String| serde_yaml::from_str(text).ok().as_ref() == Some(&document);
        let lines: Vec<_> = self.text.lines().collect();
        let mut attempts = (0..lines.len()).filter_map(|start| edit(&lines, start, names, &new));
        match attempts.find(is_right) {
            Some(text) => Ok(text),
            None => serde_yaml::to_string(&document).map_err(Problem::without_fix),
        }
    }
}

/// Replaces the keys `names` by `new`, if a list's entry with a region starts on this line.
fn edit(lines: &[&str], start: usize, names: &[&str], new: &Keys) -> Option<String> {
    let indent = |line: &str| line.len() - line.trim_start_matches(' ').len();
    let is_code = |line: &str| !line.trim().is_empty() && !line.trim().starts_with('#');
    let first = lines[start].trim_start().strip_prefix("- ")?.trim_start();
    let (dash, _) = lines[start].split_at(lines[start].len() - first.len());
    let margin = " ".repeat(dash.len());
    let is_inside = |line: &&&str| !is_code(line) || indent(line) >= margin.len();
    let length = lines[start + 1..].iter().take_while(is_inside).count();
    let (inside, after) = lines[start + 1..].split_at(length);

    let first = format!("{margin}{first}");
    let (mut entry, mut key) = (Vec::new(), "");
    let (mut region_ends, mut gap) = (None, None);
    for line in [first.as_str()].iter().chain(inside) {
        if is_code(line) && indent(line) == margin.len() && !line.trim().starts_with('-') {
            key = line.split(':').next()?.trim().trim_matches(['"', '\'']);
        }
        if is_code(line) && names.contains(&key) {
            gap.get_or_insert(entry.len());
        } else {
            entry.push(line.to_string());
        }
        if is_code(line) && key == "region" {
            region_ends = Some(entry.len());
        }
    }
    let at = gap.unwrap_or(region_ends?);
    entry.splice(at..at, new.lines(&margin));
    let head = entry.iter_mut().find(|line| is_code(line))?;
    *head = format!("{dash}{}", head.trim_start());
    let entry = entry.iter().map(String::as_str);
    let all = lines[..start]
        .iter()
        .copied()
        .chain(entry)
        .chain(after.iter().copied());
    Some(all.map(|line| format!("{line}\n")).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renewed(text: &str) -> String {
        let mut wanted = Keys::default();
        wanted.set("token_id", "new");
        wanted.set("urls", vec!["a"]);
        let existing = Existing::read(text, "lab", |_| false).unwrap().unwrap();
        let outdated = existing.outdated(&["token_id", "password", "urls"], &wanted);
        existing.edited(&outdated, &wanted).unwrap()
    }

    #[test]
    fn only_the_keys_of_our_region_change_and_comments_stay() {
        let before = "\
clusters:
- region: other
  token_id: old
- password: x
  # mine
  region: lab # for ever
  urls:
  - b
  zones: {pve1: a}
# the end
features: {ha_group: true}
";
        let after = before.replace("password: x", "token_id: \"new\"\n  urls:\n    - \"a\"");
        assert_eq!(renewed(before), after.replace("  urls:\n  - b\n", ""));
    }

    #[test]
    fn a_config_on_one_line_keeps_its_settings() {
        let json =
            r#"{"clusters": [{"region": "010", "password": "x"}], "lifecycle": {"a": false}}"#;
        let expected =
            "{clusters: [{region: '010', token_id: new, urls: [a]}], lifecycle: {a: false}}";
        let value = |text: &str| serde_yaml::from_str::<Value>(text).unwrap();
        assert_eq!(value(&renewed(json)), value(expected));
    }
}

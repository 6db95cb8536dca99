//! Changes some keys of one region in a config's text, and keeps the rest as the admin wrote it.

use serde_yaml::Value;

use crate::commands::setup::{Fallible, scalar};
use crate::config::yaml::{Parser, Yaml};
use crate::model::Problem;

/// Keys of a region, each with a text or a list of texts.
pub type Keys = Vec<(String, Yaml)>;

/// The one document of `text`, as the controller reads it.
pub fn document(text: &str) -> Option<Yaml> {
    let mut documents = Parser::new().documents(text).ok()?;
    documents.retain(|document| !document.is_empty());
    (documents.len() <= 1).then(|| documents.pop().unwrap_or(Yaml::Null))
}

pub fn lines(keys: &Keys, indent: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (key, value) in keys {
        lines.push(match value {
            Yaml::List(_) => format!("{indent}{key}:"),
            _ => format!("{indent}{key}: {}", scalar(value.text())),
        });
        let item = |item: &Yaml| format!("{indent}  - {}", scalar(item.text()));
        lines.extend(value.items().iter().map(item));
    }
    lines
}

/// `text`, with `new` in place of the keys `old` of the entry at `index`. Comments stay if the entry
/// has a key on each line.
pub fn replace(text: &str, index: usize, old: &[&str], new: &Keys) -> Fallible<String> {
    let read = |text: &str| document(text).map(|it| value(&it));
    let mut wanted = read(text).unwrap_or_default();
    if let Some(entry) = wanted["clusters"][index].as_mapping_mut() {
        entry.retain(|key, _| !old.iter().any(|name| key == *name));
        entry.extend(new.iter().map(pair));
    }
    // An edit counts only if the result reads as it should.
    let lines: Vec<_> = text.lines().collect();
    let mut attempts = (0..lines.len()).filter_map(|start| edit(&lines, start, old, new));
    match attempts.find(|text| read(text).as_ref() == Some(&wanted)) {
        Some(text) => Ok(text),
        None => serde_yaml::to_string(&wanted).map_err(Problem::without_fix),
    }
}

/// A number such as `1.10`, which would not be written back as it was typed, stays a text.
fn value(node: &Yaml) -> Value {
    match node {
        Yaml::Null | Yaml::Tagged => Value::Null,
        Yaml::List(items) => items.iter().map(value).collect(),
        Yaml::Map(entries) => Value::Mapping(entries.iter().map(pair).collect()),
        Yaml::Text(text) => match (text.parse::<bool>(), text.parse::<u64>()) {
            (Ok(switch), _) => switch.into(),
            (_, Ok(number)) if number.to_string() == *text => number.into(),
            _ => text.as_str().into(),
        },
    }
}

fn pair((key, node): &(String, Yaml)) -> (Value, Value) {
    (key.as_str().into(), value(node))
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
    entry.splice(at..at, self::lines(new, &margin));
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

    fn renewed(text: &str, index: usize) -> String {
        let new = document("{token_id: new, urls: [a]}").unwrap();
        let old = ["token_id", "password", "urls"];
        replace(text, index, &old, &new.entries().to_vec()).unwrap()
    }

    #[test]
    fn only_the_keys_of_our_region_change_and_comments_stay() {
        let before = "\
clusters:
- region: other
  token_id: old
- password: x
  # mine
  region: 1.10 # for ever
  urls:
  - b
  zones: {pve1: a}
# the end
features: {ha_group: true}
";
        let after = before.replace("password: x", "token_id: \"new\"\n  urls:\n    - \"a\"");
        assert_eq!(renewed(before, 1), after.replace("  urls:\n  - b\n", ""));
    }

    #[test]
    fn a_config_on_one_line_keeps_its_settings_as_typed() {
        let before = "{clusters: [{region: 1.10, zone: 007, password: x}], a: [false, 3]}";
        let after =
            "{clusters: [{region: '1.10', zone: '007', token_id: new, urls: [a]}], a: [false, 3]}";
        let value = |text: &str| serde_yaml::from_str::<Value>(text).unwrap();
        assert_eq!(value(&renewed(before, 0)), value(after));
    }
}

//! The list of controllers, as `--controllers` and Helm's `enabledControllers` give it.

use std::str::FromStr;

use super::Controllers;
use super::field::Field;
use super::yaml::Yaml;
use crate::model::Problem;

pub const KEY: &str = "enabledControllers";

const CLOUD_NODE: [&str; 2] = ["cloud-node", "cloud-node-controller"];
const LIFECYCLE: [&str; 2] = ["cloud-node-lifecycle", "cloud-node-lifecycle-controller"];
/// The Go controller takes these, and does nothing for them either.
const IDLE: [&str; 4] = [
    "service",
    "service-lb-controller",
    "route",
    "node-route-controller",
];

pub fn read(field: &Field) -> Result<Controllers, Problem> {
    if *field.node == Yaml::Null {
        return Ok(Controllers::default());
    }
    let list = field.words(|word| Ok(word.to_string()))?.join(",");
    list.parse().map_err(|why| field.locate(why))
}

/// As in Kubernetes, the first mention of a controller decides, and `*` stands for the rest.
impl FromStr for Controllers {
    type Err = Problem;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let words = list.split(',').map(str::trim);
        let words = words.filter(|word| !word.is_empty());
        let mentions = words.map(|word| match word.strip_prefix('-') {
            Some(name) => (name, false),
            None => (word, true),
        });
        let mentions: Vec<_> = mentions.collect();
        let is_known = |&(name, on): &(&str, bool)| {
            let mut names = CLOUD_NODE.iter().chain(&LIFECYCLE).chain(&IDLE);
            (name == "*" && on) || names.any(|known| *known == name)
        };
        if !mentions.iter().all(is_known) {
            return Err(Problem::new(
                "names an unknown controller",
                "use cloud-node, cloud-node-lifecycle, * for both, or -NAME after *",
            ));
        }
        let runs = |names: [&str; 2]| {
            let first = mentions.iter().find(|(name, _)| names.contains(name));
            first.map_or(mentions.contains(&("*", true)), |&(_, on)| on)
        };
        let (cloud_node, lifecycle) = (runs(CLOUD_NODE), runs(LIFECYCLE));
        if !cloud_node && !lifecycle {
            return Err(Problem::new(
                "leaves nothing to run",
                "name cloud-node or cloud-node-lifecycle, or write *,-NAME for all but one",
            ));
        }
        Ok(Self {
            cloud_node,
            lifecycle,
        })
    }
}

//! A value together with its place in the file, and the ways to read one.

use std::collections::BTreeSet;
use std::fmt::Display;

use super::spelling;
use super::yaml::Yaml;
use crate::model::{Problem, Uuid};

#[derive(Clone)]
pub struct Field<'a> {
    place: String,
    pub node: &'a Yaml,
}

impl<'a> Field<'a> {
    pub fn root(node: &'a Yaml) -> Self {
        let place = String::new();
        Self { place, node }
    }

    pub fn problem(&self, what: impl Display, fix: impl Display) -> Problem {
        self.locate(Problem::new(what, fix))
    }

    pub fn locate(&self, problem: Problem) -> Problem {
        match self.place.as_str() {
            "" => problem,
            place => problem.within(place),
        }
    }

    pub fn is_set(&self) -> bool {
        !self.node.is_empty()
    }

    pub fn get(&self, key: &str) -> Self {
        self.child(key, self.node.get(key))
    }

    pub fn child(&self, key: &str, node: &'a Yaml) -> Self {
        let dot = if self.place.is_empty() { "" } else { "." };
        let place = format!("{}{dot}{}", self.place, printable(key));
        Self { place, node }
    }

    pub fn items(&self) -> impl Iterator<Item = Self> {
        let items = self.node.items().iter().enumerate();
        items.map(|(index, node)| {
            let place = format!("{}[{index}]", self.place);
            Self { place, node }
        })
    }

    /// The trimmed text; empty if the key is absent.
    pub fn text(&self) -> Result<&'a str, Problem> {
        match self.node {
            Yaml::Null | Yaml::Text(_) => Ok(self.node.text()),
            Yaml::Tagged => Err(self.problem("starts with '!'", "put the value in quotes")),
            Yaml::List(_) | Yaml::Map(_) => Err(self.problem(
                "must be a single value",
                "check the indentation, and put a value that has \
                 brackets or ': ' in quotes",
            )),
        }
    }

    pub fn boolean(&self, default: bool) -> Result<bool, Problem> {
        match self.text()?.to_ascii_lowercase().as_str() {
            "" => Ok(default),
            "true" | "yes" | "y" | "on" => Ok(true),
            "false" | "no" | "n" | "off" => Ok(false),
            _ => Err(self.problem("not a switch", "write true or false")),
        }
    }

    /// Parses each word of a list, or of a text with commas or whitespace between its words.
    pub fn words<T>(&self, parse: fn(&str) -> Result<T, Problem>) -> Result<Vec<T>, Problem> {
        let fields = match self.node {
            Yaml::List(_) => self.items().collect(),
            _ => vec![self.clone()],
        };
        let mut values = Vec::new();
        for field in fields {
            let words = field.text()?.split(|c: char| c == ',' || c.is_whitespace());
            let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
            for (word, number) in words.iter().zip(1_usize..) {
                values.push(parse(word).map_err(|why| match words.len() {
                    1 => field.locate(why),
                    _ => field.locate(why.within(format!("item {number}"))),
                })?);
            }
        }
        Ok(values)
    }

    /// The entries of a mapping; none if the key is absent.
    pub fn entries(&self) -> Result<Vec<(&'a str, Self)>, Problem> {
        if self.is_set() && !matches!(self.node, Yaml::Map(_)) {
            return Err(self.problem(
                "must hold `key: value` lines",
                "check the indentation and the space after each ':'",
            ));
        }
        let mut seen = BTreeSet::new();
        let mut entries = Vec::new();
        for (key, node) in self.node.entries() {
            let field = self.child(key, node);
            if !seen.insert(key) {
                return Err(field.problem("is set twice", "keep one"));
            }
            entries.push((key.as_str(), field));
        }
        Ok(entries)
    }

    pub fn unknown_key(&self, key: &str, known: &[&str], verdict: &str) -> Problem {
        let field = self.get(key);
        let choice = format!("the keys here are {}", known.join(", "));
        match spelling::nearest(key, known.iter().copied()) {
            Some(nearest) => field.problem(verdict, format!("did you mean {nearest}?")),
            // Inside braces, the rest of a password with a comma becomes such a key.
            None if *field.node == Yaml::Null => {
                self.problem(format!("{verdict} (one without a value)"), choice)
            }
            None => field.problem(verdict, choice),
        }
    }
}

/// A key as far as it looks like one: a slip can join a secret to it, as in `{password:abc}`.
fn printable(key: &str) -> String {
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-_./+".contains(*c);
    let start: String = key.chars().take_while(is_plain).take(100).collect();
    if holds_uuid(&start) {
        "...".into()
    } else if start == key {
        start
    } else {
        start + "..."
    }
}

/// The secret of a Proxmox token is a UUID.
pub fn holds_uuid(text: &str) -> bool {
    let mut windows = (0..text.len()).filter_map(|start| text.get(start..start + 36));
    windows.any(|window| window.parse::<Uuid>().is_ok())
}

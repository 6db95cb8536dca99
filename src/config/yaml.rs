//! A YAML tree whose scalars stay as typed, with aliases and merge keys resolved.
//!
//! serde_yaml gives a scalar's own text (`1.10`, not 1.1) only when asked for a string, and that
//! fails on anything else. So each document is read twice: the first reading tells the second
//! where the scalars are.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, VariantAccess};

use crate::model::Problem;

/// What a file may expand to, in bytes of text plus `NODE_COST` for each value.
const BUDGET: usize = 4 << 20;
const NODE_COST: usize = 256;
const MAX_BRACKET_DEPTH: usize = 128;

#[derive(Clone, PartialEq)]
pub enum Yaml {
    Null,
    Text(String),
    List(Vec<Yaml>),
    Map(Vec<(String, Yaml)>),
    /// An unquoted value that starts with `!`, which YAML takes for a type's name.
    Tagged,
}

impl Yaml {
    pub fn entries(&self) -> &[(String, Yaml)] {
        match self {
            Self::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn items(&self) -> &[Yaml] {
        match self {
            Self::List(items) => items,
            _ => &[],
        }
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text.trim(),
            _ => "",
        }
    }

    pub fn find(&self, key: &str) -> Option<&Yaml> {
        let entry = self.entries().iter().find(|(name, _)| name == key);
        entry.map(|(_, node)| node)
    }

    pub fn get(&self, key: &str) -> &Yaml {
        self.find(key).unwrap_or(&Self::Null)
    }

    pub fn is_empty(&self) -> bool {
        *self != Self::Tagged
            && self.text().is_empty()
            && self.items().is_empty()
            && self.entries().is_empty()
    }
}

/// One budget serves a file and all the YAML that is embedded in it.
pub struct Parser {
    budget: Cell<usize>,
}

impl Parser {
    pub fn new() -> Self {
        Self {
            budget: Cell::new(BUDGET),
        }
    }

    pub fn documents(&self, text: &str) -> Result<Vec<Yaml>, Problem> {
        refuse_deep_brackets(text)?;
        let reading = || serde_yaml::Deserializer::from_str(text);
        let read = |document, shape: &Yaml| {
            let budget = &self.budget;
            let node = TreeBuilder { shape, budget }.deserialize(document);
            node.map_err(|error| self.explain(&error))
        };
        let mut documents = Vec::new();
        for (first, second) in reading().zip(reading()) {
            let budget = self.budget.get();
            let shape = read(first, &Yaml::Null)?;
            self.budget.set(budget);
            documents.push(read(second, &shape)?);
        }
        Ok(documents)
    }

    fn explain(&self, error: &serde_yaml::Error) -> Problem {
        let message = error.to_string();
        if self.budget.get() == 0 || message.starts_with("repetition limit") {
            return Problem::new(
                "holds too many values once its aliases are expanded",
                "use fewer values or aliases",
            );
        }
        let line = error.location().map_or(1, |location| location.line());
        // Only these two kinds quote the file.
        let quotes = message.contains("invalid type") || message.contains("invalid value");
        let cause = if quotes {
            "a key or value of the wrong type"
        } else {
            &message
        };
        Problem::new(
            format!("line {line}: not valid YAML ({cause})"),
            "look for a tab, a no-break space or a Markdown fence left from pasting, put a value \
             that has special characters in quotes, and save the file as UTF-8",
        )
    }
}

/// The scanner's time grows with the square of this depth, and it checks no limit itself.
fn refuse_deep_brackets(text: &str) -> Result<(), Problem> {
    let (mut line, mut depth) = (1_usize, 0_usize);
    for byte in text.bytes() {
        match byte {
            b'\n' => line += 1,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_BRACKET_DEPTH {
            return Err(Problem::new(
                format!("line {line}: more than {MAX_BRACKET_DEPTH} brackets are open"),
                "close them",
            ));
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct TreeBuilder<'a> {
    /// What the first reading found here; `Null` during that reading.
    shape: &'a Yaml,
    budget: &'a Cell<usize>,
}

impl<'a> TreeBuilder<'a> {
    fn child(self, shape: Option<&'a Yaml>) -> Self {
        let shape = shape.unwrap_or(&Yaml::Null);
        Self { shape, ..self }
    }

    fn spend<E: de::Error>(self, cost: usize) -> Result<(), E> {
        self.budget.set(self.budget.get().saturating_sub(cost));
        match self.budget.get() {
            0 => Err(E::custom("over budget")),
            _ => Ok(()),
        }
    }
}

impl<'de> DeserializeSeed<'de> for TreeBuilder<'_> {
    type Value = Yaml;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Yaml, D::Error> {
        self.spend(NODE_COST)?;
        match self.shape {
            Yaml::Text(_) => deserializer.deserialize_str(self),
            _ => deserializer.deserialize_any(self),
        }
    }
}

/// The first reading needs to know only that these are scalars.
macro_rules! visit_as_scalar {
    ($($method:ident($type:ty)),*) => {$(
        fn $method<E>(self, _: $type) -> Result<Yaml, E> {
            Ok(Yaml::Text(String::new()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for TreeBuilder<'_> {
    type Value = Yaml;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("YAML")
    }

    visit_as_scalar! {
        visit_bool(bool), visit_f64(f64),
        visit_i64(i64), visit_i128(i128), visit_u64(u64), visit_u128(u128)
    }

    fn visit_unit<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_none<E>(self) -> Result<Yaml, E> {
        Ok(Yaml::Null)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Yaml, E> {
        self.spend(text.len())?;
        Ok(Yaml::Text(text.into()))
    }

    fn visit_enum<A: de::EnumAccess<'de>>(self, tagged: A) -> Result<Yaml, A::Error> {
        let (de::IgnoredAny, value) = tagged.variant()?;
        value.newtype_variant::<de::IgnoredAny>()?;
        Ok(Yaml::Tagged)
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Yaml, A::Error> {
        let mut shapes = self.shape.items().iter();
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self.child(shapes.next()))? {
            items.push(item);
        }
        Ok(Yaml::List(items))
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Yaml, A::Error> {
        let mut shapes = self.shape.entries().iter().map(|(_, shape)| shape);
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            self.spend(key.len())?;
            entries.push((key, map.next_value_seed(self.child(shapes.next()))?));
        }
        Ok(Yaml::Map(match self.shape {
            // The first reading has to keep the file's order.
            Yaml::Null => entries,
            _ => merge(entries),
        }))
    }
}

/// Resolves `<<`: a mapping's own keys win, then those of the earlier source.
fn merge(entries: Vec<(String, Yaml)>) -> Vec<(String, Yaml)> {
    let is_map = |node: &Yaml| matches!(node, Yaml::Map(_));
    let (mut own, mut sources) = (Vec::new(), Vec::new());
    for (key, node) in entries {
        match node {
            Yaml::Map(_) if key == "<<" => sources.push(node),
            Yaml::List(maps) if key == "<<" && maps.iter().all(is_map) => sources.extend(maps),
            _ => own.push((key, node)),
        }
    }
    for (key, node) in sources.iter().flat_map(Yaml::entries) {
        if !own.iter().any(|(name, _)| name == key) {
            own.push((key.clone(), node.clone()));
        }
    }
    own
}

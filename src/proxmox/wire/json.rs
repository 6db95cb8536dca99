//! The JSON that Perl writes, where a number may be a string and a boolean is a number.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use compact_str::{CompactString, ToCompactString};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{NOT_THE_API, Parsed, flaw, printable, property};

/// Of any array or object that is kept. An entry takes many times more room in memory than on the
/// wire, so a limit on the reply's size is not enough.
const MOST_ENTRIES: usize = 20_000;

/// A whole reply.
pub fn object<T: DeserializeOwned>(body: &[u8]) -> Parsed<T> {
    // serde would also fill a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(NOT_THE_API);
    }
    // Proxmox passes on what a guest or an admin wrote, in any encoding. The strict check is faster.
    let mended = |_| {
        let parts = body.utf8_chunks().flat_map(|it| [it.valid(), " "]);
        Cow::Owned(parts.collect())
    };
    let text = str::from_utf8(body).map_or_else(mended, Cow::Borrowed);
    serde_json::from_str(&text).map_err(|_| NOT_THE_API)
}

/// The `data` of a reply.
pub fn data<T: DeserializeOwned>(body: &[u8]) -> Parsed<T> {
    #[derive(Deserialize)]
    struct Envelope<T> {
        // Without this, a missing key would pass for `null`.
        #[serde(deserialize_with = "T::deserialize", bound = "T: Deserialize<'de>")]
        data: T,
    }
    object::<Envelope<T>>(body).map(|envelope| envelope.data)
}

/// The explanation in the body of an error, as it came.
pub fn message(body: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct ErrorBody {
        message: String,
    }
    object::<ErrorBody>(body).ok().map(|error| error.message)
}

/// Whether the body of an error is someone else's: Proxmox sends its JSON, or nothing.
pub fn is_foreign(body: &[u8]) -> bool {
    !body.is_empty() && data::<IgnoredAny>(body).is_err() && message(body).is_none()
}

/// Any value. Reading one never fails, so an odd value matters only where it is used.
#[derive(Debug, Default, PartialEq)]
pub enum Scalar {
    #[default]
    Absent,
    /// Inline when short: a listing has ten of these for each guest.
    Text(CompactString),
    Compound,
}

impl Scalar {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Absent | Self::Compound => None,
        }
    }

    /// `None` only if it is absent: a value that `read` does not understand is an error.
    pub fn strictly<'a, T>(&'a self, read: impl Fn(&'a str) -> Option<T>) -> Parsed<Option<T>> {
        match self {
            Self::Absent => Ok(None),
            _ => self.text().and_then(read).map(Some).ok_or(NOT_THE_API),
        }
    }

    pub fn flag(&self) -> Parsed<bool> {
        Ok(self.strictly(property::boolean)?.unwrap_or(false))
    }

    /// A name or a lock, fit to print.
    pub fn word(&self) -> Parsed<Option<Box<str>>> {
        let text = self.strictly(Some)?.filter(|text| !text.is_empty());
        Ok(text.map(|text| printable(text).into()))
    }
}

/// A count or a size, rounded up.
pub fn amount(text: &str) -> Option<u64> {
    let number = text.parse::<f64>().ok()?;
    (0.0..9e15).contains(&number).then(|| number.ceil() as u64)
}

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor)
    }
}

struct ScalarVisitor;

impl<'de> Visitor<'de> for ScalarVisitor {
    type Value = Scalar;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Scalar, E> {
        Ok(Scalar::Absent)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Scalar, E> {
        Ok(Scalar::Text(value.to_compact_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Scalar, E> {
        Ok(Scalar::Text(value.to_compact_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Scalar, E> {
        Ok(Scalar::Text(value.to_compact_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Scalar, E> {
        Ok(Scalar::Text(value.to_compact_string()))
    }

    fn visit_str<E>(self, value: &str) -> Result<Scalar, E> {
        Ok(Scalar::Text(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Scalar, A::Error> {
        IgnoredAny.visit_seq(items).map(|_| Scalar::Compound)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Scalar, A::Error> {
        IgnoredAny.visit_map(entries).map(|_| Scalar::Compound)
    }
}

/// What an array or an object is folded into as it is read, so that only what is kept takes memory.
pub trait Fold: Default {
    type Row: DeserializeOwned;
    const IS_OBJECT: bool = false;

    /// An array's rows have the empty key.
    fn add(&mut self, key: String, row: Self::Row) -> Parsed<()>;
}

pub fn check_entries(count: usize) -> Parsed<()> {
    let too_many = flaw("exceeds the limit of 20,000 entries");
    (count <= MOST_ENTRIES).then_some(()).ok_or(too_many)
}

impl<T: DeserializeOwned> Fold for Vec<T> {
    type Row = T;

    fn add(&mut self, _: String, row: T) -> Parsed<()> {
        self.push(row);
        check_entries(self.len())
    }
}

pub type Entries<T> = BTreeMap<String, T>;

impl<T: DeserializeOwned> Fold for Entries<T> {
    type Row = T;
    const IS_OBJECT: bool = true;

    fn add(&mut self, key: String, row: T) -> Parsed<()> {
        self.insert(key, row);
        check_entries(self.len())
    }
}

/// The `data` of a reply, folded.
pub fn folded<T: Fold>(body: &[u8]) -> Parsed<T> {
    data::<Folded<T>>(body)?.0
}

/// What was folded, or the flaw of the first row that could not be.
pub struct Folded<T>(pub Parsed<T>);

impl<T: Default> Default for Folded<T> {
    fn default() -> Self {
        Self(Ok(T::default()))
    }
}

impl<'de, T: Fold> Deserialize<'de> for Folded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match T::IS_OBJECT {
            true => deserializer.deserialize_map(Self::default()),
            false => deserializer.deserialize_seq(Self::default()),
        }
    }
}

impl<'de, T: Fold> Visitor<'de> for Folded<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array or an object")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut rows: A) -> Result<Self, A::Error> {
        while let Ok(kept) = &mut self.0
            && let Some(row) = rows.next_element()?
        {
            if let Err(flaw) = kept.add(String::new(), row) {
                return IgnoredAny.visit_seq(rows).map(|_| Self(Err(flaw)));
            }
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut rows: A) -> Result<Self, A::Error> {
        while let Ok(kept) = &mut self.0
            && let Some((key, row)) = rows.next_entry()?
        {
            if let Err(flaw) = kept.add(key, row) {
                return IgnoredAny.visit_map(rows).map(|_| Self(Err(flaw)));
            }
        }
        Ok(self)
    }
}

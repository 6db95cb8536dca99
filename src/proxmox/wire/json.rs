//! The JSON that Perl writes, where a number may be a string and a boolean is a number.

use std::fmt;
use std::marker::PhantomData;

use compact_str::{CompactString, ToCompactString};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::{NOT_THE_API, Parsed, printable, property};

/// A whole reply.
pub fn object<T: DeserializeOwned>(body: &[u8]) -> Parsed<T> {
    // serde would also fill a struct from an array.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(NOT_THE_API);
    }
    // Proxmox passes on what a guest or an admin wrote, in any encoding. The strict check is faster.
    let text = str::from_utf8(body).map_or_else(|_| String::from_utf8_lossy(body), Into::into);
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

/// What an array is folded into as it is read, so that its rows are never all in memory.
pub trait Fold: Default {
    type Row: DeserializeOwned;

    fn add(&mut self, row: Self::Row) -> Parsed<()>;
}

/// An array, folded; or the flaw of the first row that could not be.
pub struct Folded<T>(pub Parsed<T>);

impl<'de, T: Fold> Deserialize<'de> for Folded<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(FoldVisitor(PhantomData))
    }
}

struct FoldVisitor<T>(PhantomData<T>);

impl<'de, T: Fold> Visitor<'de> for FoldVisitor<T> {
    type Value = Folded<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut rows: A) -> Result<Folded<T>, A::Error> {
        let mut folded = T::default();
        while let Some(row) = rows.next_element()? {
            if let Err(flaw) = folded.add(row) {
                return IgnoredAny.visit_seq(rows).map(|_| Folded(Err(flaw)));
            }
        }
        Ok(Folded(Ok(folded)))
    }
}

//! Finds the name that a misspelt key or flag was meant to be.

/// The closest of `known`, if it is close enough to be a slip. Case and punctuation do not count.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = letters(name);
    let close = known.into_iter().filter_map(|candidate| {
        let wanted = letters(candidate);
        let distance = strsim::osa_distance(&name, &wanted);
        (distance <= (wanted.len() / 3).min(3)).then_some((distance, candidate))
    });
    close.min().map(|(_, candidate)| candidate)
}

/// A name without its case and punctuation.
pub fn letters(name: &str) -> String {
    let letters = name.chars().filter(char::is_ascii_alphanumeric);
    letters.take(64).map(|c| c.to_ascii_lowercase()).collect()
}

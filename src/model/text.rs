//! Words for messages. Text from outside stays text, in a terminal and in a command that we suggest.

/// Spells out what would move the cursor, change the colour or turn the text around.
pub fn escape(text: &str) -> String {
    let spell = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(spell).collect()
}

/// A word as it must be typed in a shell.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/.,_-@=:".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// `1 Node`, `2 Nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `a, b`, or the first few and how many more.
pub fn some_of(names: &[&str]) -> String {
    match names.split_at_checked(8) {
        Some((first, more @ [_, ..])) => format!("{} and {} more", first.join(", "), more.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out_and_ordinary_text_is_not() {
        assert_eq!(
            escape("\"é\"\x1b[2J\n\u{9b}\u{202e}"),
            r#""é"\u{1b}[2J\n\u{9b}\u{202e}"#
        );
    }
}

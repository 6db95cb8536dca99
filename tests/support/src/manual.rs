//! The manual's own words, for the tests that follow them.

/// `path` starts at the top of the repository.
pub fn page(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The contents of the fenced blocks in `text`.
pub fn blocks(text: &str) -> Vec<String> {
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .map(|block| block.split_once('\n').unwrap().1.to_owned())
        .collect()
}

/// The first block on the page that holds `words`.
#[track_caller]
pub fn block(path: &str, words: &str) -> String {
    let mut blocks = blocks(&page(path)).into_iter();
    let found = blocks.find(|block| block.contains(words));
    found.unwrap_or_else(|| panic!("{path} has no block with {words:?}"))
}

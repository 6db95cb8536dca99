//! The packaged example and every config in the manual load without a warning.

use super::*;

const EXAMPLE: &str = include_str!("../../../packaging/config.example.yaml");

/// The example with its optional keys on. Their `#`, unlike a comment's, has no single space after it.
pub fn with_every_key(home: &Home) -> String {
    let lines = EXAMPLE.lines().map(|line| match line.split_once('#') {
        Some((indent, key)) if !key.starts_with(' ') || key.starts_with("  ") => {
            format!("{indent}{key}\n")
        }
        _ => format!("{line}\n"),
    });
    with_stand_ins(&lines.collect::<String>(), home)
}

/// Points each key that names a file at one that exists.
fn with_stand_ins(text: &str, home: &Home) -> String {
    home.write("id", "k8s@pve!ccm");
    let mut text = text.to_string();
    for (key, file) in [
        ("token_id_file: ", "id"),
        ("token_secret_file: ", "token"),
        ("ca_file: ", "ca.pem"),
    ] {
        let mut parts = text.split(key);
        let mut changed = parts.next().unwrap().to_string();
        for part in parts {
            let rest = part.trim_start_matches(|c| !" ,}\n".contains(c));
            changed += &format!("{key}{file}{rest}");
        }
        text = changed;
    }
    text
}

fn config_blocks(page: &str) -> Vec<String> {
    let blocks = page.split("```yaml\n").skip(1).filter_map(|rest| {
        let block = rest.split("```").next().unwrap();
        // A block in a list item is indented as far as its closing fence.
        let indent = block.rsplit('\n').next().unwrap();
        let lines = block
            .lines()
            .map(|line| line.strip_prefix(indent).unwrap_or(line));
        let block = lines.collect::<Vec<_>>().join("\n");
        let has = |key| block.lines().any(|line| line.starts_with(key));
        if has("clusters:") {
            (!has("contexts:")).then_some(block)
        } else {
            let sections = ["features:", "lifecycle:", "drain:", "certificates:"];
            sections.into_iter().any(has).then(|| with(&block))
        }
    });
    blocks.collect()
}

#[test]
fn the_packaged_example_shows_the_defaults() {
    let home = Home::new();
    let example = config(with_stand_ins(EXAMPLE, &home));
    assert_eq!(example.features, Features::default());
    assert_eq!(example.lifecycle, Lifecycle::default());
}

#[test]
fn the_optional_keys_of_the_packaged_example_load() {
    let example = config(with_every_key(&Home::new()));
    assert_eq!(Vec::from_iter(example.features.tags.keys()), ["gpu"]);
}

#[test]
fn every_config_in_the_manual_loads_without_a_warning() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = [root.into(), root.join("docs")].map(|dir| fs::read_dir(dir).unwrap());
    let paths = entries
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path());
    let home = Home::new();
    let mut blocks = 0;
    for page in paths.filter(|path| path.extension().is_some_and(|end| end == "md")) {
        for block in config_blocks(&fs::read_to_string(&page).unwrap()) {
            let loaded = home.load(with_stand_ins(&block, &home));
            let warnings = loaded.map(|loaded| loaded.warnings);
            assert_eq!(warnings, Ok(Vec::new()), "{}:\n{block}", page.display());
            blocks += 1;
        }
    }
    assert!(blocks >= 3, "found only {blocks} blocks");
}

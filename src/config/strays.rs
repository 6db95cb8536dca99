//! Keys that were meant to limit deletion, and stand where nothing reads them.

use super::field::Field;
use super::lifecycle::KEYS;
use super::yaml::Yaml;
use super::{controllers, spelling};
use crate::model::Problem;

const IGNORED: &str = "would be ignored, which could leave deletion on";
/// The keys under these are the admin's own words, such as a tag called `delete-node`.
const NAME_LISTS: [&str; 3] = ["tags", "labels", "zones"];

/// Refuses a key that is about to be ignored, if it may have been meant to limit deletion.
pub fn refuse_lookalike(key: &str, field: &Field) -> Result<(), Problem> {
    let letters = spelling::letters(key);
    let stems = ["lifecycle", "delet", "outofservice"];
    if stems.iter().any(|stem| letters.contains(stem))
        || spelling::nearest(key, ["lifecycle"]).is_some()
    {
        return Err(misplaced(field));
    }
    Ok(())
}

/// Refuses a lifecycle key at any depth of any document, unless `config` has it in effect.
pub fn refuse(documents: &[Yaml], config: &Yaml) -> Result<(), Problem> {
    let mut roots = documents.iter().map(Field::root);
    roots.try_for_each(|root| search(&root, false, config))
}

fn search(parent: &Field, holds_names: bool, config: &Yaml) -> Result<(), Problem> {
    for (key, node) in parent.node.entries() {
        let field = parent.child(key, node);
        let is_one_of = |keys: &[&str]| match holds_names {
            true => keys.contains(&key.as_str()) && node.entries().is_empty(),
            false => spelling::nearest(key, keys.iter().copied()).is_some(),
        };
        if is_one_of(&KEYS) && config.get("lifecycle").find(key) != Some(node) {
            return Err(misplaced(&field));
        }
        let is_in_effect = key == controllers::KEY && config.find(key) == Some(node);
        if is_one_of(&[controllers::KEY]) && !is_in_effect {
            let fix = "write enabledControllers once: at the top level, or in spec.values of this \
                       controller's `kind: HelmRelease`";
            return Err(field.problem(IGNORED, fix));
        }
        search(&field, NAME_LISTS.contains(&key.as_str()), config)?;
    }
    parent
        .items()
        .try_for_each(|item| search(&item, false, config))
}

fn misplaced(field: &Field) -> Problem {
    let fix = format!(
        "write one `lifecycle:` section beside `clusters:`, and indent its keys ({}) under it",
        KEYS.join(", ")
    );
    field.problem(IGNORED, fix)
}

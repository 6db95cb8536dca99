//! The `lifecycle` section. A slip here could leave deletion on, so none passes with a warning.

use super::field::{Field, Problem};
use super::yaml::Node;
use super::{Lifecycle, controllers, duration, spelling};

const DELETE: &str = "delete_nodes";
const PACE: &str = "max_deletions_per_minute";
const OUT_OF_SERVICE: &str = "out_of_service_after";
const KEYS: [&str; 3] = [DELETE, PACE, OUT_OF_SERVICE];

pub fn read(section: &Field) -> Result<Lifecycle, Problem> {
    let mut lifecycle = Lifecycle::default();
    for (key, field) in section.entries()? {
        match key {
            DELETE | PACE if !field.is_set() => {
                return Err(field.problem("has no value; give it one, or remove the line"));
            }
            DELETE => lifecycle.delete_nodes = field.boolean(false)?,
            PACE => match field.text()?.parse() {
                Ok(pace @ 1..) => lifecycle.max_deletions_per_minute = pace,
                _ => {
                    return Err(field.problem(
                        "write a whole number from 1 up; to delete nothing, \
                         set delete_nodes: false",
                    ));
                }
            },
            OUT_OF_SERVICE if field.boolean(false) == Ok(false) => {}
            OUT_OF_SERVICE => {
                let delay = duration::parse(field.text()?).map_err(|why| field.problem(why))?;
                if delay.is_zero() {
                    return Err(field.problem("is zero; write a delay, such as 2m, or off"));
                }
                lifecycle.out_of_service_after = Some(delay);
            }
            _ => return Err(section.unknown_key(key, &KEYS, "unknown key")),
        }
    }
    Ok(lifecycle)
}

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
pub fn refuse_strays(documents: &[Node], config: &Node) -> Result<(), Problem> {
    let mut roots = documents.iter().map(Field::root);
    roots.try_for_each(|root| search(&root, config))
}

fn search(parent: &Field, config: &Node) -> Result<(), Problem> {
    for (key, node) in parent.node.entries() {
        let field = parent.child(key, node);
        if spelling::nearest(key, KEYS).is_some() && config.get("lifecycle").find(key) != Some(node)
        {
            return Err(misplaced(&field));
        }
        let is_in_effect = key == controllers::KEY && config.find(key) == Some(node);
        if spelling::nearest(key, [controllers::KEY]).is_some() && !is_in_effect {
            return Err(field.problem(
                "would be ignored, which could leave deletion on; \
                 write enabledControllers once, at the top level",
            ));
        }
        search(&field, config)?;
    }
    parent.items().try_for_each(|item| search(&item, config))
}

fn misplaced(field: &Field) -> Problem {
    field.problem(format!(
        "would be ignored, which could leave deletion on; write one `lifecycle:` section \
         beside `clusters:`, and indent its keys ({}) under it",
        KEYS.join(", ")
    ))
}

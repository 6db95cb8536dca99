//! The `lifecycle` section. A slip here could leave deletion on, so none passes with a warning.

use super::field::Field;
use super::{Lifecycle, duration};
use crate::model::Problem;

const DELETE: &str = "delete_nodes";
const PACE: &str = "max_deletions_per_minute";
const OUT_OF_SERVICE: &str = "out_of_service_after";
const WHEN_FENCED: &str = "out_of_service_when_fenced";
pub const KEYS: [&str; 4] = [DELETE, PACE, OUT_OF_SERVICE, WHEN_FENCED];

pub fn read(section: &Field) -> Result<Lifecycle, Problem> {
    let mut lifecycle = Lifecycle::default();
    for (key, field) in section.entries()? {
        match key {
            DELETE | PACE if !field.is_set() => {
                return Err(field.problem("has no value", "give it one, or remove the line"));
            }
            DELETE => lifecycle.delete_nodes = field.boolean(false)?,
            WHEN_FENCED => lifecycle.out_of_service_when_fenced = field.boolean(false)?,
            PACE => match field.text()?.parse() {
                Ok(pace @ 1..) => lifecycle.max_deletions_per_minute = pace,
                _ => {
                    return Err(field.problem(
                        "not a whole number from 1 up",
                        "write one, or set delete_nodes: false to delete nothing",
                    ));
                }
            },
            OUT_OF_SERVICE if field.boolean(false) == Ok(false) => {}
            OUT_OF_SERVICE => {
                let delay = duration::parse(field.text()?).map_err(|why| field.locate(why))?;
                if delay.is_zero() {
                    return Err(field.problem("is zero", "write a delay, such as 2m, or off"));
                }
                lifecycle.out_of_service_after = Some(delay);
            }
            _ => return Err(section.unknown_key(key, &KEYS, "unknown key")),
        }
    }
    Ok(lifecycle)
}

//! The sections `lifecycle` and `certificates`. A slip in them could leave deletion on, or let a
//! certificate through, so none passes with a warning, wherever in the file it stands.

use ipnet::IpNet;

use super::features::{Range, range};
use super::field::Field;
use super::yaml::Yaml;
use super::{Certificates, Lifecycle, controllers, duration, spelling};
use crate::model::Problem;

const DELETE: &str = "delete_nodes";
const LIMIT: &str = "max_deletions_per_minute";
const OUT_OF_SERVICE: &str = "out_of_service_after";
const WHEN_FENCED: &str = "out_of_service_when_fenced";
const LIFECYCLE: [&str; 4] = [DELETE, LIMIT, OUT_OF_SERVICE, WHEN_FENCED];

const APPROVE: &str = "approve";
const ADDRESSES: &str = "addresses";
const DENY: &str = "deny_cidrs";
const CERTIFICATES: [&str; 3] = [APPROVE, ADDRESSES, DENY];

const IGNORED: &str = "would be ignored, and with it a safeguard";
/// The keys under these are the admin's own words, such as a tag called `delete-node`.
const NAME_LISTS: [&str; 3] = ["tags", "labels", "zones"];

pub fn lifecycle(section: &Field) -> Result<Lifecycle, Problem> {
    let mut lifecycle = Lifecycle::default();
    for (key, field) in section.entries()? {
        match key {
            DELETE | LIMIT if !field.is_set() => {
                return Err(field.problem("has no value", "give it one, or remove the line"));
            }
            DELETE => lifecycle.delete_nodes = field.boolean(false)?,
            WHEN_FENCED => lifecycle.out_of_service_when_fenced = field.boolean(false)?,
            LIMIT => {
                let fix = "write one, or set delete_nodes: false to delete nothing";
                let Ok(limit @ 1..) = field.text()?.parse() else {
                    return Err(field.problem("not a whole number from 1 up", fix));
                };
                lifecycle.max_deletions_per_minute = limit;
            }
            OUT_OF_SERVICE if field.boolean(false) == Ok(false) => {}
            OUT_OF_SERVICE => {
                let delay = duration::parse(field.text()?).map_err(|why| field.locate(why))?;
                if delay.is_zero() {
                    return Err(field.problem("is zero", "write a delay, such as 2m, or off"));
                }
                lifecycle.out_of_service_after = Some(delay);
            }
            _ => return Err(section.unknown_key(key, &LIFECYCLE, "unknown key")),
        }
    }
    Ok(lifecycle)
}

pub fn certificates(section: &Field) -> Result<Certificates, Problem> {
    let mut certificates = Certificates::default();
    for (key, field) in section.entries()? {
        match key {
            APPROVE => certificates.approve = field.boolean(false)?,
            ADDRESSES => {
                certificates.proven_only = match field.text()?.to_ascii_lowercase().as_str() {
                    "unclaimed" => false,
                    "proven" => true,
                    _ => return Err(field.problem("unknown value", "write unclaimed or proven")),
                }
            }
            DENY => certificates.deny = field.words(denied)?,
            _ => return Err(section.unknown_key(key, &CERTIFICATES, "unknown key")),
        }
    }
    Ok(certificates)
}

fn denied(word: &str) -> Result<IpNet, Problem> {
    let fix = "list only the ranges to keep out";
    match range(word)? {
        Range::Plain(net) => Ok(net),
        Range::Hidden(_) => Err(Problem::new("starts with '!'", fix)),
    }
}

/// Refuses a key that is about to be ignored, if it may have been meant as a safeguard.
pub fn refuse_lookalike(key: &str, field: &Field) -> Result<(), Problem> {
    let letters = spelling::letters(key);
    let has_any = |stems: &[&str]| stems.iter().any(|stem| letters.contains(stem));
    let is_near = |name| spelling::nearest(key, [name]).is_some();
    if has_any(&["lifecycle", "delet", "outofservice"]) || is_near("lifecycle") {
        Err(misplaced(field, "lifecycle", &LIFECYCLE))
    } else if has_any(&["denycidr", "certificatesaddress"]) || key == ADDRESSES {
        Err(misplaced(field, "certificates", &CERTIFICATES))
    } else {
        Ok(())
    }
}

/// Refuses a safeguard's key at any depth of any document, unless `config` has it in effect.
pub fn refuse_strays(documents: &[Yaml], config: &Yaml) -> Result<(), Problem> {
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
        let is_unread = |section: &Yaml| section.find(key) != Some(node);
        if is_one_of(&LIFECYCLE) && is_unread(config.get("lifecycle")) {
            return Err(misplaced(&field, "lifecycle", &LIFECYCLE));
        }
        // Other programs' manifests have addresses too.
        let is_proven = is_one_of(&[ADDRESSES]) && node.text().eq_ignore_ascii_case("proven");
        if (is_proven || is_one_of(&[DENY])) && is_unread(config.get("certificates")) {
            return Err(misplaced(&field, "certificates", &CERTIFICATES));
        }
        if is_one_of(&[controllers::KEY]) && (key != controllers::KEY || is_unread(config)) {
            let fix = "write enabledControllers once: at the top level, or in spec.values of this \
                       controller's `kind: HelmRelease`";
            return Err(field.problem(IGNORED, fix));
        }
        search(&field, NAME_LISTS.contains(&key.as_str()), config)?;
    }
    let mut items = parent.items();
    items.try_for_each(|item| search(&item, false, config))
}

fn misplaced(field: &Field, section: &str, keys: &[&str]) -> Problem {
    let keys = keys.join(", ");
    let fix = format!(
        "write one `{section}:` section beside `clusters:`, and indent its keys ({keys}) under it"
    );
    field.problem(IGNORED, fix)
}

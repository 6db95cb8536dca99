//! Finds the config in whatever holds it: Helm values, a Secret, a HelmRelease, several documents.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Notes;
use super::field::Field;
use super::yaml::{Parser, Yaml};
use super::{controllers, safeguards, text};
use crate::model::Problem;

const MAX_WRAPPERS: usize = 4;

const ENCRYPTED: &str = "a Secret that is encrypted with SOPS (`sops -d FILE` decrypts it)";
const OTHER: &str = "a manifest of something else";

/// The config's top-level keys, and all that was unwrapped, the unused parts too.
pub fn find(text: &str, notes: &mut Notes) -> Result<(Yaml, Vec<Yaml>), Problem> {
    let mut unwrapper = Unwrapper {
        notes,
        parser: Parser::new(),
        sections: Vec::new(),
        documents: Vec::new(),
        skipped: BTreeSet::new(),
    };
    unwrapper.text(text, 0)?;
    let config = Yaml::Map(unwrapper.sections);
    let skipped = Vec::from_iter(unwrapper.skipped).join(", and ");
    if config.get("clusters").is_empty() && !skipped.is_empty() {
        return Err(Problem::new(
            format!("holds no clusters, only {skipped}"),
            "add the config after a `---` line. If it is in a Secret, \
             `kubectl -n kube-system get secret NAME -o yaml` prints that",
        ));
    }
    Ok((config, unwrapper.documents))
}

struct Unwrapper<'a, 'b> {
    notes: &'a mut Notes<'b>,
    parser: Parser,
    sections: Vec<(String, Yaml)>,
    documents: Vec<Yaml>,
    /// What gave no clusters, should none turn up.
    skipped: BTreeSet<&'static str>,
}

impl Unwrapper<'_, '_> {
    fn skip(&mut self, what: &'static str) {
        self.skipped.insert(what);
    }

    fn text(&mut self, text: &str, depth: usize) -> Result<(), Problem> {
        if depth > MAX_WRAPPERS {
            return Err(Problem::new(
                "is wrapped too many times",
                "give the config itself",
            ));
        }
        let documents = self.parser.documents(text)?;
        documents
            .iter()
            .try_for_each(|document| self.document(document, depth))
    }

    fn document(&mut self, document: &Yaml, depth: usize) -> Result<(), Problem> {
        let root = Field::root(document);
        root.entries()?;
        let has = |key| document.find(key).is_some();
        let kind = document.get("kind").text();
        if kind == "Config" && has("contexts") {
            return Err(Problem::new(
                "this is a kubeconfig",
                "give it to --kubeconfig, and the Proxmox config to --cloud-config",
            ));
        }
        let is_encrypted = !document.get("sops").get("mac").is_empty();
        match kind {
            "HelmRelease" if is_another_chart(document.get("spec")) => self.skip(OTHER),
            // It may be another program's.
            "Secret" | "ConfigMap" if is_encrypted => self.skip(ENCRYPTED),
            _ if is_encrypted => {
                let fix = "decrypt it with `sops -d FILE`, and give the result";
                return Err(Problem::new("is encrypted with SOPS", fix));
            }
            _ if has("clusters") => self.add(&root)?,
            "" if has("config")
                || has("existingConfigSecret")
                || has(controllers::KEY) && depth > 0 =>
            {
                self.helm_values(&root)?
            }
            "" if document.get("cluster").find("inlineManifests").is_some() => {
                self.skip("a Talos machine config, whose inlineManifests are not read");
            }
            "" => self.add(&root)?,
            "Secret" | "ConfigMap" => self.secret(&root, depth)?,
            "HelmChart" | "HelmChartConfig" | "HelmRelease" => {
                self.helm_chart(&root.get("spec"))?
            }
            "List" => {
                let mut items = document.get("items").items().iter();
                return items.try_for_each(|item| self.document(item, depth));
            }
            _ => self.skip(OTHER),
        }
        self.documents.push(document.clone());
        Ok(())
    }

    fn helm_values(&mut self, values: &Field) -> Result<(), Problem> {
        if values.get("existingConfigSecret").is_set() {
            self.skip("the name of an existingConfigSecret");
        }
        self.add(&values.get("config"))?;
        for (key, field) in values.entries()? {
            match key {
                controllers::KEY => self.add_section(key, &field)?,
                "extraArgs" if field.is_set() => {
                    let file = self.notes.instance.flags_file();
                    let fix = format!("move these flags to ARGS in {}", file.display());
                    self.notes
                        .warn(field.problem("not read from this file", fix));
                }
                _ => safeguards::refuse_lookalike(key, &field)?,
            }
        }
        Ok(())
    }

    fn helm_chart(&mut self, spec: &Field) -> Result<(), Problem> {
        let (values, content) = (spec.get("values"), spec.get("valuesContent"));
        if values.is_set() {
            self.helm_values(&values)?;
        }
        if let Yaml::Text(text) = content.node {
            let documents = self.parser.documents(text);
            for document in documents.map_err(|problem| content.locate(problem))? {
                let unwrapped = self.helm_values(&Field::root(&document));
                unwrapped.map_err(|problem| content.locate(problem))?;
                self.documents.push(document);
            }
        }
        self.skip("Helm values without config.clusters");
        Ok(())
    }

    fn secret(&mut self, secret: &Field, depth: usize) -> Result<(), Problem> {
        let is_encoded = secret.node.get("kind").text() == "Secret";
        let mut files = Vec::new();
        for section in ["stringData", "data"] {
            for (name, field) in secret.get(section).entries()? {
                let text = match field.node {
                    Yaml::Text(text) if section == "data" && is_encoded => decode(text),
                    Yaml::Text(text) => Some(text.clone()),
                    _ => None,
                };
                files.push((name, field, text));
            }
        }
        // Flux takes Helm values from any key, and those may hold the controllers alone.
        let is_ours = |text: &String| text.contains("clusters") || text.contains(controllers::KEY);
        let named = files.iter().find(|(name, ..)| *name == "config.yaml");
        let renamed = || {
            let mut files = files.iter();
            files.find(|(.., text)| text.as_ref().is_some_and(is_ours))
        };
        match named.or_else(renamed) {
            Some((_, field, Some(text))) => self
                .text(text, depth + 1)
                .map_err(|problem| field.locate(problem)),
            Some((_, field, None)) => Err(field.problem(
                "cannot be decoded",
                "a Secret takes base64 under data, \
                 and text (`config.yaml: |`) under stringData",
            )),
            None => {
                self.skip("a Secret or ConfigMap with no config.yaml");
                Ok(())
            }
        }
    }

    /// Joins documents that a stray `---` has split. Of two whole configs the first counts.
    fn add(&mut self, config: &Field) -> Result<(), Problem> {
        let entries = config.entries()?;
        if config.get("clusters").is_set() && self.section("clusters").is_some() {
            self.notes.warn(Problem::new(
                "a later document with clusters is ignored",
                "keep one config in the file",
            ));
            return Ok(());
        }
        entries
            .iter()
            .try_for_each(|(key, field)| self.add_section(key, field))
    }

    fn add_section(&mut self, key: &str, field: &Field) -> Result<(), Problem> {
        // The chart's defaults have `clusters: []`, which must not hide the real ones.
        if key == "clusters" && !field.is_set() {
            return Ok(());
        }
        match self.section(key) {
            None => self.sections.push((key.into(), field.node.clone())),
            Some(first) if first == field.node => {}
            Some(_) => {
                safeguards::refuse_lookalike(key, field)?;
                let warning =
                    field.problem("set again in a later document, and ignored", "keep one");
                self.notes.warn(warning);
            }
        }
        Ok(())
    }

    fn section(&self, key: &str) -> Option<&Yaml> {
        let section = self.sections.iter().find(|(name, _)| name == key);
        section.map(|(_, node)| node)
    }
}

/// A Flux HelmRelease of some other program. Proxmox CSI's values have clusters too.
fn is_another_chart(spec: &Yaml) -> bool {
    let chart = spec.get("chart").get("spec").get("chart").text();
    let name = [chart, spec.get("chartRef").get("name").text()].concat();
    let is_ours = ["proxmox", "ccm"].iter().any(|word| name.contains(word))
        && !["csi", "karpenter", "talos"]
            .iter()
            .any(|word| name.contains(word));
    !name.is_empty() && !is_ours
}

fn decode(base64: &str) -> Option<String> {
    let joined: String = base64.split_whitespace().collect();
    text::decode(&BASE64_STANDARD.decode(joined).ok()?).ok()
}

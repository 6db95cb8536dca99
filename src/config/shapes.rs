//! Finds the config in whatever holds it: Helm values, a Secret, a HelmRelease, several documents.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::field::Field;
use super::notes::Notes;
use super::yaml::{Parser, Yaml};
use super::{controllers, strays, text};
use crate::model::Problem;

const MAX_WRAPPERS: usize = 4;

pub struct Unwrapped {
    /// The top-level keys of the config.
    pub config: Yaml,
    /// All that was unwrapped, the unused parts too.
    pub documents: Vec<Yaml>,
}

pub fn find(text: &str, notes: &mut Notes) -> Result<Unwrapped, Problem> {
    let mut unwrapper = Unwrapper {
        notes,
        parser: Parser::new(),
        sections: Vec::new(),
        documents: Vec::new(),
        lacks: Vec::new(),
    };
    unwrapper.text(text, 0)?;
    let config = Yaml::Map(unwrapper.sections);
    match unwrapper.lacks.into_iter().min() {
        Some(lack) if config.get("clusters").is_empty() => Err(lack.explain()),
        _ => Ok(Unwrapped {
            config,
            documents: unwrapper.documents,
        }),
    }
}

struct Unwrapper<'a, 'b> {
    notes: &'a mut Notes<'b>,
    parser: Parser,
    sections: Vec<(String, Yaml)>,
    documents: Vec<Yaml>,
    lacks: Vec<Lack>,
}

/// Why a document gave no clusters, should none turn up. The most telling comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Lack {
    Encrypted,
    Talos,
    ExistingSecret,
    Values,
    Secret,
    Manifest,
}

impl Lack {
    fn explain(self) -> Problem {
        const SAVE: &str = "save it with `kubectl -n kube-system get secret NAME -o yaml`, \
                            and add it to this file after a `---` line";
        let (what, fix) = match self {
            Self::Encrypted => (
                "is encrypted with SOPS",
                "decrypt it with `sops -d FILE`, and give the result",
            ),
            Self::Talos => (
                "is a Talos machine config",
                "copy the config's Secret out of cluster.inlineManifests into a file of its own",
            ),
            Self::ExistingSecret => (
                "existingConfigSecret: the clusters are in that Secret, not in these Helm values",
                SAVE,
            ),
            Self::Values => (
                "these Helm values have no config.clusters, so they may be in a Secret",
                SAVE,
            ),
            Self::Secret => (
                "no key under data or stringData holds a config",
                "add it as config.yaml",
            ),
            Self::Manifest => (
                "this manifest holds no config",
                "give the config itself, or its Secret, Helm values, HelmChart or HelmRelease",
            ),
        };
        Problem::new(what, fix)
    }
}

impl Unwrapper<'_, '_> {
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
            "HelmRelease" if is_another_chart(document.get("spec")) => {
                self.lacks.push(Lack::Manifest);
            }
            // It may be another program's.
            "Secret" | "ConfigMap" if is_encrypted => self.lacks.push(Lack::Encrypted),
            _ if is_encrypted => return Err(Lack::Encrypted.explain()),
            _ if has("clusters") => self.add(&root)?,
            "" if has("config")
                || has("existingConfigSecret")
                || has(controllers::KEY) && depth > 0 =>
            {
                self.helm_values(&root)?
            }
            "" if document.get("cluster").find("inlineManifests").is_some() => {
                self.lacks.push(Lack::Talos);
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
            _ => self.lacks.push(Lack::Manifest),
        }
        self.documents.push(document.clone());
        Ok(())
    }

    fn helm_values(&mut self, values: &Field) -> Result<(), Problem> {
        if values.get("existingConfigSecret").is_set() {
            self.lacks.push(Lack::ExistingSecret);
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
                _ => strays::refuse_lookalike(key, &field)?,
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
        self.lacks.push(Lack::Values);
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
                self.lacks.push(Lack::Secret);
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
                strays::refuse_lookalike(key, field)?;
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

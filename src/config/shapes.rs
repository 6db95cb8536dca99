//! Finds the config in whatever holds it: Helm values, a Secret, a HelmChart, several documents.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::field::{Field, Problem};
use super::yaml::{Node, Parser};
use super::{Context, controllers, lifecycle, text};

const SECRET_KEY: &str = "config.yaml";
const MAX_WRAPPERS: usize = 4;

pub struct Found {
    /// The top-level keys of the config.
    pub config: Node,
    /// All that was unwrapped, the unused parts too.
    pub documents: Vec<Node>,
}

pub fn find(text: &str, context: &mut Context) -> Result<Found, Problem> {
    let mut search = Search {
        context,
        parser: Parser::new(),
        sections: Vec::new(),
        documents: Vec::new(),
        hint: None,
    };
    search.text(text, 0)?;
    let config = Node::Map(search.sections);
    match search.hint {
        Some(hint) if config.get("clusters").is_empty() => Err(hint.into()),
        _ => Ok(Found {
            config,
            documents: search.documents,
        }),
    }
}

struct Search<'a, 'b> {
    context: &'a mut Context<'b>,
    parser: Parser,
    sections: Vec<(String, Node)>,
    documents: Vec<Node>,
    /// Why there are no clusters, should none turn up.
    hint: Option<&'static str>,
}

impl Search<'_, '_> {
    fn text(&mut self, text: &str, depth: usize) -> Result<(), Problem> {
        if depth > MAX_WRAPPERS {
            return Err("is wrapped too many times; give the config itself".into());
        }
        let documents = self.parser.documents(text)?;
        documents
            .iter()
            .try_for_each(|document| self.document(document, depth))
    }

    fn document(&mut self, document: &Node, depth: usize) -> Result<(), Problem> {
        let root = Field::root(document);
        root.entries()?;
        let has = |key| document.find(key).is_some();
        let kind = document.get("kind").text();
        if kind == "Config" && has("contexts") {
            return Err("this is a kubeconfig; give it to --kubeconfig, \
                        and the Proxmox config to --cloud-config"
                .into());
        }
        match kind {
            _ if has("clusters") => self.add(&root)?,
            "" if has("config") || has("existingConfigSecret") => self.helm_values(&root)?,
            "" => self.add(&root)?,
            "Secret" | "ConfigMap" => self.secret(&root, depth)?,
            "HelmChart" | "HelmChartConfig" => self.helm_chart(&root.get("spec"))?,
            "List" => {
                let mut items = document.get("items").items().iter();
                return items.try_for_each(|item| self.document(item, depth));
            }
            _ => {
                self.hint.get_or_insert(
                    "this manifest holds no config; give the config itself, \
                     or its Secret, Helm values or HelmChart",
                );
            }
        }
        self.documents.push(document.clone());
        Ok(())
    }

    fn helm_values(&mut self, values: &Field) -> Result<(), Problem> {
        if values.get("existingConfigSecret").is_set() {
            self.hint = Some(
                "existingConfigSecret: the clusters are in that Secret, not in these Helm values; \
                 save it with `kubectl -n kube-system get secret NAME -o yaml` and give that file",
            );
        }
        self.add(&values.get("config"))?;
        for (key, field) in values.entries()? {
            match key {
                controllers::KEY => self.add_section(key, &field)?,
                "extraArgs" if field.is_set() => self.context.warn(
                    field.problem("not read from this file; put these flags on the command line"),
                ),
                _ => lifecycle::refuse_lookalike(key, &field)?,
            }
        }
        Ok(())
    }

    fn helm_chart(&mut self, spec: &Field) -> Result<(), Problem> {
        let (values, content) = (spec.get("values"), spec.get("valuesContent"));
        if values.is_set() {
            self.helm_values(&values)?;
        }
        if let Node::Text(text) = content.node {
            let documents = self.parser.documents(text);
            for document in documents.map_err(|problem| content.problem(problem))? {
                let unwrapped = self.helm_values(&Field::root(&document));
                unwrapped.map_err(|problem| content.problem(problem))?;
                self.documents.push(document);
            }
        }
        self.hint.get_or_insert(
            "spec.valuesContent: has no config.clusters; add them, or give the config's Secret",
        );
        Ok(())
    }

    fn secret(&mut self, secret: &Field, depth: usize) -> Result<(), Problem> {
        let is_encoded = secret.node.get("kind").text() == "Secret";
        let mut files = Vec::new();
        for section in ["stringData", "data"] {
            for (name, field) in secret.get(section).entries()? {
                let text = match field.node {
                    Node::Text(text) if section == "data" && is_encoded => decode(text),
                    Node::Text(text) => Some(text.clone()),
                    _ => None,
                };
                files.push((name, field, text));
            }
        }
        let holds_clusters = |text: &String| text.contains("clusters");
        let named = files.iter().find(|(name, ..)| *name == SECRET_KEY);
        let renamed = || {
            let mut files = files.iter();
            files.find(|(.., text)| text.as_ref().is_some_and(holds_clusters))
        };
        match named.or_else(renamed) {
            Some((_, field, Some(text))) => self
                .text(text, depth + 1)
                .map_err(|problem| field.problem(problem)),
            Some((_, field, None)) => Err(field.problem(
                "cannot be decoded; a Secret takes base64 under data, \
                 and text (`config.yaml: |`) under stringData",
            )),
            None => {
                let hint = "no key under data or stringData holds a config; add it as config.yaml";
                self.hint.get_or_insert(hint);
                Ok(())
            }
        }
    }

    /// Joins documents that a stray `---` has split. Of two whole configs the first counts.
    fn add(&mut self, config: &Field) -> Result<(), Problem> {
        let entries = config.entries()?;
        if config.get("clusters").is_set() && self.section("clusters").is_some() {
            let warning = "a later document with clusters is ignored; keep one config in the file";
            self.context.warn(warning.into());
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
                lifecycle::refuse_lookalike(key, field)?;
                let warning = field.problem("set again in a later document, and ignored; keep one");
                self.context.warn(warning);
            }
        }
        Ok(())
    }

    fn section(&self, key: &str) -> Option<&Node> {
        let section = self.sections.iter().find(|(name, _)| name == key);
        section.map(|(_, node)| node)
    }
}

fn decode(base64: &str) -> Option<String> {
    let joined: String = base64.split_whitespace().collect();
    text::decode(&BASE64_STANDARD.decode(joined).ok()?).ok()
}

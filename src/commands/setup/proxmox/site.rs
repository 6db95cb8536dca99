//! What this machine has already: its config, and with that its region, token and files.

use std::path::{Path, PathBuf};

use super::access::USER;
use super::edit::{self, Keys};
use crate::commands::setup::{Fallible, files, scalar};
use crate::config::yaml::Yaml;
use crate::instance::Instance;
use crate::model::{Problem, Region};
use crate::service::FOLDER;

const OPTIONAL: &str = "\
# /usr/share/proxmox-ccm/config.example.yaml has the other settings.

# Drain a host's Nodes before it shuts down, or when it goes into HA maintenance.
#drain:
#  on_shutdown: true
#  on_maintenance: true
#  timeout: 3m

# Free the Pods and volumes of the Nodes on a host that HA has fenced.
#lifecycle:
#  out_of_service_when_fenced: true

# Approve the kubelets' requests for serving certificates.
#certificates:
#  approve: true
";

pub struct Site<'a> {
    pub instance: &'a Instance,
    /// The end of its tokens' names. Each host and config has its own, so that replacing a token
    /// locks out no other.
    owner: String,
    pub region: String,
    /// The config as it is.
    pub text: Option<String>,
    /// Its entries.
    clusters: Vec<Yaml>,
    /// The one for this Proxmox cluster. An error if the config sets something, and cannot be edited.
    pub index: Fallible<Option<usize>>,
}

impl<'a> Site<'a> {
    /// The region is the config's, else the one that is `given`, else `default`.
    pub fn read(
        instance: &'a Instance,
        host: &str,
        given: Option<&Region>,
        default: &str,
    ) -> Fallible<Self> {
        let (path, wanted) = (
            instance.config.display(),
            given.map_or(default, Region::as_str),
        );
        let mut site = Self {
            instance,
            owner: owner(host, &instance.config),
            region: wanted.into(),
            text: files::read(&instance.config)?,
            clusters: Vec::new(),
            index: Ok(None),
        };
        site.index = (site.find_entry()).map_err(|it| it.within(format!("cannot update {path}")));
        site.region = site.get("region").unwrap_or(wanted).into();
        let region = &site.region;
        if given.is_some() && region != wanted {
            return Err(Problem::new(
                format!("{path} has the region {region}, which is in its Nodes' providerIDs"),
                "leave out --region, or if no Node has joined yet, change it in that file",
            ));
        }
        if let (Ok(None), Err(rule)) = (&site.index, region.parse::<Region>()) {
            let what = format!("{region:?} cannot be a region: {rule}");
            return Err(Problem::new(what, "choose one with --region"));
        }
        Ok(site)
    }

    /// Of several entries ours is the one with our token, else that with our region.
    fn find_entry(&mut self) -> Fallible<Option<usize>> {
        let by_hand = "edit it by hand, or move it away and run this again with --region and the \
                       region that it names";
        let document = edit::document(self.text.as_deref().unwrap_or_default());
        let document =
            document.ok_or(Problem::new("it is not one valid YAML document", by_hand))?;
        let sections = document.entries();
        if document.is_empty() || !sections.is_empty() && sections.iter().all(|it| it.1.is_empty())
        {
            return Ok(None);
        }
        self.clusters = document.get("clusters").items().into();
        let all = || self.clusters.iter();
        let index = all().rposition(|it| self.number(it.get("token_id").text()).is_some());
        let index = index.or_else(|| all().rposition(|it| it.get("region").text() == self.region));
        match (index, all().len()) {
            (None, 2..) => Err(Problem::new(
                format!("it has several regions, and none is called {}", self.region),
                "name this Proxmox cluster's with --region, or add an entry for it by hand",
            )),
            (index, 1..) if !self.clusters[index.unwrap_or(0)].get("region").is_empty() => {
                Ok(index.or(Some(0)))
            }
            _ => Err(Problem::new(
                "it has no region under `clusters` at its top level",
                by_hand,
            )),
        }
    }

    pub fn entry(&self) -> Option<&Yaml> {
        self.clusters.get((*self.index.as_ref().ok()?)?)
    }

    fn get(&self, key: &str) -> Option<&str> {
        Some(self.entry()?.get(key).text()).filter(|text| !text.is_empty())
    }

    /// A list of texts, or a single one.
    pub fn list(&self, key: &str) -> Vec<&str> {
        let items = self.entry().into_iter().flat_map(|it| it.get(key).items());
        items.map(Yaml::text).chain(self.get(key)).collect()
    }

    pub fn new_config(&self, keys: &Keys) -> String {
        let (region, keys) = (scalar(&self.region), edit::lines(keys, "    ").join("\n"));
        let (grant, reload) = (self.instance.grant(), self.instance.reload());
        format!(
            "\
clusters:
  # The region becomes part of each Node's providerID, which can never change.
  - region: {region}
{keys}

# To turn one of these on, remove the '#' of its lines. Then grant its rights, and reload:
# $ {grant}
# $ {reload}
{OPTIONAL}"
        )
    }

    /// Our tokens are `ccm-OWNER`, then `ccm2-OWNER` and so on: a token needs a new name to work
    /// beside the one that it replaces.
    pub fn id(&self, number: u32) -> String {
        match number {
            1 => format!("{USER}!ccm-{}", self.owner),
            _ => format!("{USER}!ccm{number}-{}", self.owner),
        }
    }

    /// `None` for somebody else's token.
    pub fn number(&self, id: &str) -> Option<u32> {
        let (digits, _) = id.split_once("!ccm")?.1.split_once('-')?;
        Some(digits.parse().unwrap_or(1)).filter(|number| self.id(*number) == id)
    }

    /// The ID that follows all of these.
    pub fn id_after<'b>(&self, ids: impl IntoIterator<Item = &'b str>) -> String {
        let last = ids.into_iter().filter_map(|id| self.number(id)).max();
        self.id(last.map_or(1, |last| last.saturating_add(1)))
    }

    /// The token that the config names, if it is our user's.
    pub fn token_id(&self) -> Option<&str> {
        let id = self.get("token_id");
        id.filter(|id| id.split_once('!').is_some_and(|(user, _)| user == USER))
    }

    /// The same, if it has its secret in a file.
    pub fn named_token(&self) -> Option<&str> {
        self.get("token_secret_file").and(self.token_id())
    }

    /// Whether setup may remove this token. Its name alone does not tell, since a config in
    /// another folder of the same name has tokens of the same names.
    pub fn owns(&self, id: &str) -> bool {
        let names_it = |config: Yaml| {
            let mut entries = config.get("clusters").items().iter();
            entries.any(|entry| entry.get("token_id").text() == id)
        };
        let earlier = files::earlier_texts(&self.instance.config);
        let mut earlier = earlier.filter_map(|text| edit::document(&text));
        self.number(id).is_some() && (self.token_id() == Some(id) || earlier.any(names_it))
    }

    pub fn token_file(&self) -> PathBuf {
        let config = &self.instance.config;
        match (
            self.named_token().and(self.get("token_secret_file")),
            unusual_name(config),
        ) {
            (Some(named), _) => config.with_file_name(named),
            (None, Some(config)) => self.file(&format!("{config}.token")),
            (None, None) => self.file("token"),
        }
    }

    /// Where a new secret waits until the config names its token. While this file exists, the
    /// config and the token's file may not belong together.
    pub fn waiting_file(&self) -> PathBuf {
        self.token_file().with_added_extension("new")
    }

    pub fn ca_file(&self) -> PathBuf {
        self.file("pve-root-ca.pem")
    }

    /// Beside the config. It gets our region's name if another region has a file that is called so.
    fn file(&self, name: &str) -> PathBuf {
        let others = self.clusters.iter().filter(|it| Some(*it) != self.entry());
        let mut values = others
            .flat_map(Yaml::entries)
            .map(|(_, value)| value.text());
        let config = &self.instance.config;
        match values.any(|path| Path::new(path).ends_with(name)) {
            true => config.with_file_name(format!("{}-{name}", self.region)),
            false => config.with_file_name(name),
        }
    }
}

/// `HOST`, with the config's folder and name where those are not the default ones.
fn owner(host: &str, config: &Path) -> String {
    let folder = config.parent().filter(|it| *it != Path::new(FOLDER));
    let folder = folder.and_then(Path::file_name);
    let mut owner = host.to_owned();
    owner.extend(folder.map(|name| format!("_{}", name.display())));
    owner.extend(unusual_name(config).map(|name| format!(".{name}")));
    owner.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c),
        "-",
    )
}

/// The config's name, unless that is `config.yaml`. Its folder may then hold a second config.
fn unusual_name(config: &Path) -> Option<String> {
    let name = config.file_name()?.to_string_lossy();
    (name != "config.yaml").then(|| name.into())
}

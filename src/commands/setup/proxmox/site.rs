//! What this machine has already: its config, and with that its region, token and files.

use std::path::PathBuf;

use super::access::USER;
use super::config::Existing;
use super::series::{Series, unusual_name};
use crate::commands::setup::{Fallible, files};
use crate::instance::Instance;
use crate::model::{Problem, Region};

pub struct Site<'a> {
    pub instance: &'a Instance,
    pub series: Series,
    pub region: String,
    /// The config as it is.
    pub text: Option<String>,
    /// An error if it sets something, and cannot be edited.
    pub config: Fallible<Option<Existing>>,
}

impl<'a> Site<'a> {
    /// The region is the config's, else the one that is `given`, else `default`.
    pub fn read(
        instance: &'a Instance,
        host: &str,
        given: Option<&Region>,
        default: &str,
    ) -> Fallible<Self> {
        let series = Series::new(host, instance);
        let text = files::read(&instance.config)?;
        let wanted = given.map_or(default, Region::as_str);
        let is_ours = |id: &str| series.number(id).is_some();
        let config = Existing::read(text.as_deref().unwrap_or_default(), wanted, is_ours);
        let path = instance.config.display();
        let config = config.map_err(|problem| problem.within(format!("cannot update {path}")));
        let region = match &config {
            Ok(Some(existing)) => existing.region.clone(),
            _ => wanted.into(),
        };
        if given.is_some() && region != wanted {
            return Err(Problem::new(
                format!("{path} has the region {region}, which is in its Nodes' providerIDs"),
                "leave out --region, or if no Node has joined yet, change it in that file",
            ));
        }
        if let (Ok(None), Err(rule)) = (&config, region.parse::<Region>()) {
            let what = format!("{region:?} cannot be a region: {rule}");
            return Err(Problem::new(what, "choose one with --region"));
        }
        Ok(Self {
            instance,
            series,
            region,
            text,
            config,
        })
    }

    pub fn existing(&self) -> Option<&Existing> {
        self.config.as_ref().ok()?.as_ref()
    }

    /// For a config that cannot be edited, such as a Secret.
    pub fn mentions(&self, id: &str) -> bool {
        self.text.as_ref().is_some_and(|text| text.contains(id))
    }

    /// The token that the config names, if it is our user's.
    pub fn token_id(&self) -> Option<&str> {
        let id = self.existing()?.get("token_id");
        id.filter(|id| id.split_once('!').is_some_and(|(user, _)| user == USER))
    }

    /// The same, if it has its secret in a file.
    pub fn named_token(&self) -> Option<&str> {
        self.existing()?.get("token_secret_file")?;
        self.token_id()
    }

    /// Whether setup may remove this token. Its name alone does not tell, since a config in
    /// another folder of the same name has the same series.
    pub fn owns(&self, id: &str) -> bool {
        let names_it = |text: String| {
            let config = Existing::read(&text, &self.region, |other| other == id);
            matches!(config, Ok(Some(config)) if config.get("token_id") == Some(id))
        };
        let mut earlier = files::earlier_texts(&self.instance.config);
        self.series.number(id).is_some() && (self.token_id() == Some(id) || earlier.any(names_it))
    }

    pub fn token_file(&self) -> PathBuf {
        let config = self.named_token().and(self.existing());
        match config.and_then(|config| config.get("token_secret_file")) {
            Some(named) => self.instance.config.with_file_name(named),
            None => match unusual_name(self.instance) {
                Some(config) => self.file(&format!("{config}.token")),
                None => self.file("token"),
            },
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

    fn file(&self, name: &str) -> PathBuf {
        if self
            .existing()
            .is_some_and(|config| config.is_anothers(name))
        {
            return self
                .instance
                .config
                .with_file_name(format!("{}-{name}", self.region));
        }
        self.instance.config.with_file_name(name)
    }
}

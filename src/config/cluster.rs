//! The `clusters` section, and the files that it names.

use std::collections::BTreeMap;
use std::path::PathBuf;

use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::Notes;
use super::field::{Field, holds_uuid};
use super::{Cluster, Credentials, Trust, text};
use crate::model::{Problem, Region, Secret, label};

/// The keys of an entry that say where Proxmox is, and how to recognise it.
pub const HOST_KEYS: [&str; 5] = ["url", "urls", "ca_file", "fingerprints", "insecure"];
/// Those that say who we are.
pub const CREDENTIAL_KEYS: [&str; 6] = [
    "token_id",
    "token_id_file",
    "token_secret",
    "token_secret_file",
    "username",
    "password",
];

pub fn read_all(section: &Field, notes: &mut Notes) -> Result<Vec<Cluster>, Problem> {
    let known = [
        &["region", "zone", "zones"][..],
        &HOST_KEYS,
        &CREDENTIAL_KEYS,
    ]
    .concat();
    let mut clusters: Vec<Cluster> = Vec::new();
    for entry in section.items() {
        let cluster = read(&notes.table(&entry, &known)?, notes)?;
        if clusters.iter().any(|other| other.region == cluster.region) {
            notes.warn(entry.get("region").problem(
                "an earlier entry has this region too, and is ignored",
                "to use several hosts of one cluster, list them under urls in one entry",
            ));
            clusters.retain(|other| other.region != cluster.region);
        }
        clusters.push(cluster);
    }
    if clusters.is_empty() {
        return Err(section.problem(
            "needs a list of at least one Proxmox cluster",
            "start each entry with '- ', \
             and give it region, url, token_id and token_secret",
        ));
    }
    Ok(clusters)
}

fn read(entry: &Field, notes: &mut Notes) -> Result<Cluster, Problem> {
    let cluster = Cluster {
        region: region(&entry.get("region"))?,
        urls: urls(entry, notes)?,
        credentials: credentials(entry, notes)?,
        trust: trust(entry, notes)?,
        zones: zones(entry)?,
    };
    // It would end up in labels and in the log.
    if let Credentials::Token { secret, .. } = &cluster.credentials
        && holds_uuid(secret.expose())
        && cluster.region.as_str().contains(secret.expose())
    {
        let region = entry.get("region");
        return Err(region.problem(
            "holds the token's secret",
            "write a name, such as cluster-1",
        ));
    }
    Ok(cluster)
}

fn region(field: &Field) -> Result<Region, Problem> {
    match field.text()? {
        "" => Err(field.problem("missing", "name this Proxmox cluster, such as cluster-1")),
        name => name
            .parse()
            .map_err(|rule| field.problem("not a label value", rule)),
    }
}

fn urls(entry: &Field, notes: &mut Notes) -> Result<Vec<String>, Problem> {
    let mut urls = Vec::new();
    for field in [entry.get("url"), entry.get("urls")] {
        let found = field.words(api_url)?;
        if found.iter().any(|url| url.starts_with("http://")) {
            notes.warn(field.problem("http:// sends the credentials unencrypted", "use https://"));
        }
        for url in found {
            if !urls.contains(&url) {
                urls.push(url);
            }
        }
    }
    if urls.is_empty() {
        return Err(entry.get("url").problem("missing", URL_RULE));
    }
    Ok(urls)
}

const URL_RULE: &str = "write it as https://pve1.example:8006";

fn api_url(word: &str) -> Result<String, Problem> {
    // The address bar of the Proxmox UI has a fragment.
    let url = word.split_once('#').map_or(word, |(url, _)| url);
    let uri = url.parse::<http::Uri>().ok();
    let path = uri.as_ref().map_or("", http::Uri::path);
    if word.contains('@') || url.contains('?') || path.contains('=') || holds_uuid(path) {
        return Err(Problem::new(
            "may hold no credentials or query",
            format!("{URL_RULE}, and use token_id and token_secret"),
        ));
    }
    let origin = uri.as_ref().and_then(|uri| {
        let scheme = uri
            .scheme_str()
            .filter(|s| matches!(*s, "http" | "https"))?;
        let authority = uri.authority()?;
        let (host, port) = (authority.host(), authority.port_u16());
        let has_valid_port = authority.as_str() == host || port.is_some_and(|port| port > 0);
        (!host.is_empty() && has_valid_port).then(|| format!("{scheme}://{authority}"))
    });
    let origin = origin.ok_or_else(|| Problem::new("not an HTTPS URL", URL_RULE))?;
    let path = path.trim_end_matches('/');
    let prefix = path.strip_suffix("/api2/json");
    let prefix = prefix.or(path.strip_suffix("/api2")).unwrap_or(path);
    Ok(format!(
        "{origin}{}/api2/json",
        prefix.trim_end_matches('/')
    ))
}

fn credentials(entry: &Field, notes: &mut Notes) -> Result<Credentials, Problem> {
    let id = token_part(entry, "token_id", notes)?;
    let secret = token_part(entry, "token_secret", notes)?;
    let (username, password) = (entry.get("username"), entry.get("password"));
    if password.is_set() || entry.get("token_secret").is_set() {
        notes.holds_secret(notes.path);
    }
    let missing = |key, remedy| Err(entry.get(key).problem("missing", remedy));
    match (id, secret, username.text()?, password.text()?) {
        (Some(id), Some(secret), name, word) if name.is_empty() || word.is_empty() => {
            if let Some(unused) = [&username, &password].iter().find(|field| field.is_set()) {
                notes.warn(unused.problem("ignored, since a token is set", "remove it"));
            }
            token(id, secret, notes)
        }
        (Some(_), Some(_), ..) => Err(entry.problem(
            "has both a token and a username with a password",
            "keep one",
        )),
        (Some(_), None, ..) => missing("token_secret", "set it or token_secret_file"),
        (None, Some(_), ..) => missing("token_id", "set it (user@realm!name) or token_id_file"),
        (None, None, "", "") => Err(entry.problem(
            "has no credentials",
            "set token_id, and token_secret or token_secret_file",
        )),
        (None, None, "", _) => missing("username", "set it (user@realm) beside password"),
        (None, None, _, "") => missing("password", "set it beside username"),
        (None, None, name, word) => Ok(Credentials::Password {
            username: name.into(),
            password: Secret::new(word),
        }),
    }
}

/// One half of a token, and the key that gave it.
struct TokenPart<'a> {
    field: Field<'a>,
    value: String,
    file: Option<PathBuf>,
}

fn token_part<'a>(
    entry: &Field<'a>,
    key: &str,
    notes: &mut Notes,
) -> Result<Option<TokenPart<'a>>, Problem> {
    let (inline, named) = (entry.get(key), entry.get(&format!("{key}_file")));
    let (field, value, file) = match (inline.text()?, named.text()?) {
        ("", "") => return Ok(None),
        (value, "") => (inline, value.to_string(), None),
        ("", _) => {
            let (file, content) = read_file(&named, notes)?;
            (named, content.trim().to_string(), Some(file))
        }
        _ => return Err(named.problem(format!("{key} is set too"), "keep one")),
    };
    if value.is_empty() {
        return Err(field.problem("the file is empty", format!("write the {key} into it")));
    }
    if !value.chars().all(|c| c.is_ascii_graphic()) {
        return Err(field.problem(
            "holds a space, a line break or a character outside ASCII",
            format!("give the {key} alone, and save the file as UTF-8"),
        ));
    }
    Ok(Some(TokenPart { field, value, file }))
}

fn token(id: TokenPart, secret: TokenPart, notes: &mut Notes) -> Result<Credentials, Problem> {
    // The ID is printed in messages, so it must not be, or end in, the secret.
    let is_misfiled = !id.value.contains('@') || id.value.contains(&secret.value);
    if id.value.contains('=') || (holds_uuid(&id.value) && is_misfiled) {
        return Err(id.field.problem(
            "seems to hold the secret",
            "write user@realm!name here, and the secret as token_secret",
        ));
    }
    if !id.value.contains('@') || !id.value.contains('!') {
        notes.warn(
            id.field
                .problem("Proxmox will refuse this ID", "write it as user@realm!name"),
        );
    }
    if let Some(file) = &secret.file {
        notes.holds_secret(file);
    }
    Ok(Credentials::Token {
        id: id.value,
        secret: Secret::new(secret.value),
    })
}

fn read_file(field: &Field, notes: &mut Notes) -> Result<(PathBuf, String), Problem> {
    let name = field.text()?;
    let path = notes.path.with_file_name("").join(name);
    let content = text::read(&path).map_err(|error| {
        // What is not plainly a path may be the content, pasted in its place.
        let is_path = name.starts_with('/') && !name.contains(char::is_control);
        let file = if is_path && !holds_uuid(name) {
            name
        } else {
            "the file (this key takes a path, absolute or from the config's directory)"
        };
        field.locate(text::explain(&error).within(format!("cannot read {file}")))
    })?;
    notes.loaded.named_files.push(path.clone());
    Ok((path, content))
}

fn trust(entry: &Field, notes: &mut Notes) -> Result<Trust, Problem> {
    let (ca_file, pins) = (entry.get("ca_file"), entry.get("fingerprints"));
    let fingerprints = pins.words(fingerprint)?;
    let insecure = entry.get("insecure");
    if insecure.boolean(false)? {
        if ca_file.is_set() || pins.is_set() {
            notes.warn(insecure.problem(
                "turns off every certificate check, ca_file and fingerprints too",
                "remove it to use them",
            ));
        }
        return Ok(Trust::Insecure);
    }
    let roots = match ca_file.text()? {
        "" if fingerprints.is_empty() => return Ok(Trust::System),
        "" => Vec::new(),
        _ => certificates(&ca_file, notes)?,
    };
    Ok(Trust::Own {
        roots,
        fingerprints,
    })
}

fn certificates(field: &Field, notes: &mut Notes) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let (_, pem) = read_file(field, notes)?;
    let roots: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let roots = roots.unwrap_or_default();
    let (usable, _) = RootCertStore::empty().add_parsable_certificates(roots.iter().cloned());
    if usable == 0 {
        return Err(field.problem(
            "the file holds no readable PEM certificate",
            "replace it with a copy of /etc/pve/pve-root-ca.pem from a Proxmox host",
        ));
    }
    Ok(roots)
}

fn fingerprint(word: &str) -> Result<[u8; 32], Problem> {
    let digits = word.chars().filter(|c| *c != ':');
    let digits: Option<Vec<_>> = digits.map(|c| c.to_digit(16)).collect();
    let digits = digits
        .filter(|digits| digits.len() == 64)
        .unwrap_or_default();
    let pairs = digits.as_chunks().0.iter();
    let bytes: Vec<_> = pairs.map(|[high, low]| (high * 16 + low) as u8).collect();
    bytes.try_into().map_err(|_| {
        Problem::new(
            "not a SHA-256 fingerprint",
            "copy the 32 pairs of hex digits \
         from System > Certificates of the host in the Proxmox UI",
        )
    })
}

fn zones(entry: &Field) -> Result<BTreeMap<String, String>, Problem> {
    let name = |field: &Field| match field.text()? {
        zone if !zone.is_empty() && label::is_value(zone) => Ok(zone.to_owned()),
        _ => Err(field.problem("not a zone's name", label::VALUE_RULE)),
    };
    let mut zones = BTreeMap::new();
    for (host, field) in entry.get("zones").entries()? {
        if host.is_empty() || !label::is_value(host) {
            return Err(field.problem("not a host's name", "write each entry as `pve1: rack-a`"));
        }
        zones.insert(host.into(), name(&field)?);
    }
    let default = entry.get("zone");
    if !default.text()?.is_empty() {
        zones.insert(Cluster::OTHER_HOSTS.into(), name(&default)?);
    }
    Ok(zones)
}

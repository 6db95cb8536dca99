//! Where kube reads a kubeconfig otherwise than kubectl does, or says too little about it.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use secrecy::{ExposeSecret, SecretString};

use crate::config::text;
use crate::model::Problem;

/// Prepares the current context for kube, or says what is wrong with it. The files that it names
/// are read here, and their content put in their place.
pub fn current_context(kubeconfig: &mut Kubeconfig) -> Result<(), Problem> {
    let named = kubeconfig.current_context.as_deref();
    let context = match (kubeconfig.contexts.as_slice(), named) {
        ([], _) => {
            return Err(Problem::new(
                "it has no contexts",
                "check that it is the right file, and whole",
            ));
        }
        ([only], None | Some("")) => Some(only),
        (all, name) => all.iter().find(|context| Some(&*context.name) == name),
    };
    let context = context.cloned().ok_or_else(|| {
        Problem::new(
            "current-context names none of its contexts",
            "set it to the name of an entry under `contexts:`",
        )
    })?;
    kubeconfig.current_context = Some(context.name);
    let context = context.context.unwrap_or_default();
    let names_none = |of| {
        Problem::new(
            format!("its context names none of its {of}"),
            format!("give the context the name of an entry under `{of}:`"),
        )
    };

    let mut clusters = kubeconfig.clusters.iter_mut();
    let named = clusters.find(|cluster| cluster.name == context.cluster);
    let named = named.and_then(|named| named.cluster.as_mut());
    cluster(named.ok_or_else(|| names_none("clusters"))?)?;

    let name = context.user.unwrap_or_default();
    let has_no_users = name.is_empty() && kubeconfig.auth_infos.is_empty();
    match kubeconfig.auth_infos.iter_mut().find(|it| it.name == name) {
        Some(named) => named.auth_info.iter_mut().try_for_each(user)?,
        None if has_no_users => {}
        // kube would go on as the anonymous user.
        None => return Err(names_none("users")),
    }
    Ok(())
}

fn cluster(cluster: &mut Cluster) -> Result<(), Problem> {
    // Never used. Without one kube reads $HTTPS_PROXY, and fails if it cannot parse that.
    let proxy = cluster.proxy_url.replace("http://unused.invalid".into());
    if proxy.is_some_and(|url| !url.is_empty()) {
        return Err(Problem::new(
            "proxy-url is not supported",
            "remove it, and name a server in direct reach",
        ));
    }
    cluster.tls_server_name = unwrapped(cluster.tls_server_name.as_deref());
    let (data, file) = (
        cluster.certificate_authority_data.as_deref(),
        cluster.certificate_authority.take(),
    );
    cluster.certificate_authority_data = data_or_file("certificate-authority", data, file)?;
    Ok(())
}

fn user(user: &mut AuthInfo) -> Result<(), Problem> {
    let (data, file) = (
        user.client_certificate_data.as_deref(),
        user.client_certificate.take(),
    );
    user.client_certificate_data = data_or_file("client-certificate", data, file)?;
    let data = user
        .client_key_data
        .as_ref()
        .map(SecretString::expose_secret);
    let key = data_or_file("client-key", data, user.client_key.take())?;
    user.client_key_data = key.map(Into::into);
    // kube would send the file's final newline as part of the token.
    let from_file = user
        .token_file
        .take()
        .map(|path| read("tokenFile", &path))
        .transpose()?;
    let inline = user.token.as_ref().map(SecretString::expose_secret);
    user.token = unwrapped(from_file.as_deref().or(inline)).map(Into::into);
    user.username.take_if(|name| name.is_empty());
    user.impersonate.take_if(|name| name.is_empty());
    user.impersonate_uid.take_if(|uid| uid.is_empty());
    Ok(())
}

/// The value for `KEY-data`, which wins over the file that `KEY` names.
fn data_or_file(
    key: &str,
    data: Option<&str>,
    file: Option<String>,
) -> Result<Option<String>, Problem> {
    match (unwrapped(data), file) {
        (None, Some(path)) => Ok(Some(BASE64_STANDARD.encode(read(key, &path)?))),
        (data, _) => Ok(data),
    }
}

fn read(key: &str, path: &str) -> Result<String, Problem> {
    let problem = match text::read(Path::new(path)) {
        Ok(content) if !content.trim().is_empty() => return Ok(content),
        Ok(_) => Problem::new("it is empty", "fill it, or remove the key"),
        Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => text::explain(&error),
        Err(error) if Path::new(path).exists() => text::explain(&error),
        Err(_) => Problem::new(
            "there is no such file",
            "check its path: this key takes a file's path, not its content",
        ),
    };
    // What names no file may be the secret itself, pasted in its place.
    Err(match Path::new(path).exists() {
        true => problem.within(format!("{key} {path}")),
        false => problem.within(key),
    })
}

/// `base64` wraps its output, and kubectl takes an empty field for an absent one.
fn unwrapped(text: Option<&str>) -> Option<String> {
    let joined: String = text?.split_whitespace().collect();
    (!joined.is_empty()).then_some(joined)
}

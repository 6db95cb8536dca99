//! Where kube reads a kubeconfig otherwise than kubectl does, or says too little about it.

use kube::config::{AuthInfo, Cluster, Kubeconfig};
use secrecy::{ExposeSecret, SecretString};

use crate::model::Problem;

/// Prepares the current context for kube, or says what is wrong with it.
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
        Some(named) => named.auth_info.iter_mut().for_each(user),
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
    for field in [
        &mut cluster.certificate_authority_data,
        &mut cluster.tls_server_name,
    ] {
        *field = field.as_deref().and_then(unwrapped);
    }
    Ok(())
}

fn user(user: &mut AuthInfo) {
    for field in [&mut user.client_key_data, &mut user.token] {
        *field = field
            .as_ref()
            .and_then(|it| unwrapped(it.expose_secret()))
            .map(SecretString::from);
    }
    user.client_certificate_data = user.client_certificate_data.as_deref().and_then(unwrapped);
    user.username.take_if(|name| name.is_empty());
    user.impersonate.take_if(|name| name.is_empty());
    user.impersonate_uid.take_if(|uid| uid.is_empty());
}

/// `base64` wraps its output, and kubectl takes an empty field for an absent one.
fn unwrapped(text: &str) -> Option<String> {
    let joined: String = text.split_whitespace().collect();
    (!joined.is_empty()).then_some(joined)
}

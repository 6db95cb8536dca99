//! Where kube reads a kubeconfig otherwise than kubectl does, or says too little about it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::config::Kubeconfig;
use serde_json::json;

/// Prepares the current context for kube, or says what is wrong with it.
pub fn current_context(kubeconfig: &mut Kubeconfig) -> Result<(), &'static str> {
    let named = kubeconfig.current_context.as_deref();
    let context = match (kubeconfig.contexts.as_slice(), named) {
        ([], _) => return Err("it has no contexts; check that it is the right file, and whole"),
        ([only], None | Some("")) => Some(only),
        (all, name) => all.iter().find(|context| Some(&*context.name) == name),
    };
    let context = context.cloned().ok_or(
        "current-context names none of its contexts; choose one with `kubectl config use-context`",
    )?;
    kubeconfig.current_context = Some(context.name);
    let context = context.context.unwrap_or_default();

    let mut clusters = kubeconfig.clusters.iter_mut();
    let cluster = clusters.find(|cluster| cluster.name == context.cluster);
    let cluster = cluster
        .and_then(|named| named.cluster.as_mut())
        .ok_or("its context names none of its clusters; make the two names the same")?;
    if cluster
        .proxy_url
        .as_ref()
        .is_some_and(|url| !url.is_empty())
    {
        return Err("proxy-url is not supported; remove it, and name a server in direct reach");
    }
    // Never used. Without one kube reads $HTTPS_PROXY, and fails if it cannot parse that.
    cluster.proxy_url = Some("http://unused.invalid".into());
    unwrap_lines(&mut cluster.certificate_authority_data);

    let Some(name) = context.user.filter(|name| !name.is_empty()) else {
        return Ok(());
    };
    // kube would go on as the anonymous user.
    let mut users = kubeconfig.auth_infos.iter_mut();
    let user = users.find(|user| user.name == name);
    let user = user.ok_or("its context names none of its users; make the two names the same")?;
    if let Some(user) = &mut user.auth_info {
        // kube shows its secrets only to a serialiser.
        let shown = json!(user);
        let secret = |key: &str| shown[key].as_str().map(String::from);
        let (mut key, mut token) = (secret("client-key-data"), secret("token"));
        for field in [&mut user.client_certificate_data, &mut key] {
            unwrap_lines(field);
            if field
                .iter()
                .any(|data| BASE64_STANDARD.decode(data).is_err())
            {
                return Err("its client certificate or key is not base64; copy it again, whole");
            }
        }
        token.take_if(|token| token.trim().is_empty());
        user.client_key_data = key.map(Into::into);
        user.token = token.map(|token| token.trim().into());
    }
    Ok(())
}

/// `base64` wraps its output, and kubectl takes an empty field for an absent one.
fn unwrap_lines(field: &mut Option<String>) {
    let joined = field.as_ref().map(|text| text.split_whitespace().collect());
    *field = joined.filter(|text: &String| !text.is_empty());
}

//! Asks the API server about each RBAC verb that the controller uses. A review stores nothing.

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::kubernetes::failed;
use super::report::{Check, Level, Report};
use crate::commands::layout::lease_flags;
use crate::commands::terminal::count;
use crate::config::Config;
use crate::config::Election;
use crate::kubernetes::{Api, ApiError, Call, Rule};

struct Need<'a> {
    rule: Rule<'a>,
    name: Option<&'a str>,
    /// What is lost without it, if the controller still works.
    loss: Option<&'static str>,
}

fn needs<'a>(config: &Config, election: &'a Election) -> Vec<Need<'a>> {
    let need = |verb, resource, namespace, name, loss| Need {
        rule: Rule {
            verb,
            resource,
            namespace,
        },
        name,
        loss,
    };
    let of_nodes = |verb| need(verb, "nodes", None, None, None);
    let mut needs = Vec::from(["get", "list", "watch", "patch"].map(of_nodes));
    let loss = Some("Nodes get no Events");
    needs.push(need("create", "events", Some("default"), None, loss));
    if config.controllers.cloud_node {
        needs.push(need("patch", "nodes/status", None, None, None));
    }
    if config.controllers.lifecycle {
        needs.extend(config.lifecycle.delete_nodes.then(|| of_nodes("delete")));
        let loss = Some("a kubelet counts as silent only once Ready is Unknown");
        needs.push(need("get", "leases", Some("kube-node-lease"), None, loss));
    }
    if election.enabled {
        let (namespace, name) = (Some(&*election.namespace), Some(&*election.name));
        let loss = Some("a standby polls, and takes over a little later");
        needs.extend([
            need("get", "leases", namespace, name, None),
            need("update", "leases", namespace, name, None),
            need("create", "leases", namespace, None, None),
            need("watch", "leases", namespace, name, loss),
        ]);
    }
    needs
}

impl Need<'_> {
    fn group(&self) -> &'static str {
        match self.rule.resource {
            "leases" => "coordination.k8s.io",
            _ => "",
        }
    }

    async fn is_met(&self, api: &Api) -> Result<bool, ApiError> {
        let resource = self.rule.resource;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let review = json!({"spec": {"resourceAttributes": {
            "verb": self.rule.verb,
            "group": self.group(),
            "resource": resource,
            "subresource": subresource,
            "namespace": self.rule.namespace,
            "name": self.name,
        }}});
        let call = Call {
            rule: Rule {
                verb: "create",
                resource: "selfsubjectaccessreviews",
                namespace: None,
            },
            path: "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".into(),
            body: Some(&review),
        };
        Ok(api.call::<Value>(call).await?["status"]["allowed"] == true)
    }
}

pub async fn check(api: &Api, config: &Config, election: &Election, report: &Report) {
    let needs = needs(config, election);
    let answers = join_all(needs.iter().map(|need| need.is_met(api))).await;
    let whole = Check("kubernetes.rights", &api.server);
    let answers: Vec<bool> = match answers.into_iter().collect() {
        Ok(answers) => answers,
        Err(error) => return report.add(failed(whole, &error)),
    };
    if !answers.contains(&false) {
        let rights = count(needs.len(), "right");
        report.add(whole.ok(format!("the kubeconfig's user has all {rights} it needs")));
    }
    for (need, _) in needs.iter().zip(answers).filter(|(_, met)| !met) {
        let rule = need.rule.to_string();
        let (level, loss) = match need.loss {
            Some(loss) => (Level::Warning, format!(", so {loss}")),
            None => (Level::Failure, String::new()),
        };
        let flags = lease_flags(election);
        let remedy =
            format!("apply the manifest that `proxmox-ccm setup kubernetes{flags}` prints");
        let problem = format!("the kubeconfig's user may not {rule}{loss}; {remedy}");
        report.add(Check("kubernetes.rights", &rule).problem(level, problem));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde::Deserialize;

    use super::*;

    #[test]
    fn it_asks_about_exactly_what_the_shipped_manifest_grants() {
        let manifest = include_str!("../../../packaging/rbac.yaml");
        let mut granted = BTreeSet::new();
        for document in serde_yaml::Deserializer::from_str(manifest) {
            let role = Value::deserialize(document).unwrap();
            for rule in role["rules"].as_array().into_iter().flatten() {
                for verb in rule["verbs"].as_array().unwrap() {
                    let (groups, resources) = (&rule["apiGroups"], &rule["resources"]);
                    let (namespace, names) =
                        (&role["metadata"]["namespace"], &rule["resourceNames"]);
                    granted.insert(json!([verb, groups, resources, namespace, names]).to_string());
                }
            }
        }
        let election = Election::default();
        let asked = needs(&Config::default(), &election)
            .into_iter()
            .map(|need| {
                let (Need { rule, name, .. }, group) = (&need, need.group());
                let names = name.map(|name| [name]);
                json!([rule.verb, [group], [rule.resource], rule.namespace, names]).to_string()
            });
        assert_eq!(asked.collect::<BTreeSet<_>>(), granted);
    }
}

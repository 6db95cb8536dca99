//! A kubelet's request for a serving certificate, and what no kubelet may have in one.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

/// A CertificateSigningRequest for the signer [`Self::SIGNER`].
#[derive(Clone, Debug, PartialEq)]
pub struct SigningRequest {
    pub name: Box<str>,
    pub uid: Box<str>,
    /// The second, and the resourceVersion.
    pub created: (i64, u64),
    /// The API server sets this and the groups, so they can be believed.
    pub requester: Box<str>,
    pub groups: Vec<Box<str>>,
    pub usages: Vec<Box<str>>,
    /// The error says what is wrong with it, as in "is over 16 KiB".
    pub content: Result<RequestContent, &'static str>,
    pub approval: Approval,
}

/// What the PKCS #10 request asks to have signed.
#[derive(Clone, Debug, PartialEq)]
pub struct RequestContent {
    pub common_name: String,
    pub organization: String,
    pub names: AltNames,
}

/// Subject alternative names: DNS names in lower case, and IPv4-mapped addresses as IPv4.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AltNames {
    pub dns: Vec<String>,
    pub ips: Vec<IpAddr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Approval {
    Pending,
    /// With the condition's reason, which tells who did it.
    Approved(Box<str>),
    /// Denied, or failed by the signer.
    Refused,
}

impl SigningRequest {
    pub const SIGNER: &str = "kubernetes.io/kubelet-serving";
    /// The reason of the condition that we add.
    pub const OUR_REASON: &str = "ProxmoxCCMApprove";
    const NODE_USER: &str = "system:node:";

    /// The Node whose kubelet sent it. Nothing inside the request has a say in this.
    pub fn node(&self) -> Option<&str> {
        self.requester.strip_prefix(Self::NODE_USER)
    }

    pub fn is_pending(&self) -> bool {
        self.approval == Approval::Pending
    }
}

/// Each requester's newest request. A kubelet has forgotten the keys of its earlier ones.
#[derive(Default)]
pub struct NewestRequests(BTreeMap<Box<str>, SigningRequest>);

impl NewestRequests {
    pub fn insert(&mut self, request: SigningRequest) {
        // Timestamps are whole seconds, and a decision moves the resourceVersion.
        fn order(request: &SigningRequest) -> (i64, bool, u64) {
            (request.created.0, request.is_pending(), request.created.1)
        }
        let is_older =
            |known: &SigningRequest| known.uid != request.uid && order(&request) < order(known);
        if !self.0.get(&request.requester).is_some_and(is_older) {
            self.0.insert(request.requester.clone(), request);
        }
    }

    pub fn remove(&mut self, request: &SigningRequest) {
        let known = self.0.get(&request.requester);
        if known.is_some_and(|known| known.uid == request.uid) {
            self.0.remove(&request.requester);
        }
    }

    pub fn pending_of(&self, requester: &str) -> Option<&SigningRequest> {
        self.0.get(requester).filter(|request| request.is_pending())
    }

    pub fn pending(&self) -> impl Iterator<Item = &SigningRequest> {
        self.0.values().filter(|request| request.is_pending())
    }
}

/// The names and addresses that belong to Kubernetes itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterNames {
    /// The ServiceCIDRs, or else each Service's cluster IP.
    pub services: Vec<IpNet>,
    /// From its certificate, the kubeconfig, and the endpoints of `default/kubernetes`.
    pub api_server: AltNames,
}

impl AltNames {
    /// Adds a URL's host, be it a name or an address.
    pub fn add_host_of(&mut self, url: &str) {
        let url = url.parse::<http::Uri>().unwrap_or_default();
        let Some(host) = url.host() else { return };
        match host.trim_matches(['[', ']']).parse::<IpAddr>() {
            Ok(ip) => self.ips.push(ip.to_canonical()),
            Err(_) => self
                .dns
                .push(host.trim_end_matches('.').to_ascii_lowercase()),
        }
    }
}

impl fmt::Display for AltNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ips = self.ips.iter().map(IpAddr::to_string);
        f.write_str(&Vec::from_iter(self.dns.iter().cloned().chain(ips)).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(name: &str, second: i64, version: u64, approval: Approval) -> SigningRequest {
        SigningRequest {
            name: name.into(),
            uid: name.into(),
            created: (second, version),
            requester: "system:node:a".into(),
            groups: Vec::new(),
            usages: Vec::new(),
            content: Err("is empty"),
            approval,
        }
    }

    #[test]
    fn only_a_requesters_newest_request_is_pending_in_whatever_order_they_are_listed() {
        let pending = |name, second, version| request(name, second, version, Approval::Pending);
        let done = |name, second, version| request(name, second, version, Approval::Refused);
        for (one, other, expected) in [
            (pending("old", 1, 9), pending("new", 2, 5), Some("new")),
            (pending("old", 1, 5), pending("new", 1, 6), Some("new")),
            (done("old", 1, 9), pending("new", 1, 6), Some("new")),
            (pending("old", 1, 5), done("new", 2, 6), None),
        ] {
            for pair in [[one.clone(), other.clone()], [other, one]] {
                let mut newest = NewestRequests::default();
                pair.into_iter().for_each(|request| newest.insert(request));
                assert_eq!(newest.pending().next().map(|it| &*it.name), expected);
            }
        }
    }

    #[test]
    fn deleting_an_older_request_leaves_the_newest() {
        let mut newest = NewestRequests::default();
        let new = request("new", 2, 2, Approval::Pending);
        newest.insert(new.clone());
        newest.remove(&request("old", 1, 1, Approval::Pending));
        assert_eq!(newest.pending().count(), 1);
        newest.remove(&new);
        assert_eq!(newest.pending().count(), 0);
    }
}

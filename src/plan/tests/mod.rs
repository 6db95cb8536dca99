//! One Node, its guest and a config, with plans applied as the API server would apply them.

mod addresses;
mod certificates;
mod cordon;
mod joining;
mod labels;
mod properties;
mod taints;

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::*;
use crate::config::{Cluster, Credentials, Features, TagRule, Trust};
use crate::evidence::AgentAddresses;
use crate::model::label::{
    BETA_ZONE, CSI_ZONE, HOST, INSTANCE_TYPE, PROXMOX_REGION, PROXMOX_ZONE, REGION, ZONE,
};
use crate::model::{
    Address, Failure, FailureKind, GuestAddress, Kind, Place, Secret, Taint, label,
};

const UUID: &str = "3f6c1d52-8a47-4e0b-9c31-7d2e5b90a614";
const GPU_TAINT: &str = "nvidia.com/gpu=true:NoSchedule";
const NONE: [&str; 0] = [];

#[derive(Clone, Debug)]
struct Scene {
    node: NodeView,
    guest: Guest,
    config: Config,
}

/// A Ready Node that has just registered with a `--node-ip`, in VM 101 on pve1.
fn joining() -> Scene {
    let cluster = Cluster {
        region: "lab".parse().unwrap(),
        urls: Vec::new(),
        credentials: Credentials::Token {
            id: String::new(),
            secret: Secret::new(""),
        },
        trust: Trust::System,
        zones: BTreeMap::new(),
    };
    let gpu = TagRule {
        labels: [("gpu".into(), "yes".into())].into(),
        taints: vec![GPU_TAINT.parse().unwrap()],
    };
    let scene = Scene {
        node: NodeView {
            name: "worker".into(),
            system_uuid: UUID.parse().ok(),
            ready: Ready::True,
            provided_ips: ips("10.0.0.5"),
            ..NodeView::default()
        },
        guest: Guest {
            region: cluster.region.clone(),
            place: Place {
                host: "pve1".into(),
                kind: Kind::Vm,
                vmid: "101".parse().unwrap(),
            },
            uuid: UUID.parse().ok(),
            power: Power::Running,
            sku: None,
            cpus: 2,
            memory_mib: 2048,
            tags: [].into(),
            ha_groups: Ok(Some(Vec::new())),
            ha_managed: false,
            migrating: false,
            host_in_maintenance: false,
            agent: AgentAddresses::NotAsked,
            macs: [[0; 6], [1; 6]].into(),
            static_addresses: [].into(),
        },
        config: Config {
            clusters: vec![cluster],
            features: Features {
                tags: [("gpu".into(), gpu)].into(),
                ..Features::default()
            },
            ..Config::default()
        },
    };
    scene.taint(&format!("{}=true:NoSchedule", Taint::UNINITIALIZED))
}

fn initialised() -> Scene {
    joining().settled()
}

/// It joined without `--cloud-provider=external`.
fn untainted() -> Scene {
    let scene = joining()
        .node_ip("")
        .published("InternalIP 10.0.0.9, Hostname worker");
    scene.with(|it| it.node.taints.clear())
}

/// As the Go controller leaves a Node.
fn initialised_by_go() -> Scene {
    initialised().unlabel(HOST).with(|it| it.node.record = None)
}

fn ips(text: &str) -> Vec<IpAddr> {
    text.split_whitespace()
        .map(|ip| ip.parse().unwrap())
        .collect()
}

fn unreadable() -> Failure {
    Failure::new(FailureKind::Forbidden, "403")
}

fn events(notices: &[Notice]) -> Vec<EventReason> {
    notices.iter().filter_map(|notice| notice.event).collect()
}

/// Building.
impl Scene {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn features(self, change: impl FnOnce(&mut Features)) -> Self {
        self.with(|it| change(&mut it.config.features))
    }

    fn id(self, id: &str) -> Self {
        self.with(|it| it.node.provider_id = id.into())
    }

    fn label(mut self, key: &str, value: &str) -> Self {
        let mut labels: BTreeMap<_, _> = self.node.labels.iter().collect();
        labels.insert(key, value);
        self.node.labels = labels.into_iter().collect();
        self
    }

    fn unlabel(mut self, key: &str) -> Self {
        self.node.labels = self
            .node
            .labels
            .iter()
            .filter(|(its, _)| *its != key)
            .collect();
        self
    }

    fn taint(self, taint: &str) -> Self {
        self.with(|it| it.node.taints.push(taint.parse().unwrap()))
    }

    fn ready(self, ready: Ready) -> Self {
        self.with(|it| it.node.ready = ready)
    }

    fn node_ip(self, text: &str) -> Self {
        self.with(|it| it.node.provided_ips = ips(text))
    }

    fn published(self, text: &str) -> Self {
        let pairs = text.split(", ").filter_map(|entry| entry.split_once(' '));
        self.with(|it| it.node.addresses = pairs.map(|(kind, ip)| Address::new(kind, ip)).collect())
    }

    /// Writes a record that claims these labels and taints.
    fn claiming(mut self, claims: &[&str]) -> Self {
        let claims: Vec<_> = claims.iter().map(|it| it.to_string().into()).collect();
        let record = renewed_record(&self.node, &self.guest);
        self.node.record = Some(Record {
            moved: false,
            labels: claims.clone(),
            taints: claims,
            ..record
        });
        self
    }

    fn on(self, host: &str) -> Self {
        self.with(|it| it.guest.place.host = host.into())
    }

    fn power(self, power: Power) -> Self {
        self.with(|it| it.guest.power = power)
    }

    fn tags(self, tags: &[&str]) -> Self {
        self.with(|it| it.guest.tags = tags.iter().map(|&tag| tag.into()).collect())
    }

    fn groups(self, groups: &[&str]) -> Self {
        let groups = groups.iter().map(|&group| group.into()).collect();
        self.with(|it| it.guest.ha_groups = Ok(Some(groups)))
    }

    fn ha_unreadable(self) -> Self {
        self.with(|it| it.guest.ha_groups = Err(unreadable()))
    }

    fn agent(self, answer: AgentAddresses) -> Self {
        self.with(|it| it.guest.agent = answer)
    }

    /// CIDRs, with `|` between interfaces. One that begins with a name is in no `netN`.
    fn reports(self, text: &str) -> Self {
        let interfaces = text.split('|').zip(0..).flat_map(|(words, index)| {
            let name = words.split_whitespace().find(|word| !word.contains('/'));
            let cidrs = words.split_whitespace().filter_map(|it| it.split_once('/'));
            cidrs.map(move |(ip, prefix)| GuestAddress {
                interface: name.unwrap_or("uplink").into(),
                mac: Some([name.map_or(index, |_| index + 100); 6]),
                ip: ip.parse().unwrap(),
                prefix: prefix.parse().ok(),
            })
        });
        self.agent(AgentAddresses::Reported(interfaces.collect()))
    }

    fn configured(self, text: &str) -> Self {
        self.with(|it| it.guest.static_addresses = ips(text).into())
    }
}

/// Planning and reading.
impl Scene {
    fn plan(&self) -> Plan {
        let presence = Presence::Present(Box::new(self.guest.clone()));
        for_guest(&self.node, &presence.into(), &self.config)
    }

    fn plan_unknown(&self, reason: Reason) -> Plan {
        for_guest(&self.node, &Presence::Unknown(reason).into(), &self.config)
    }

    fn apply(mut self, action: &Action) -> Self {
        let update = match action {
            Action::SetAddresses(list) => return self.with(|it| it.node.addresses = list.clone()),
            Action::Update(update) => update.clone(),
            Action::Delete(_) => panic!("deleted without a proof"),
        };
        let node = &mut self.node;
        node.taints = update.taints().unwrap_or(node.taints.clone());
        node.provider_id = update.provider_id.unwrap_or(node.provider_id.clone());
        node.instance_id = update.instance_id.or(node.instance_id);
        if let Some(record) = update.record {
            node.record = Record::parse(&record.to_json());
        }
        update
            .labels
            .iter()
            .fold(self, |scene, (key, value)| match value {
                Some(value) => scene.label(key, value),
                None => scene.unlabel(key),
            })
    }

    fn after(self, plan: &Plan) -> Self {
        plan.actions.iter().fold(self, Self::apply)
    }

    /// Applies one plan, which must leave nothing to do.
    #[track_caller]
    fn settled(self) -> Self {
        let after = self.clone().after(&self.plan());
        assert_eq!(after.plan().actions, [], "a second plan for {self:#?}");
        after
    }

    /// All that a plan says, at once or when it is written.
    fn said(&self) -> Vec<Notice> {
        let Plan {
            actions,
            mut notices,
            ..
        } = self.plan();
        notices.extend(actions.iter().flat_map(Action::announcements));
        notices
    }

    /// `-` stands for a label that is absent.
    fn values<const N: usize>(&self, keys: [&str; N]) -> [&str; N] {
        keys.map(|key| self.node.labels.get(key).unwrap_or("-"))
    }

    fn taints(&self) -> Vec<String> {
        self.node.taints.iter().map(Taint::to_string).collect()
    }

    fn addresses(&self) -> String {
        let each = self
            .node
            .addresses
            .iter()
            .map(|it| format!("{} {}", it.kind, it.address));
        each.collect::<Vec<_>>().join(", ")
    }
}

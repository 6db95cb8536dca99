//! Which addresses a Node gets, and in which order.

use super::*;

impl Scene {
    /// Mode `auto`, with the external, the preferred and the hidden ranges.
    fn ranges(self, external: &str, sort_order: &str, hidden: &str) -> Self {
        let nets = |text: &str| {
            text.split_whitespace()
                .map(|net| net.parse().unwrap())
                .collect()
        };
        self.features(|it| {
            it.network.discover = true;
            it.network.external = nets(external);
            it.network.sort_order = nets(sort_order);
            it.network.hidden = nets(hidden);
        })
    }

    fn ipv4_only(self) -> Self {
        self.features(|it| it.network.ipv6_disabled = true)
    }

    /// `I`, `E` and `H` stand for the types of address.
    #[track_caller]
    fn gets(self, expected: &str) -> Self {
        let after = self.settled();
        let short = after
            .addresses()
            .replace("nternalIP", "")
            .replace("xternalIP", "");
        assert_eq!(short.replace("Hostname worker", "H"), expected);
        after
    }
}

const PUBLIC: &str = "203.0.113.0/24";

fn no_node_ip() -> Scene {
    joining().node_ip("").published("Hostname worker")
}

#[test]
fn the_node_ip_wins_over_every_setting_and_every_report() {
    let scene = joining()
        .node_ip("2001:db8::5 10.0.0.5")
        .reports("10.0.0.9/24")
        .configured("10.0.0.8");
    let expected = "I 2001:db8::5, I 10.0.0.5, H";
    scene.clone().gets(expected);
    scene
        .ranges("", "10.0.0.9/32", "10.0.0.5/32")
        .ipv4_only()
        .gets(expected);
}

#[test]
fn beside_a_node_ip_the_guest_adds_only_external_addresses() {
    let scene = joining().reports("10.0.0.5/24 10.0.0.6/24 | 203.0.113.5/24 203.0.113.6/24");
    let scene = scene
        .ranges(PUBLIC, "", "203.0.113.6/32")
        .gets("I 10.0.0.5, H, E 203.0.113.5");
    scene
        .clone()
        .node_ip("203.0.113.5")
        .gets("I 203.0.113.5, E 203.0.113.5, H");
    scene
        .features(|it| it.network.discover = false)
        .gets("I 10.0.0.5, H");
}

#[test]
fn reported_addresses_are_typed_sorted_and_hidden_by_their_ranges() {
    let scene = || no_node_ip().reports("203.0.113.5/24 | 10.0.0.7/24 10.0.0.6/24 2001:db8::5/64");
    scene().gets("I 203.0.113.5, I 10.0.0.7, I 10.0.0.6, I 2001:db8::5, H");
    scene()
        .ranges(PUBLIC, "", "")
        .ipv4_only()
        .gets("I 10.0.0.7, I 10.0.0.6, H, E 203.0.113.5");
    scene()
        .ranges("", "2001:db8::/32 10.0.0.0/8", PUBLIC)
        .gets("I 2001:db8::5, I 10.0.0.6, I 10.0.0.7, H");
    scene()
        .ranges(PUBLIC, PUBLIC, "10.0.0.0/8")
        .gets("E 203.0.113.5, I 2001:db8::5, H");
}

#[test]
fn unroutable_virtual_and_repeated_addresses_are_left_out() {
    let junk = "127.0.0.1/8 169.254.1.1/16 fe80::1/64 fd00::5/64 10.0.0.100/32";
    no_node_ip()
        .reports(&format!("{junk} 10.0.0.5/24 10.0.0.5/24"))
        .gets("I 10.0.0.5, H");
    no_node_ip()
        .reports("10.0.0.5/32 | 10.1.0.5/24")
        .gets("I 10.0.0.5, I 10.1.0.5, H");
}

#[test]
fn a_unique_local_address_counts_when_asked_for_or_alone() {
    let scene = || no_node_ip().reports("10.0.0.5/24 fd00::5/64");
    scene()
        .ranges("", "fd00::/8", "")
        .gets("I fd00::5, I 10.0.0.5, H");
    scene().ranges("", "", "10.0.0.0/8").gets("I fd00::5, H");
}

#[test]
fn a_floating_address_does_not_displace_the_published_one() {
    for (own, expected) in [
        ("10.0.0.5/24", "I 10.0.0.5, I 10.0.0.2, H"),
        ("10.0.0.5/32", "I 10.0.0.5, I 10.0.0.2, H"),
        ("fd00::5/64", "I fd00::5, I 10.0.0.2, H"),
    ] {
        let scene = no_node_ip().reports(own).settled();
        scene.reports(&format!("10.0.0.2/24 {own}")).gets(expected);
    }
    let sorted = no_node_ip()
        .ranges("", "10.0.0.0/8", "")
        .reports("10.0.0.5/24")
        .settled();
    sorted
        .reports("10.0.0.2/24 10.0.0.5/24")
        .gets("I 10.0.0.5, I 10.0.0.2, H");
}

#[test]
fn an_address_that_the_guest_no_longer_has_goes() {
    no_node_ip()
        .reports("10.0.0.5/24")
        .settled()
        .reports("10.0.0.6/24")
        .gets("I 10.0.0.6, H");
}

#[test]
fn an_agent_that_does_not_answer_erases_nothing() {
    for scene in [joining(), no_node_ip()] {
        let scene = scene.ranges(PUBLIC, "", "").configured("192.168.9.5");
        let scene = scene
            .reports("10.0.0.5/24 | 203.0.113.5/24")
            .gets("I 10.0.0.5, H, E 203.0.113.5");
        for report in [
            AgentAddresses::NotAsked,
            AgentAddresses::Silent,
            AgentAddresses::NoAgent,
        ] {
            assert_eq!(scene.clone().agent(report).plan().actions, []);
        }
    }
}

#[test]
fn without_an_agent_the_static_address_is_used_and_followed() {
    let scene = no_node_ip().configured("10.0.0.5");
    scene
        .clone()
        .agent(AgentAddresses::Silent)
        .gets("I 10.0.0.5, H");
    let scene = scene.agent(AgentAddresses::NoAgent).gets("I 10.0.0.5, H");
    scene
        .configured("10.0.0.6")
        .gets("I 10.0.0.6, H")
        .configured("")
        .gets("I 10.0.0.6, H");
}

#[test]
fn an_address_that_the_kubelet_found_does_not_yield_to_another_nics_static_one() {
    let scene = no_node_ip().published("InternalIP 10.0.0.5, Hostname worker");
    scene
        .configured("192.168.9.5")
        .agent(AgentAddresses::NoAgent)
        .gets("I 10.0.0.5, H");
}

#[test]
fn with_no_address_the_node_is_initialised_with_a_warning() {
    let scene = no_node_ip().agent(AgentAddresses::NoAgent);
    assert_eq!(
        events(&scene.said()),
        [EventReason::NoAddress, EventReason::Synced]
    );
    assert_eq!(scene.gets("H").taints(), NONE);
}

#[test]
fn a_flood_of_addresses_is_cut_short_and_the_published_one_stays_first() {
    let flood = (0..4000).map(|n| format!("10.1.{}.{}/16 ", n / 250, n % 250 + 1));
    let scene = no_node_ip().reports("10.0.0.5/24").settled();
    let after = scene
        .reports(&(flood.collect::<String>() + "10.0.0.5/24"))
        .settled();
    let first = (1..32).map(|n| format!("10.1.0.{n} ")).collect::<String>();
    assert_eq!(
        Vec::from_iter(after.node.published_ips()),
        ips(&format!("10.0.0.5 {first}"))
    );
}

#[test]
fn the_addresses_of_a_node_that_the_go_controller_initialised_are_kept_up() {
    initialised_by_go()
        .node_ip("10.0.0.6")
        .gets("I 10.0.0.6, H");
}

#[test]
fn bridges_bonds_and_passed_through_nics_count_after_the_configured_nics() {
    for name in ["br0", "br-lan", "bond0", "bond0.20", "enp1s0f0", "eth2"] {
        let own = format!("{name} 192.0.2.50/24");
        let both = format!("{own} | 10.9.0.5/24");
        no_node_ip()
            .reports(&both)
            .gets("I 10.9.0.5, I 192.0.2.50, H");
        let alone = no_node_ip().reports(&own).gets("I 192.0.2.50, H");
        alone.reports(&both).gets("I 192.0.2.50, I 10.9.0.5, H");
    }
}

#[test]
fn a_vpn_counts_in_a_named_range_or_as_the_first_address() {
    let report = "10.0.0.5/24 | wg0 203.0.113.5/32";
    no_node_ip().reports(report).gets("I 10.0.0.5, H");
    for scene in [joining(), no_node_ip()] {
        let scene = scene.reports(report).ranges(PUBLIC, "", "");
        scene.gets("I 10.0.0.5, H, E 203.0.113.5");
    }
    let scene = no_node_ip()
        .published("InternalIP 203.0.113.5")
        .reports(report);
    scene.clone().gets("I 203.0.113.5, I 10.0.0.5, H");
    let outranked = scene.clone().ranges("", "10.0.0.0/8", "");
    let plan = outranked.plan();
    outranked.after(&plan).gets("I 10.0.0.5, H");
    scene.ranges("", "", PUBLIC).gets("I 10.0.0.5, H");
}

#[test]
fn no_range_lets_in_a_pod_service_or_floating_address() {
    let names = "cni0 flannel.1 cilium_host kube-ipvs0 kube-bridge tunl0 vxlan.calico docker0 \
                 br-3f9a1c2e77b0 nodelocaldns lo dummy0 vrrp.51";
    let scene = || no_node_ip().ranges(PUBLIC, PUBLIC, "");
    for name in names.split(' ') {
        let report = format!("10.0.0.5/24 | {name} 203.0.113.5/24");
        scene().reports(&report).gets("I 10.0.0.5, H");
    }
    scene()
        .reports("br0 10.0.0.5/24 203.0.113.5/32")
        .gets("I 10.0.0.5, H");
}

#[test]
fn the_warning_says_why_there_is_no_address() {
    let scene = no_node_ip;
    for (scene, cause) in [
        (scene().agent(AgentAddresses::NoAgent), "has no guest agent"),
        (scene().agent(AgentAddresses::Forbidden), "may not ask"),
        (scene().agent(AgentAddresses::Silent), "does not answer"),
        (scene().reports("fe80::1/64"), "reports none"),
        (scene().reports("wg0 10.0.0.5/24"), "only on wg0"),
        (
            scene().reports("203.0.113.5/24").ranges("", "", PUBLIC),
            "hidden",
        ),
        (
            scene()
                .agent(AgentAddresses::NoAgent)
                .configured("2001:db8::5")
                .ipv4_only(),
            "hidden",
        ),
    ] {
        let notices = scene.plan().notices;
        assert!(notices[0].message.contains(cause), "{notices:?}");
        let again = scene.settled().plan();
        assert_eq!((again.notices, again.state), (notices, State::NoAddress));
    }
}

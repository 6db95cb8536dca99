//! The package's life on one machine, from `apt install` to `apt purge`, under the shipped units.

use serde_json::{Value, json};
use support::kubernetes::Rights;
use support::proxmox::{Guest, TOKEN_ID, TOKEN_SECRET};
use support::{REGION, World, config, wait_for_eq, wait_until};

use crate::machine::Machine;
use crate::{STATIC_BINARY, deb, host};

const MAIN: &str = "proxmox-ccm.service";
/// A second instance for the same cluster, so that it stands by.
const EXTRA: &str = "proxmox-ccm@extra.service";
const CONFIG: &str = "/etc/proxmox-ccm/config.yaml";
const APT: &str = "apt-get -qq -y";

struct Site {
    vm: Machine,
    world: World,
}

/// One test, because a boot is slow and each step needs those before it.
#[test]
fn from_install_to_purge() {
    let site = Site {
        vm: Machine::boot(),
        world: World::new(STATIC_BINARY),
    };
    println!("{}", site.vm.run("systemctl --version | head -n 1"));
    macro_rules! steps {
        ($($step:ident),* $(,)?) => {$(
            println!("- {}", stringify!($step).replace('_', " "));
            site.$step();
        )*};
    }
    steps![
        unconfigured_it_stays_inactive,
        both_units_are_valid_and_hardened,
        a_bad_config_is_not_retried,
        it_starts_and_reloads_without_a_kubeconfig,
        it_initialises_a_node,
        the_journal_has_fields_and_priorities,
        only_root_and_the_service_can_read_secrets,
        a_reload_applies_the_config_or_fails,
        the_watchdog_restarts_a_frozen_process,
        a_second_instance_has_its_own_files_and_flags,
        an_upgrade_restarts_what_runs_and_keeps_the_config,
        a_stop_releases_the_lease,
        both_start_at_boot_and_wait_for_the_cluster,
        a_removal_stops_both_and_keeps_the_config,
        a_purge_leaves_nothing,
    ];
}

impl Site {
    fn unconfigured_it_stays_inactive(&self) {
        self.vm.put(&deb());
        self.vm.run(&format!("{APT} install ./proxmox-ccm_*.deb"));
        self.vm.run(&format!("systemctl start {MAIN} {EXTRA}"));
        assert_eq!(self.both("ActiveState"), ["inactive"; 2]);
        assert_eq!(self.both("UnitFileState"), ["enabled", "disabled"]);
    }

    fn both_units_are_valid_and_hardened(&self) {
        for unit in [MAIN, EXTRA] {
            let verify = format!("systemd-analyze verify --man=no {unit} 2>&1");
            assert_eq!(self.vm.run(&verify), "");
            let verdict = format!("systemd-analyze security {unit} | tail -n 1");
            let verdict = self.vm.run(&verdict);
            let score = verdict.split(' ').find_map(|word| word.parse::<f32>().ok());
            println!("  {verdict}");
            assert!(score.unwrap() <= 1.3);
        }
    }

    fn a_bad_config_is_not_retried(&self) {
        self.write("config.yaml", "clusters: 7");
        assert!(!self.vm.succeeds(&format!("systemctl start {MAIN}")));
        let outcome = ["ActiveState", "ExecMainStatus", "NRestarts"];
        let outcome = outcome.map(|property| self.vm.show(MAIN, property));
        assert_eq!(outcome, ["failed", "2", "0"]);
    }

    fn it_starts_and_reloads_without_a_kubeconfig(&self) {
        self.write("token", TOKEN_SECRET);
        self.write("ca.pem", &self.world.pve.ca_pem());
        self.write_config("rack-a");
        self.vm.forward(&self.world.pve.url());
        self.vm.forward(self.world.k8s.url());
        self.vm.run(&format!("systemctl start {MAIN}"));
        self.wait_for_status_with("waiting for the kubeconfig");
        self.vm.run(&format!("systemctl reload {MAIN}"));
    }

    fn it_initialises_a_node(&self) {
        let kubeconfig = self.world.k8s.kubeconfig(Rights::Shipped);
        self.write("kubeconfig", &kubeconfig.text());
        let node = self.world.initialised(Guest::vm(101, "worker-1"));
        assert_eq!(node.provider_id, "proxmox://cluster-1/101");
        let line = "leader; 1 node; cluster-1 ok";
        self.vm.wait_for(MAIN, "StatusText", line);
    }

    fn the_journal_has_fields_and_priorities(&self) {
        let fields = [
            "PRIORITY",
            "REGION",
            "VMID",
            "_TRANSPORT",
            "SYSLOG_IDENTIFIER",
        ];
        wait_for_eq(
            || self.last_entry("NODE=worker-1", &fields),
            json!(["6", REGION, "101", "journal", "proxmox-ccm"]),
        );
    }

    fn only_root_and_the_service_can_read_secrets(&self) {
        let token = "/etc/proxmox-ccm/token";
        assert_eq!(self.last_entry("PRIORITY=4 -g chmod", &[]), Value::Null);
        self.vm
            .run(&format!("chmod 644 {token}; systemctl reload {MAIN}"));
        let can_read = |user| self.vm.succeeds(&format!("runuser -u {user} cat {token}"));
        assert_eq!(["proxmox-ccm", "nobody"].map(can_read), [true, false]);

        let remedy = format!("chown root:proxmox-ccm {token} && chmod 640 {token}");
        wait_for_eq(
            || self.last_entry("PRIORITY=4 -g chmod", &["MESSAGE"]),
            json!([format!(
                "{token} holds a secret and is readable by every user; run: {remedy}"
            )]),
        );
        self.vm.run(&remedy);
    }

    fn a_reload_applies_the_config_or_fails(&self) {
        let before = (self.vm.show(MAIN, "MainPID"), self.holder());
        self.write("config.yaml", "clusters: [");
        assert!(!self.vm.succeeds(&format!("systemctl reload {MAIN}")));
        self.wait_for_status_with("reload failed");
        self.vm.wait_for(MAIN, "ActiveState", "active");
        let error = self.last_entry("PRIORITY=3 _TRANSPORT=journal", &["_PID"]);
        assert_eq!(error, json!([before.0]));

        self.write_config("rack-b");
        self.vm.run(&format!("systemctl reload {MAIN}"));
        let zone = "topology.kubernetes.io/zone";
        self.world.k8s.wait_for_label("worker-1", zone, "rack-b");
        assert_eq!((self.vm.show(MAIN, "MainPID"), self.holder()), before);
    }

    fn the_watchdog_restarts_a_frozen_process(&self) {
        assert_eq!(self.vm.show(MAIN, "NRestarts"), "0");
        self.vm.run(&format!("systemctl kill -s STOP {MAIN}"));
        self.vm.wait_for(MAIN, "NRestarts", "1");
        self.vm
            .run(&format!("journalctl -u {MAIN} | grep 'Watchdog timeout'"));
        self.world.initialised(Guest::vm(102, "worker-2"));
    }

    fn a_second_instance_has_its_own_files_and_flags(&self) {
        self.vm.run(&format!(
            "cd /etc/proxmox-ccm; mkdir extra; cp -p config.yaml kubeconfig token ca.pem extra
             echo 'ARGS=\"--metrics-address localhost:10258\"' >/etc/default/proxmox-ccm@extra
             systemctl enable --now {EXTRA}; systemctl reload {EXTRA}"
        ));
        let line = "standby; the leader is pve1";
        self.vm.wait_for(EXTRA, "StatusText", line);
        assert_eq!(self.vm.run("curl -fsS http://localhost:10258/readyz"), "ok");
    }

    fn an_upgrade_restarts_what_runs_and_keeps_the_config(&self) {
        self.vm.run("echo '# mine' >>/etc/default/proxmox-ccm");
        let (files, pids) = (self.settings(), self.both("MainPID"));
        self.upgrade_to("999");
        assert_eq!(self.both("ActiveState"), ["active"; 2]);
        let restarted = self.both("MainPID");
        assert!(restarted[0] != pids[0] && restarted[1] != pids[1]);
        assert_eq!(self.settings(), files);
        self.world.initialised(Guest::vm(103, "worker-3"));

        self.vm.run(&format!("systemctl stop {MAIN}"));
        self.upgrade_to("1000");
        assert_eq!(self.both("ActiveState"), ["inactive", "active"]);
    }

    fn a_stop_releases_the_lease(&self) {
        self.world.k8s.wait_for_leader();
        self.vm.run(&format!("systemctl stop {EXTRA}"));
        assert_eq!(self.holder(), "");
        assert_eq!(self.both("Result"), ["success"; 2]);
    }

    fn both_start_at_boot_and_wait_for_the_cluster(&self) {
        self.vm.reboot();
        assert_eq!(self.both("ActiveState"), ["active"; 2]);
        self.wait_for_status_with("API server unreachable");
        self.vm.forward(&self.world.pve.url());
        self.vm.forward(self.world.k8s.url());
        self.world.initialised(Guest::vm(104, "worker-4"));
    }

    fn a_removal_stops_both_and_keeps_the_config(&self) {
        let files = self.settings();
        self.vm.run(&format!("{APT} remove proxmox-ccm"));
        assert_eq!(self.both("ActiveState"), ["inactive"; 2]);
        assert_eq!(self.settings(), files);

        self.vm.run(&format!("{APT} install ./proxmox-ccm_*.deb"));
        assert_eq!(self.both("ActiveState"), ["active"; 2]);
    }

    fn a_purge_leaves_nothing(&self) {
        self.vm.run(&format!("{APT} purge proxmox-ccm"));
        assert_eq!(self.both("ActiveState"), ["inactive"; 2]);
        let left = "find /etc /usr /var /run -xdev -name '*proxmox-ccm*'
                    grep proxmox-ccm /etc/passwd /etc/group || true";
        assert_eq!(self.vm.run(left), "");
    }

    /// Puts a file into `/etc/proxmox-ccm`. The directory gives it the group.
    fn write(&self, name: &str, text: &str) {
        self.vm.put(&self.world.files.write(name, text));
        self.vm
            .run(&format!("install -m 640 {name} /etc/proxmox-ccm"));
    }

    fn write_config(&self, zone: &str) {
        let cluster = json!({
            "region": REGION,
            "url": self.world.pve.url(),
            "token_id": TOKEN_ID,
            "token_secret_file": "token",
            "ca_file": "ca.pem",
            "zones": {"pve1": zone},
        });
        self.write("config.yaml", &config(&[cluster]));
    }

    /// The admin's files, with their owners, modes and contents.
    fn settings(&self) -> String {
        self.vm.run(&format!(
            "stat -c '%n %U:%G %a' /etc/proxmox-ccm /etc/proxmox-ccm/*
             cat {CONFIG} /etc/default/proxmox-ccm*"
        ))
    }

    /// Installs the same package under a higher version.
    fn upgrade_to(&self, version: &str) {
        let tree = self.world.files.path(version);
        host(&format!(
            "dpkg-deb --raw-extract '{}' '{tree}'
             sed -i 's/^Version: .*/Version: {version}/' '{tree}/DEBIAN/control'
             dpkg-deb --root-owner-group -Znone --build '{tree}'",
            deb()
        ));
        self.vm.put(&format!("{tree}.deb"));
        self.vm.run(&format!("{APT} install ./{version}.deb"));
    }

    fn both(&self, property: &str) -> [String; 2] {
        [MAIN, EXTRA].map(|unit| self.vm.show(unit, property))
    }

    fn holder(&self) -> String {
        self.world.k8s.lease().unwrap().holder
    }

    #[track_caller]
    fn wait_for_status_with(&self, text: &str) {
        wait_until(text, || self.vm.show(MAIN, "StatusText").contains(text));
    }

    /// These fields of the service's latest journal entry that matches, or null.
    fn last_entry(&self, filter: &str, fields: &[&str]) -> Value {
        let query = format!("journalctl -q -o json _SYSTEMD_UNIT={MAIN} {filter} | tail -n 1");
        serde_json::from_str::<Value>(&self.vm.run(&query)).map_or(Value::Null, |entry| {
            fields.iter().map(|field| entry[field].clone()).collect()
        })
    }
}

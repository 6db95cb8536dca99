//! Every host is patched in its turn, with the real scheduler and controller manager.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, Instant};

use support::manual::block;
use support::patching::{HOSTS, Patching};
use support::{Process, Scratch};

use crate::BINARY;

#[test]
fn three_hosts_that_start_the_loop_at_once_go_down_one_at_a_time() {
    let stage = Patching::start(BINARY);
    stage.patch_all(|host, line| println!("{host}: {line}"));
    stage.finish();
}

/// Stands in for the modules `apt` and `reboot`. It ends once its file is gone.
const MODULE: &str = "
import os, time
from ansible.plugins.action import ActionBase

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        path = task_vars['inventory_hostname'] + '.' + self._task.action
        open(path, 'w').close()
        while os.path.exists(path):
            time.sleep(0.1)
        return {'changed': True}
";

#[test]
fn the_manuals_play_waits_for_the_storage_and_patches_each_host() {
    let (stage, files) = (Patching::start(BINARY), Scratch::on_disk());
    for folder in ["action_plugins", "bin"] {
        fs::create_dir(files.path(folder)).unwrap();
    }
    let script = |name: &str, text: &str| {
        let path = files.write(name, format!("#!/bin/sh\n{text}\n"));
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        path
    };
    files.write("play.yaml", block("docs/maintenance.md", "serial: 1"));
    files.write("action_plugins/apt.py", MODULE);
    files.write("action_plugins/reboot.py", MODULE);
    // Each is unwell once after the first reboot.
    script(
        "bin/ceph",
        "rm ceph-unwell && echo HEALTH_WARN || echo HEALTH_OK",
    );
    script(
        "bin/kubectl",
        "rm longhorn-unwell && echo healthy degraded || echo healthy",
    );
    script("bin/proxmox-ccm", r#"exec $CCM "$@" "$CCM_HOST""#);
    // All hosts are this machine, so each one's Python says which it plays.
    let launches = HOSTS.map(|host| (host, stage.launch(host)));
    let inventory = launches.iter().map(|(host, launch)| {
        let command = launch.command(&[]);
        let words = [command.get_program()]
            .into_iter()
            .chain(command.get_args());
        let line = Vec::from_iter(words.map(|it| it.to_str().unwrap())).join(" ");
        let text = format!(r#"CCM='{line}' CCM_HOST={host} exec /usr/bin/python3 "$@""#);
        format!(
            "{host} ansible_python_interpreter={}\n",
            script(host, &text)
        )
    });
    files.write(
        "inventory",
        format!("[proxmox]\n{}", String::from_iter(inventory)),
    );

    let mut ansible = Command::new("ansible-playbook");
    ansible.current_dir(files.root()).env_clear();
    ansible.env("PATH", format!("{}:/usr/bin:/bin", files.path("bin")));
    ansible.env("HOME", files.root()).env("LC_ALL", "C.UTF-8");
    for variable in ["ANSIBLE_REMOTE_TMP", "ANSIBLE_LOCAL_TEMP"] {
        ansible.env(variable, files.path("tmp"));
    }
    ansible.env("ANSIBLE_GATHERING", "explicit");
    ansible.args(["--inventory=inventory", "--connection=local", "play.yaml"]);
    let (play, began) = (
        Process::spawn("ansible-playbook", &mut ansible),
        Instant::now(),
    );
    let exists = |name: &str| fs::exists(files.path(name)).unwrap();
    while !play.has_ended() {
        assert!(
            began.elapsed() < Duration::from_secs(500),
            "{}",
            play.stdout()
        );
        for host in HOSTS {
            if exists(&format!("{host}.apt")) {
                assert!(!exists("ceph-unwell") && !exists("longhorn-unwell"));
                fs::remove_file(files.path(&format!("{host}.apt"))).unwrap();
            }
            if exists(&format!("{host}.reboot")) {
                stage.reboot(host);
                for name in ["ceph-unwell", "longhorn-unwell"]
                    .iter()
                    .filter(|_| host == HOSTS[0])
                {
                    files.write(name, "");
                }
                fs::remove_file(files.path(&format!("{host}.reboot"))).unwrap();
            }
        }
        std::thread::sleep(Duration::from_millis(100));
    }
    let outcome = play.finish();
    assert_eq!(
        outcome.code,
        Some(0),
        "{}{}",
        outcome.stdout,
        outcome.stderr
    );
    assert_eq!(
        outcome.stdout.matches("RETRYING").count(),
        2,
        "{}",
        outcome.stdout
    );
    stage.finish();
}

//! The program under test, as a process.

use std::ops::Deref;
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::kubernetes::{Kubeconfig, Proxy, Rights};
use crate::{Outcome, Process, Scratch, wait_for_ok};

const CONFIG: &str = "config.yaml";
const KUBECONFIG: &str = "kubeconfig";

/// A command line in the making. It runs in a folder of its own, with an empty environment.
pub struct Launch {
    binary: PathBuf,
    files: Scratch,
    has_config: bool,
    kubeconfig: Option<Kubeconfig>,
    flags: Vec<String>,
    env: Vec<(String, String)>,
}

impl Launch {
    /// `$PROXMOX_CCM_BIN` overrides `binary`, to put a release build through the same tests.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let binary = std::env::var_os("PROXMOX_CCM_BIN").map_or(binary.into(), PathBuf::from);
        Self {
            binary: std::path::absolute(binary).expect("a path to the binary"),
            files: Scratch::on_disk(),
            has_config: false,
            kubeconfig: None,
            flags: Vec::new(),
            env: Vec::new(),
        }
    }

    /// Replaces the config, and passes `--cloud-config`.
    pub fn config(mut self, text: impl AsRef<[u8]>) -> Self {
        self.files.write(CONFIG, text);
        self.has_config = true;
        self
    }

    /// Appends top-level YAML, such as `features: {provider: capmox}`, to the config.
    pub fn settings(self, yaml: &str) -> Self {
        let text = format!("{}\n{yaml}\n", self.files.read(CONFIG).trim_end());
        self.config(text)
    }

    /// Replaces the kubeconfig, and passes `--kubeconfig`.
    pub fn kubeconfig(mut self, kubeconfig: Kubeconfig) -> Self {
        self.files.write(KUBECONFIG, kubeconfig.text());
        self.kubeconfig = Some(kubeconfig);
        self
    }

    /// Runs it under other rights than those of `packaging/rbac.yaml`.
    pub fn rights(mut self, rights: Rights) -> Self {
        let kubeconfig = self.kubeconfig.take().expect("a kubeconfig to change");
        self.kubeconfig(kubeconfig.with_rights(rights))
    }

    /// Sends its Kubernetes requests through `proxy`.
    pub fn through(mut self, proxy: &Proxy) -> Self {
        let kubeconfig = self.kubeconfig.take().expect("a kubeconfig to change");
        self.kubeconfig(kubeconfig.at(&proxy.url()))
    }

    pub fn flag(mut self, flag: &str) -> Self {
        self.flags.push(flag.to_owned());
        self
    }

    pub fn flags(self, flags: &[&str]) -> Self {
        flags.iter().fold(self, |launch, flag| launch.flag(flag))
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Its working folder, which holds `config.yaml` and `kubeconfig`.
    pub fn files(&self) -> &Scratch {
        &self.files
    }

    /// The command line with `arguments` last, for a test that must wire up the process itself.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.current_dir(self.files.root()).env_clear();
        command.envs(self.env.iter().cloned());
        if self.has_config {
            command.arg(format!("--cloud-config={}", self.files.path(CONFIG)));
        }
        if self.kubeconfig.is_some() {
            command.arg(format!("--kubeconfig={}", self.files.path(KUBECONFIG)));
        }
        command.args(&self.flags).args(arguments);
        command
    }

    /// Runs a command that ends by itself, such as `["check", "--offline"]`.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        Process::spawn("proxmox-ccm", &mut self.command(arguments)).finish()
    }

    /// Starts the daemon, with a `NOTIFY_SOCKET` as systemd would give it.
    pub fn start(self) -> Controller {
        let socket = self.files.path("notify");
        let notifications = listen(&socket);
        let process = Process::spawn(
            "proxmox-ccm",
            self.command(&[]).env("NOTIFY_SOCKET", socket),
        );
        Controller {
            process,
            notifications,
            launch: self,
        }
    }
}

/// A running daemon. See [`Process`] for its log, signals and exit.
pub struct Controller {
    // Dropped first: the kubeconfig keeps the control plane from the next test until it is dead.
    process: Process,
    notifications: Arc<Mutex<Vec<String>>>,
    launch: Launch,
}

impl Controller {
    /// Its working folder, which holds `config.yaml` and `kubeconfig`.
    pub fn files(&self) -> &Scratch {
        self.launch.files()
    }

    /// Each line sent to systemd so far, such as `READY=1`.
    pub fn notifications(&self) -> Vec<String> {
        self.notifications.lock().unwrap().clone()
    }

    /// The line that `systemctl status` would show now.
    pub fn status(&self) -> Option<String> {
        let lines = self.notifications();
        let latest = lines
            .iter()
            .rev()
            .find_map(|line| line.strip_prefix("STATUS="));
        latest.map(str::to_owned)
    }

    #[track_caller]
    pub fn wait_for_notification(&self, line: &str) {
        wait_for_ok(line, || match self.notifications() {
            lines if lines.iter().any(|sent| sent == line) => Ok(()),
            lines => Err(format!("it sent {lines:#?}")),
        });
    }

    /// Gives the status line once it contains `text`.
    #[track_caller]
    pub fn wait_for_status(&self, text: &str) -> String {
        self.wait_while_running(&format!("{text:?} in the status line"), || {
            match self.status() {
                Some(status) if status.contains(text) => Ok(status),
                other => Err(format!("it is {other:?}")),
            }
        })
    }
}

impl Deref for Controller {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

/// Collects the lines that arrive on a datagram socket, for as long as anyone can read them.
fn listen(path: &str) -> Arc<Mutex<Vec<String>>> {
    let socket = UnixDatagram::bind(path).expect("a notify socket");
    socket
        .set_read_timeout(Some(Duration::from_secs(1)))
        .unwrap();
    let lines = Arc::new(Mutex::new(Vec::new()));
    let sink = Arc::downgrade(&lines);
    std::thread::spawn(move || {
        let mut buffer = [0; 8192];
        while let Some(lines) = sink.upgrade() {
            if let Ok(length) = socket.recv(&mut buffer) {
                let message = String::from_utf8_lossy(&buffer[..length]);
                lines
                    .lock()
                    .unwrap()
                    .extend(message.lines().map(str::to_owned));
            }
        }
    });
    lines
}

//! `tests/scripts/`, against a local stand-in for the release servers.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use support::{Outcome, Process, Scratch};

const UTILITIES: &str = "chmod curl dirname gzip mkdir mktemp mv rm sed sha256sum tar";
const CACHE: &str = "cache/proxmox-ccm/kubernetes-1.34.3";

/// Publishes each tool as a file that holds its own name, laid out as the real releases are.
const PUBLISH: &str = r#"
    k=www/v1.34.3/bin/linux/amd64 e=etcd-v3.6.5-linux-amd64
    mkdir -p $k www/v3.6.5 $e
    for tool in kube-apiserver kube-controller-manager kube-scheduler kubectl; do
        printf $tool >$k/$tool
        sha256sum <$k/$tool | head -c 64 >$k/$tool.sha256
    done
    printf etcd >$e/etcd
    tar -czf www/v3.6.5/$e.tar.gz $e
    cd www/v3.6.5
    { echo "0000  etcd-v3.6.5-linux-arm64.tar.gz"; sha256sum $e.tar.gz; } >SHA256SUMS
"#;

/// A machine with a few utilities on its PATH, and neither Kubernetes nor conda.
struct Machine {
    files: Scratch,
    mirror: String,
}

impl Machine {
    fn new() -> Self {
        let files = Scratch::on_disk();
        let published = Command::new("sh")
            .args(["-ec", PUBLISH])
            .current_dir(files.root())
            .status();
        assert!(published.unwrap().success());
        fs::create_dir(files.path("bin")).unwrap();
        for utility in UTILITIES.split(' ') {
            symlink(on_path(utility), files.path(&format!("bin/{utility}"))).unwrap();
        }
        let machine = Self {
            mirror: serve(files.root().join("www")),
            files,
        };
        machine.install("uname", "echo Linux x86_64");
        machine
    }

    fn install(&self, name: &str, script: &str) {
        let path = self
            .files
            .write(&format!("bin/{name}"), format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn run(&self, script: &str, arguments: &[&str]) -> Outcome {
        let mut command = Command::new(format!(
            "{}/tests/scripts/{script}",
            env!("CARGO_MANIFEST_DIR")
        ));
        command
            .args(arguments)
            .current_dir(self.files.root())
            .env_clear()
            .envs([
                ("PATH", &self.files.path("bin")),
                ("XDG_CACHE_HOME", &self.files.path("cache")),
                ("KUBEBUILDER_ASSETS", &self.files.path("assets")),
                ("KUBERNETES_RELEASES", &self.mirror),
                ("ETCD_RELEASES", &self.mirror),
            ]);
        Process::spawn(script, &mut command).finish()
    }

    /// The contents of the programs in the cache.
    fn cached(&self) -> Vec<String> {
        let cache = self.files.root().join(CACHE);
        assert_eq!(
            fs::read_dir(&cache).unwrap().count(),
            1,
            "something is left beside bin/"
        );
        let mut programs: Vec<_> = fs::read_dir(cache.join("bin"))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .inspect(|path| assert_ne!(path.metadata().unwrap().permissions().mode() & 0o100, 0))
            .map(|path| fs::read_to_string(path).unwrap())
            .collect();
        programs.sort();
        programs
    }
}

fn on_path(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let mut candidates = std::env::split_paths(&path).map(|folder| folder.join(name));
    candidates
        .find(|path| path.is_file())
        .unwrap_or_else(|| panic!("{name} is missing"))
}

fn serve(root: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let target = head.first().and_then(|line| line.split(' ').nth(1));
            let reply = match target.map(|target| fs::read(root.join(Path::new(&target[1..])))) {
                Some(Ok(body)) => [b"HTTP/1.0 200 OK\r\n\r\n", &body[..]].concat(),
                _ => b"HTTP/1.0 404 Not Found\r\n\r\n".to_vec(),
            };
            let _ = client.write_all(&reply);
        }
    });
    url
}

#[test]
fn missing_tools_are_downloaded_once() {
    let machine = Machine::new();

    let first = machine.run("control-plane.sh", &[]);
    let second = machine.run("control-plane.sh", &[]);

    assert_eq!(first.code, Some(0), "{first:#?}");
    assert_eq!(
        machine.cached(),
        [
            "etcd",
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler",
            "kubectl"
        ]
    );
    assert_eq!((second.code, second.stderr.as_str()), (Some(0), ""));
}

#[test]
fn tools_in_the_assets_or_on_the_path_are_not_downloaded() {
    let machine = Machine::new();
    fs::create_dir(machine.files.path("assets")).unwrap();
    machine.files.write("assets/etcd", "");
    machine.install("kubectl", "");

    assert_eq!(machine.run("control-plane.sh", &[]).code, Some(0));

    assert_eq!(
        machine.cached(),
        [
            "kube-apiserver",
            "kube-controller-manager",
            "kube-scheduler"
        ]
    );
}

#[test]
fn a_download_with_a_bad_checksum_installs_nothing() {
    for file in [
        "v1.34.3/bin/linux/amd64/kubectl",
        "v3.6.5/etcd-v3.6.5-linux-amd64.tar.gz",
    ] {
        let machine = Machine::new();
        machine
            .files
            .write(&format!("www/{file}"), "something else");

        let outcome = machine.run("control-plane.sh", &[]);

        assert_eq!(outcome.code, Some(1));
        assert!(
            outcome.stderr.contains(&format!("{file} does not match")),
            "{outcome:#?}"
        );
        assert_eq!(machine.cached(), [""; 0]);
    }
}

#[test]
fn conda_comes_first_and_the_releases_stand_in_when_it_fails() {
    let machine = Machine::new();
    let create = r#"mkdir -p "$5/bin"; printf conda >"$5/bin/etcd"; chmod +x "$5/bin/etcd""#;
    machine.install("conda", create);
    machine.run("control-plane.sh", &["etcd"]);
    machine.install("conda", "exit 1");
    machine.run("control-plane.sh", &["kubectl"]);

    assert_eq!(machine.cached(), ["conda", "kubectl"]);
}

#[test]
fn without_rights_the_missing_packages_are_named() {
    let machine = Machine::new();
    machine.install("id", "echo 1000");
    machine.install("apt-get", "echo apt-get was run");

    let outcome = machine.run(
        "packages.sh",
        &["curl:curl", "musl-tools:musl-gcc", "lintian"],
    );

    assert_eq!((outcome.code, outcome.stdout.as_str()), (Some(1), ""));
    assert!(
        outcome
            .stderr
            .ends_with("sudo apt-get install musl-tools lintian\n"),
        "{outcome:#?}"
    );
}

//! Certificates as admins make them, shown by OpenSSL, which Proxmox uses too.

use std::process::Command;

use support::{Port, Process, Scratch};

use super::*;

const NAMES: &str = "-addext subjectAltName=IP:127.0.0.1";
const RSA: &str = "-newkey rsa:2048";
const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P384: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-384";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";

/// A server with `host.pem`, which `ca.pem` signed unless it signed itself.
struct Server {
    _process: Process,
    port: Port,
    files: Scratch,
}

fn openssl(files: &Scratch, arguments: &str) -> Command {
    let mut command = Command::new("openssl");
    command
        .current_dir(files.root())
        .args(arguments.split_whitespace());
    command
}

impl Server {
    /// Without `ca_key`, the certificate is self-signed and a CA, as `openssl req -x509` makes it.
    fn start(key: &str, ca_key: Option<&str>, signing: &str, protocol: &str) -> Self {
        let (files, port) = (Scratch::on_disk(), Port::reserve());
        let run = |arguments: String| {
            let output = openssl(&files, &arguments).output().expect("openssl");
            assert!(output.status.success(), "{output:?}");
        };
        let request = format!("req {key} -nodes -subj /CN=pve -keyout host.key -out host.pem");
        match ca_key {
            None => run(format!("{request} -x509 {signing}")),
            Some(ca_key) => {
                run(format!(
                    "req -x509 {ca_key} -nodes -subj /CN=ca -keyout ca.key -out ca.pem"
                ));
                run(format!("{request} -CA ca.pem -CAkey ca.key {signing}"));
            }
        }
        let address = port.address();
        let serve =
            format!("s_server -www -cert host.pem -key host.key -accept {address} {protocol}");
        let process = Process::spawn("openssl", &mut openssl(&files, &serve));
        support::wait_until("OpenSSL to listen", || {
            std::net::TcpStream::connect(&address).is_ok()
        });
        Self {
            _process: process,
            port,
            files,
        }
    }

    fn file(&self, name: &str) -> Trust {
        ca(&self.files.read(name))
    }

    fn pin(&self) -> Trust {
        let pem = self.files.read("host.pem");
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
        let hash = ring::digest::digest(&ring::digest::SHA256, &der);
        Trust::Own {
            roots: Vec::new(),
            fingerprints: vec![hash.as_ref().try_into().unwrap()],
        }
    }

    /// Why the handshake failed.
    fn refusal(&self, trust: Trust) -> Option<String> {
        let client = client_for(Cluster {
            urls: vec![format!("https://{}/api2/json", self.port.address())],
            trust,
            ..cluster(&Proxmox::start())
        });
        let failure = client.version().unwrap_err();
        match failure.kind {
            FailureKind::Tls => Some(failure.to_string()),
            // OpenSSL's own page is not the API.
            FailureKind::BadReply => None,
            _ => panic!("{failure}"),
        }
    }

    #[track_caller]
    fn assert_refused(&self, trust: Trust, cause: &str) {
        let said = self.refusal(trust).expect("a refusal");
        assert!(said.contains(cause) && !said.contains("port"), "{said}");
    }
}

#[test]
fn version_1_works_with_a_pin_or_insecure() {
    for (key, protocol) in [(RSA, "-tls1_2"), (P384, "-tls1_2"), (P256, "-tls1_3")] {
        // With no extension from any config, OpenSSL before 3.2 makes version 1. Later ones need
        // to be told.
        let help = openssl(&Scratch::on_disk(), "req -help").output().unwrap();
        let is_told = [help.stdout, help.stderr]
            .concat()
            .windows(7)
            .any(|it| it == b"-x509v1");
        let flag = if is_told { "-x509v1" } else { "" };
        let server = Server::start(key, None, &format!("-config /dev/null {flag}"), protocol);
        assert_eq!(server.refusal(server.pin()), None);
        assert_eq!(server.refusal(Trust::Insecure), None);
        server.assert_refused(server.file("host.pem"), "X.509 version 1");
    }
}

#[test]
fn the_hosts_own_certificate_serves_as_ca_file_for_its_own_names() {
    for ca_key in [None, Some(P256)] {
        let server = Server::start(P256, ca_key, NAMES, "");
        assert_eq!(server.refusal(server.file("host.pem")), None);

        let elsewhere = Server::start(P256, ca_key, "-addext subjectAltName=DNS:pve9", "");
        elsewhere.assert_refused(elsewhere.file("host.pem"), "is not for 127.0.0.1");
        server.assert_refused(elsewhere.file("host.pem"), "not signed by a trusted CA");
    }
}

#[test]
fn a_signature_that_cannot_be_checked_is_named_and_both_ways_round_work() {
    let leaf = format!("{NAMES} -addext basicConstraints=CA:FALSE");
    for (ca_key, hash) in [(P384, "-sha512"), (P521, "-sha256")] {
        let server = Server::start(P256, Some(ca_key), &format!("{leaf} {hash}"), "");
        server.assert_refused(server.file("ca.pem"), "ECDSA with SHA-512");
        assert_eq!(server.refusal(server.file("host.pem")), None);
        assert_eq!(server.refusal(server.pin()), None);
    }
}

#[test]
fn a_p521_key_is_named() {
    for protocol in ["-tls1_2", "-tls1_3"] {
        Server::start(P521, None, NAMES, protocol).assert_refused(Trust::Insecure, "P-521 key");
    }
}

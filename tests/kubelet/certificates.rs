//! A real kubelet's serving certificate, from its request to a client that verifies it.

use std::net::TcpStream;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use support::kubernetes::ControlPlane;
use support::proxmox::{Guest, Proxmox};
use support::{Launch, Port, World, config, wait_for_ok};

use super::{CONFIG, Kubelet};

const BINARY: &str = env!("CARGO_BIN_EXE_proxmox-ccm");

/// Shakes hands with the port as if `name` led there, trusting only the cluster's CA.
fn verify(k8s: &ControlPlane, port: &Port, name: &'static str) -> Result<(), String> {
    let mut roots = RootCertStore::empty();
    let ca = CertificateDer::from_pem_file(k8s.files().path("ca.pem")).unwrap();
    roots.add(ca).unwrap();
    #[expect(deprecated, reason = "ring is the provider that the product uses")]
    let config = ClientConfig::builder().with_root_certificates(roots);
    let config = Arc::new(config.with_no_client_auth());
    let mut client = ClientConnection::new(config, name.try_into().unwrap()).unwrap();
    let shake = TcpStream::connect(port.address()).and_then(|mut it| client.complete_io(&mut it));
    shake.map(drop).map_err(|error| error.to_string())
}

#[test]
fn a_client_that_trusts_only_the_clusters_ca_connects_to_the_kubelet() {
    let as_in_production = [
        "--authorization-mode=Node",
        "--enable-admission-plugins=NodeRestriction",
    ];
    let k8s = ControlPlane::bare(&as_in_production);
    let world = World::of(BINARY, Proxmox::start(), k8s.clone());
    let controllers =
        "certificatesigningrequest-signing-controller,serviceaccount-token-controller";
    let signer = [
        "--cluster-signing-cert-file=ca.pem",
        "--cluster-signing-key-file=ca.key",
    ];
    let _manager = k8s.controller_manager(controllers, &signer);

    let launch = Launch::new(BINARY).config(config(&[world.cluster("cluster-1", &world.pve)]));
    let launch = launch.settings("certificates: {approve: true}");
    let own = format!("--kubeconfig={}", launch.files().path("kubeconfig"));
    let (launch, admin) = (launch.flag(&own), k8s.admin_kubeconfig());
    let setup = launch.run(&[
        "setup",
        "kubernetes",
        "--apply",
        "--admin-kubeconfig",
        &admin,
    ]);
    assert_eq!(setup.code, Some(0), "{setup:?}");

    let port = Port::reserve();
    let serving = format!(
        "serverTLSBootstrap: true\naddress: 127.0.0.1\nport: {}",
        port.number
    );
    let guest = Guest::vm(101, "worker-1").ipconfig(0, "ip=192.0.2.31/24");
    let kubelet = Kubelet::start_with(
        &world.pve.create(guest),
        &k8s.kubelets_kubeconfig("worker-1"),
        &CONFIG.replace("enableServer: false", &serving),
    );
    let fails_with = |name, error: &str| {
        wait_for_ok(error, || match verify(&k8s, &port, name) {
            Err(said) if said.contains(error) => Ok(()),
            other => Err(format!("{other:?}\n{}", kubelet.process.log())),
        });
    };
    fails_with("worker-1", "InternalError");

    let controller = launch.start();

    wait_for_ok("a verified connection", || {
        verify(&k8s, &port, "192.0.2.31")
    });
    assert_eq!(verify(&k8s, &port, "worker-1"), Ok(()));
    fails_with("worker-2", "not valid for name");
    controller.wait_for_log("approved certificate request");
    assert!(
        !k8s.event_reasons("worker-1")
            .contains(&"CertificatePending".into())
    );
}

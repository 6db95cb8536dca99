//! What the service says about an API server that it cannot use.

use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, Ready, Rights};
use support::proxmox::{Guest, Proxmox};
use support::{Launch, World};

use super::{command, told};
use crate::{BINARY, nobody, world};

/// Runs the `setup` command in the message, as it stands.
#[track_caller]
fn run_setup(world: &World, message: &str) {
    let message = message.replace("FILE", &world.k8s.admin_kubeconfig());
    let outcome = Launch::new(BINARY).run(&command(&message, "setup"));
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
}

#[test]
fn a_service_that_is_refused_is_let_in() {
    let world = World::of(BINARY, Proxmox::start(), ControlPlane::private());
    let k8s = &world.k8s;
    let _tokens = k8s.controller_manager("serviceaccount-token", &[]);
    let kubectl = |line: &str| {
        let outcome = k8s.kubectl(&Vec::from_iter(line.split(' ')));
        assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    };

    let expired = k8s.kubeconfig(Rights::Shipped).with_token("expired");
    let service = world.launch().kubeconfig(expired).start();
    run_setup(&world, &service.wait_for_log("rejected"));
    world.initialised(Guest::vm(101, "worker-1"));
    world.initialised(Guest::vm(102, "witness"));

    kubectl("delete role -n kube-node-lease proxmox-ccm-heartbeats");
    world.pve.destroy(101);
    k8s.set_ready("worker-1", Ready::False);
    run_setup(&world, &told(&world, "worker-1", "heartbeat"));
    k8s.wait_until_deleted("worker-1");

    let flags = ["--leader-elect-resource-name=other"];
    let launch = world.launch().flags(&flags);
    launch
        .files()
        .write("kubeconfig", service.files().read("kubeconfig"));
    let service = launch.start();
    let line = service.wait_for_log("lacks the RBAC rule");
    run_setup(&world, &line);
    service.wait_for_log("leading as");

    let launch = world.launch().rights(Rights::Without("list", "nodes"));
    let service = launch.flag("--leader-elect=false").start();
    run_setup(&world, &service.wait_for_log("lacks the RBAC rule"));
    service.wait_for_status("1 node");

    let launch = world.launch().rights(Rights::Admin);
    let controller = launch.flag("--leader-elect-resource-namespace=ccm").start();
    controller.wait_for_log("no namespace ccm for the Lease; create it");
    kubectl("create namespace ccm");
    controller.wait_for_log("leading as");
}

/// The paths of an administrator's certificate and of its key.
fn client_certificate(world: &World) -> [String; 2] {
    let [mut ca, mut own] = [(); 2].map(|()| CertificateParams::default());
    ca.distinguished_name.push(DnType::CommonName, "kubernetes");
    (own.distinguished_name).push(DnType::OrganizationName, "system:masters");
    let ca_key = KeyPair::from_pem(&world.k8s.files().read("ca.key")).unwrap();
    let key = KeyPair::generate().unwrap();
    let pem = own.signed_by(&key, &Issuer::new(ca, ca_key)).unwrap().pem();
    [("own.pem", pem), ("own.key", key.serialize_pem())]
        .map(|(name, it)| world.files.write(name, it))
}

#[test]
fn a_kubeconfig_that_is_mended_is_taken_up() {
    let world = world();
    let sound = world.k8s.kubeconfig(Rights::Shipped).text();
    let with = |part: &str, keys: Value| {
        let mut file: Value = serde_yaml::from_str(&sound).unwrap();
        let entry = file[format!("{part}s")][0][part].as_object_mut().unwrap();
        entry.extend(keys.as_object().unwrap().clone());
        file.to_string()
    };
    let server = |url: String| with("cluster", json!({"server": url}));
    let name = |name| with("cluster", json!({"tls-server-name": name}));
    let user = |keys| with("user", keys);
    let ([pem, key], other) = (
        client_certificate(&world),
        world.k8s.files().path("tls.key"),
    );
    let pair = |key: &str| user(json!({"client-certificate": pem, "client-key": key}));
    let cut = user(json!({"client-certificate": pem, "client-key-data": "LS0tL"}));

    for (broken, words, mended) in [
        (
            server(format!("https://{}", nobody())),
            "server is its address",
            &sound,
        ),
        (
            name("elsewhere"),
            "as tls-server-name: 127.0.0.1, localhost",
            &name("localhost"),
        ),
        (name("localhost:6443"), "with no port", &name("localhost")),
        (
            user(json!({"client-certificate": pem})),
            "add the other",
            &pair(&key),
        ),
        (pair("/absent"), "check its path", &pair(&key)),
        (pair(&other), "belong together", &pair(&key)),
        (cut, "copy it again", &pair(&key)),
    ] {
        let launch = world.launch().flag("--leader-elect=false");
        launch.files().write("kubeconfig", broken);
        let controller = launch.start();
        controller.wait_for_log(words);

        controller.files().write("kubeconfig", mended);

        let name = format!("worker-{}", world.k8s.nodes().len());
        world.initialised(Guest::vm(100 + world.k8s.nodes().len() as u32, &name));
    }
}

//! Certificates in the kubeconfig: what kubectl takes, what runs out, and a CA that has changed.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, DnType, Issuer, KeyPair};
use serde_json::{Value, json};
use support::kubernetes::{ControlPlane, Rights, Tunnel};
use support::proxmox::Guest;
use support::{Launch, World, wait_until};

use crate::{BINARY, world};

fn kubeconfig(world: &World, mut cluster: Value, user: &Value) -> String {
    cluster["server"] = json!(world.k8s.url());
    let file = json!({
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u"}}],
        "clusters": [{"name": "k", "cluster": cluster}],
        "users": [{"name": "u", "user": user}],
    });
    file.to_string()
}

fn trusting(world: &World, file: &str) -> Value {
    json!({"certificate-authority": world.k8s.files().path(file)})
}

/// As MicroK8s makes it: signed with no extensions.
fn version_1_user(world: &World) -> Value {
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        let command = command
            .current_dir(world.files.root())
            .args(arguments.split(' '));
        let output = command.output().expect("openssl");
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let [ca, key] = ["ca.pem", "ca.key"].map(|name| world.k8s.files().path(name));
    openssl(
        "req -newkey rsa:2048 -nodes -subj /CN=admin/O=system:masters -keyout v1.key -out v1.csr",
    );
    openssl(&format!(
        "x509 -req -in v1.csr -CA {ca} -CAkey {key} -set_serial 1 -out v1.pem"
    ));
    let text = openssl("x509 -in v1.pem -noout -text");
    assert!(
        text.contains("Version: 1"),
        "this openssl makes no version 1"
    );
    json!({"client-certificate": world.files.path("v1.pem"), "client-key": world.files.path("v1.key")})
}

#[test]
fn the_certificates_and_empty_fields_that_kubectl_takes_log_in() {
    let world = world();
    let token = world.k8s.kubeconfig(Rights::Shipped).token;
    let (ca, user) = (trusting(&world, "ca.pem"), json!({"token": token}));
    let mut empty_name = ca.clone();
    empty_name["tls-server-name"] = json!("");
    let empty_fields = json!({
        "token": token, "tokenFile": "", "client-certificate": "", "client-key": "",
        "username": "", "password": "", "as": "",
    });
    let no_cas = world.files.write("no-cas", "");
    for (cluster, user) in [
        (ca.clone(), &version_1_user(&world)),
        (trusting(&world, "tls.pem"), &user),
        (
            json!({"insecure-skip-tls-verify": true, "certificate-authority": ""}),
            &user,
        ),
        (empty_name, &user),
        (ca, &empty_fields),
    ] {
        let text = kubeconfig(&world, cluster, user);
        let launch = world
            .launch()
            .env("SSL_CERT_FILE", &no_cas)
            .env("SSL_CERT_DIR", &no_cas);
        launch.files().write("kubeconfig", &text);
        let outcome = launch.run(&["status", "-o", "json"]);
        assert_eq!(outcome.code, Some(0), "{text}\n{outcome:#?}");
    }
}

#[test]
fn a_relative_exec_plugin_is_run_again_when_its_certificate_runs_out() {
    let world = world();
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "kubernetes");
    let ca = Issuer::new(
        ca,
        KeyPair::from_pem(&world.k8s.files().read("ca.key")).unwrap(),
    );
    let version = "client.authentication.k8s.io/v1";
    let offer = |until: SystemTime| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        params
            .distinguished_name
            .push(DnType::OrganizationName, "system:masters");
        params.not_after = until.into();
        let pem = params.signed_by(&key, &ca).unwrap().pem();
        let status = json!({"clientCertificateData": pem, "clientKeyData": key.serialize_pem()});
        let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        world.files.write("credential", credential.to_string());
    };
    let plugin = format!(
        "#!/bin/sh\nexec /bin/cat {}\n",
        world.files.path("credential")
    );
    let plugin = world.files.write("plugin", plugin);
    std::fs::set_permissions(plugin, PermissionsExt::from_mode(0o700)).unwrap();
    let user =
        json!({"exec": {"apiVersion": version, "command": "./plugin", "interactiveMode": "Never"}});
    // Not in the folder that the controller runs in.
    let path = world.files.write(
        "kubeconfig",
        kubeconfig(&world, trusting(&world, "ca.pem"), &user),
    );
    let config = world.launch().files().read("config.yaml");

    let end = SystemTime::now() + Duration::from_secs(20);
    offer(end);
    let controller = Launch::new(BINARY)
        .config(config)
        .env("KUBECONFIG", &path)
        .start();
    world.k8s.wait_for_leader();
    offer(end + Duration::from_secs(3600));
    wait_until("the end", || {
        SystemTime::now() > end + Duration::from_secs(1)
    });

    world.initialised(Guest::vm(101, "worker-1"));
    assert_eq!(controller.log_lines_with("WARN"), [""; 0]);
}

#[test]
fn a_cluster_rebuilt_with_a_new_ca_is_named_and_the_remedy_cures_it() {
    let world = world();
    let rebuilt = ControlPlane::private();
    let _tokens = rebuilt.controller_manager("serviceaccount-token", &[]);
    let port = support::Port::reserve();
    let url = format!("https://{}", port.address());
    let launch = || {
        world
            .launch()
            .kubeconfig(world.k8s.kubeconfig(Rights::Shipped).at(&url))
    };
    let controller = launch().start();
    controller.wait_for_log("is unreachable");

    let _tunnel = Tunnel::on(&port.address(), &rebuilt);

    let line = controller.wait_for_log("the cluster's CA has changed");
    controller.wait_for_status("certificate is not trusted");
    let checked = launch().run(&["check", "--output=json"]).stdout;
    assert!(
        checked.contains("the cluster's CA has changed"),
        "{checked}"
    );

    let admin = rebuilt.kubeconfig(Rights::Admin).at(&url).text();
    let remedy = line.split('`').nth(1).unwrap();
    let remedy = remedy.replace("FILE", &world.files.write("admin.conf", admin));
    let remedy: Vec<_> = remedy.split(' ').skip(1).collect();
    let path = format!("--kubeconfig={}", controller.files().path("kubeconfig"));
    let outcome = Launch::new(BINARY).flag(&path).run(&remedy);
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    rebuilt.join(&world.boot(Guest::vm(101, "worker-1")));
    rebuilt.wait_until_initialised("worker-1");
}

#[test]
fn a_kubeconfig_without_a_ca_is_told_so_and_not_that_the_ca_has_changed() {
    let world = world();
    let launch = world.launch();
    let text = kubeconfig(&world, json!({}), &json!({"token": "any"}));
    launch.files().write("kubeconfig", text);
    let said = launch.run(&["status"]).stderr;
    assert!(said.contains("names no CA"), "{said}");
    assert!(!said.contains("changed"), "{said}");
}

#[test]
fn a_secret_that_is_pasted_where_a_path_belongs_is_not_repeated() {
    const SECRET: &str = "abcdef.0123456789abcdef";
    let world = world();
    let config = world.launch().files().read("config.yaml");
    let pasted = |key: &str| json!({key: SECRET});
    let user = |key| kubeconfig(&world, json!({}), &pasted(key));
    let of_ca = kubeconfig(&world, pasted("certificate-authority"), &json!({}));
    let file = |name, text| (world.files.write(name, text), name);
    for (variable, cause) in [
        file("tokenFile", user("tokenFile")),
        file("client-key", user("client-key")),
        file("client-certificate", user("client-certificate")),
        file("certificate-authority", of_ca),
        (user("token"), "a file's content"),
    ] {
        let launch = Launch::new(BINARY).config(config.clone());
        let launch = launch.env("KUBECONFIG", &variable);
        let outcomes = [&["check", "-o", "json"][..], &["status"]].map(|it| launch.run(it));
        let daemon = launch.start();
        daemon.wait_for_log(cause);
        let said = format!("{outcomes:?} {}", daemon.log());
        assert!(!said.contains(SECRET), "{said}");
    }
}

//! The config and the kubeconfig, as people really write them.

use std::os::unix::fs::PermissionsExt;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};
use support::Launch;
use support::kubernetes::Rights;

use super::Report;
use crate::{BINARY, nobody, world};

const SECRET: &str = "hunter2hunter2";

fn config() -> String {
    let url = format!("https://{}", nobody());
    support::config(&[
        json!({"region": "lab", "url": url, "token_id": "a@pve!b", "token_secret": SECRET}),
    ])
}

fn kubeconfig(user: &Value) -> String {
    let nobody = nobody();
    format!(
        "current-context: c
contexts:
  - {{name: c, context: {{cluster: k, user: u}}}}
clusters:
  - {{name: k, cluster: {{server: 'https://{nobody}', insecure-skip-tls-verify: true}}}}
users:
  - name: u
    user: {user}
"
    )
}

fn launch(kubeconfig: &str) -> Launch {
    let launch = Launch::new(BINARY).config(config());
    launch.files().write("kubeconfig", kubeconfig);
    launch.flag("--kubeconfig=kubeconfig")
}

#[track_caller]
fn offline(launch: &Launch) -> Report {
    let report = Report::of(launch, &["--offline"]);
    assert!(!format!("{report:?}").contains(SECRET), "{report:#?}");
    report
}

/// A user with a certificate that ends in `year`.
fn certified(year: i32) -> Value {
    let key = rcgen::KeyPair::generate().unwrap();
    let mut params = rcgen::CertificateParams::new(["user".to_owned()]).unwrap();
    params.not_after = rcgen::date_time_ymd(year, 1, 1);
    let der = params.self_signed(&key).unwrap().der().to_vec();
    let body = BASE64_STANDARD.encode(der);
    let pem = format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    json!({
        "client-certificate-data": BASE64_STANDARD.encode(pem),
        "client-key-data": BASE64_STANDARD.encode(key.serialize_pem()),
    })
}

#[test]
fn offline_asks_nobody() {
    let world = world();
    let proxy = world.proxy();
    let report = offline(&world.launch().through(&proxy));
    assert_eq!((report.code, report.problems("")), (Some(0), vec![]));
    assert_eq!((world.pve.log().count(""), proxy.requests()), (0, vec![]));
}

#[test]
fn offline_runs_no_exec_plugin() {
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/false"});
    let launch = launch(&kubeconfig(&json!({"exec": exec})));
    assert_eq!(offline(&launch).problems(""), [""; 0]);
    assert_eq!(
        Report::of(&launch, &[]).problems("kube"),
        ["failure kubeconfig.file"]
    );
}

#[test]
fn a_bad_config_is_status_2_and_still_json() {
    let launch = launch(&kubeconfig(&json!({}))).config("clusters: []");
    for flags in [&["--offline"][..], &[]] {
        let report = Report::of(&launch, flags);
        assert_eq!(report.code, Some(2));
        assert_eq!(report.problems(""), ["failure config.file"]);
    }
}

#[test]
fn a_kubeconfig_that_is_yet_to_come_is_a_warning_only_offline() {
    let launch = Launch::new(BINARY)
        .config(config())
        .flag("--kubeconfig=later");
    let outcome = launch.run(&["check", "--offline", "-o", "json"]);
    let report: Value = serde_json::from_str(&outcome.stdout).unwrap();
    let remedy = report["findings"][1]["remedy"].as_str().unwrap();
    assert!(
        remedy.contains("setup kubernetes") && remedy.contains("/later"),
        "{remedy}"
    );
    let expected = json!({
        "check": "kubeconfig.file",
        "level": "warning",
        "subject": "later",
        "message": "the kubeconfig later does not exist yet",
        "remedy": remedy,
    });
    assert_eq!(
        (outcome.code, &report["level"]),
        (Some(0), &json!("warning"))
    );
    assert_eq!(report["findings"][1], expected);
    assert_eq!(
        Report::of(&launch, &[]).problems("kube"),
        ["failure kubeconfig.file"]
    );

    launch.files().write("later", "\n");
    offline(&launch).assert_says("kubeconfig.file", "later is empty");
}

#[test]
fn unknown_keys_and_exposed_secrets_are_warnings() {
    let launch = launch(&kubeconfig(&json!({}))).settings("features: {adopt_node: true}");
    for file in ["config.yaml", "kubeconfig"] {
        let mode = PermissionsExt::from_mode(0o644);
        std::fs::set_permissions(launch.files().path(file), mode).unwrap();
    }
    let report = offline(&launch);
    let expected = [
        "warning config.file",
        "warning config.mode",
        "warning kubeconfig.mode",
    ];
    assert_eq!(report.problems(""), expected);
    assert_eq!(report.code, Some(0));
}

#[test]
fn a_broken_kubeconfig_fails_with_the_cause_and_is_never_quoted() {
    let good = kubeconfig(&json!({"token": SECRET}));
    let mut foreign_key = certified(2999);
    foreign_key["client-key-data"] = certified(2999)["client-key-data"].take();
    let mut pasted_key = certified(2999);
    pasted_key["client-key-data"] = json!(format!("-----{SECRET}"));
    for (text, cause) in [
        (
            good.replace("\"}", "\""),
            "not a valid kubeconfig near line",
        ),
        (
            kubeconfig(&json!(SECRET)),
            "not a valid kubeconfig near line 8",
        ),
        (
            format!("```yaml\n{good}```\n"),
            "not a valid kubeconfig near line",
        ),
        (
            good.replace("    user", "\tuser"),
            "not a valid kubeconfig near line 7",
        ),
        (good.replace("name: u", "name:\u{a0}u"), "a no-break space"),
        (good.replace("user: u", "user:\u{a0}u"), "none of its users"),
        (good.replace("name: c", "name: d"), "none of its contexts"),
        (good.replace("name: k", "name: d"), "none of its clusters"),
        (good.replace("name: u", "name: d"), "none of its users"),
        (
            good.replace("", "\0").split_off(1),
            "save the file as UTF-8",
        ),
        ("kind: Config".into(), "it has no contexts"),
        (
            good.replace(
                "server:",
                &format!("proxy-url: 'http://{}', server:", nobody()),
            ),
            "proxy-url",
        ),
        (
            good.replace("server:", "certificate-authority-data: '!', server:"),
            "not base64",
        ),
        (
            kubeconfig(&json!({"tokenFile": "absent"})),
            "tokenFile: there is no such file",
        ),
        (kubeconfig(&foreign_key), "belong together"),
        (kubeconfig(&pasted_key), "key is not base64"),
    ] {
        let report = offline(&launch(&text));
        report.assert_says("kubeconfig.file", cause);
        assert_eq!(report.problems(""), ["failure kubeconfig.file"]);
        assert_eq!(report.code, Some(1));
    }
}

#[test]
fn what_kubectl_takes_logs_in_whatever_the_proxy_variable_says() {
    let world = world();
    let own = world.k8s.kubeconfig(Rights::Shipped);
    let (text, token) = (own.text(), format!("token: {}", own.token));
    let token_file = world.files.write("token", format!("{}\r\n", own.token));
    for (text, proxy) in [
        (
            text.replace(&token, &format!("tokenFile: {token_file}")),
            "",
        ),
        (text.replace("token: ", "token: |\n        "), ""),
        (
            text.replace("-data: LS0t", "-data: |\n        LS0t\n        "),
            "",
        ),
        (
            text.replace("token: ", "client-key-data: ''\n      token: "),
            "",
        ),
        (format!("\u{feff}{}", text.replace('\n', "\r\n")), ""),
        (text.replace("current-context: test\n", ""), ""),
        (text.clone(), &format!("http://{}", nobody())),
        (text.clone(), "not a URL"),
    ] {
        let launch = world.launch().env("HTTPS_PROXY", proxy);
        launch.files().write("kubeconfig", &text);
        let outcome = launch.run(&["status", "-o", "json"]);
        assert!(outcome.stdout.contains("\"nodes\": []"), "{proxy}\n{text}");
    }
}

#[test]
fn credentials_that_expire_soon_are_a_warning() {
    let jwt = |days: i64| {
        let claims = json!({"exp": jiff::Timestamp::now().as_second() + days * 86400});
        let claims = BASE64_URL_SAFE_NO_PAD.encode(claims.to_string());
        json!({"token": format!("e30.{claims}.{SECRET}")})
    };
    for (user, said) in [
        (jwt(29), "the token in kubeconfig expires on"),
        (
            certified(2020),
            "certificate in kubeconfig expired on 2020-01-01",
        ),
    ] {
        let report = offline(&launch(&kubeconfig(&user)));
        assert_eq!(report.problems(""), ["warning kubeconfig.expiry"]);
        report.assert_says("kubeconfig.expiry", said);
    }
    for user in [jwt(31), certified(2999)] {
        assert_eq!(offline(&launch(&kubeconfig(&user))).problems(""), [""; 0]);
    }
}

#[test]
fn a_token_file_that_others_can_read_is_a_warning() {
    let launch = launch(&kubeconfig(&json!({"tokenFile": "token"})));
    let path = launch.files().write("token", SECRET);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    let report = offline(&launch);
    assert_eq!(report.problems(""), ["warning kubeconfig.mode"]);
    report.assert_says("kubeconfig.mode", "token holds a secret");
}

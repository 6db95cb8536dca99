//! Credentials and certificates.

mod openssl;

use proxmox_ccm::model::Proxmox as _;
use serde_json::json;
use support::proxmox::{Fault, PASSWORD, USER};

use super::*;

const LOGIN: &str = "/access/ticket";
const LISTING: &str = "/cluster/resources";

fn with_password(pve: &Proxmox, password: &str) -> Client {
    let (username, password) = (USER.into(), Secret::new(password));
    client_for(Cluster {
        credentials: Credentials::Password { username, password },
        ..cluster(pve)
    })
}

fn trusting(pve: &Proxmox, trust: Trust) -> Result<(), Failure> {
    client_for(Cluster {
        trust,
        ..cluster(pve)
    })
    .listing(false)
    .map(drop)
}

fn pin(fingerprint: &str) -> Trust {
    let bytes = fingerprint
        .split(':')
        .map(|pair| u8::from_str_radix(pair, 16).unwrap());
    let pin = bytes.collect::<Vec<_>>().try_into().unwrap();
    Trust::Own {
        roots: Vec::new(),
        fingerprints: vec![pin],
    }
}

#[test]
fn a_ticket_is_reused_and_renewed_once_when_rejected() {
    let pve = start(Proxmox::builder());
    let client = with_password(&pve, PASSWORD);
    client.listing(false).unwrap();
    client.listing(false).unwrap();
    assert_eq!(asked(&pve), [LOGIN, LISTING, LISTING]);

    pve.advance(Duration::from_secs(3 * 3600));
    client.listing(false).unwrap();
    assert_eq!(asked(&pve), [LISTING, LOGIN, LISTING]);

    pve.inject(Fault::body(401, "").on(LISTING));
    assert_eq!(kind(client.listing(false)), Some(FailureKind::Rejected));
    assert_eq!(asked(&pve), [LISTING, LOGIN, LISTING]);
}

#[test]
fn a_wrong_password_is_tried_once_a_call() {
    let pve = start(Proxmox::builder());
    assert_eq!(
        words(with_password(&pve, "wrong").listing(false)),
        "the credentials were rejected (401); check the password of kubernetes@pve, and that the \
         user is enabled"
    );
    assert_eq!(asked(&pve), [LOGIN]);
}

#[test]
fn a_hanging_login_holds_up_no_other_call() {
    let pve = start(Proxmox::builder());
    let client = with_password(&pve, PASSWORD);
    let gate = support::proxmox::Gate::default();
    pve.inject(Fault::hold(&gate).on(LOGIN).times(1));
    std::thread::scope(|scope| {
        let held = scope.spawn(|| kind(client.listing(false)));
        gate.wait_for(1);
        assert_eq!(kind(client.config(&vm("pve1", 101))), None);
        gate.release();
        assert_eq!(held.join().unwrap(), None);
    });
}

#[test]
fn an_echoed_secret_stays_out_of_the_message() {
    let pve = start(Proxmox::builder());
    for (padding, end) in [(0, "*** [2J"), (240, "*** [2J"), (9000, "xxx")] {
        let message = format!("{}{TOKEN_SECRET}\u{1b}[2J", "x".repeat(padding));
        pve.inject(Fault::body(500, json!({ "message": message }).to_string()).times(1));
        let said = words(client(&pve).listing(false));
        assert!(
            said.contains(&format!("{end};")) && said.len() < 400,
            "{said}"
        );
    }
    pve.inject(Fault::json(json!({ "data": TOKEN_SECRET })));
    assert!(!words(client(&pve).listing(false)).contains(TOKEN_SECRET));
}

#[test]
fn a_pin_or_insecure_accepts_a_certificate_whatever_its_issuer_and_name() {
    let pve = start(Proxmox::builder());
    pve.custom_certificate("pve1", &["elsewhere.example"]);
    assert_eq!(trusting(&pve, pin(&pve.fingerprint("pve1"))), Ok(()));
    assert_eq!(trusting(&pve, Trust::Insecure), Ok(()));
}

#[test]
fn a_refused_certificate_gets_no_request_and_the_message_names_the_setting() {
    let (pve, other) = (start(Proxmox::builder()), Proxmox::start());
    pve.reissue_certificate("pve1", &["pve1.example", "192.0.2.11"]);
    for (trust, remedy) in [
        (Trust::System, "set `ca_file`"),
        (ca(&other.ca_pem()), "set `ca_file`"),
        (pin(&pve.fingerprint("pve2")), "add it to `fingerprints`"),
        (
            ca(&pve.ca_pem()),
            "one of its names in the URL (pve1.example, 192.0.2.11)",
        ),
    ] {
        let failure = trusting(&pve, trust).unwrap_err();
        let (kind, message) = (failure.kind, failure.to_string());
        assert_eq!(kind, FailureKind::Tls);
        assert!(message.contains(remedy), "{message}");
        assert!(message.ends_with(&pve.fingerprint("pve1")), "{message}");
    }
    assert_eq!(pve.log().count(""), 0);
}

#[test]
fn a_url_tells_its_version_certificate_and_privileges() {
    let pve = start(Proxmox::builder());
    let client = client_at(
        &pve,
        vec![pve.endpoint("pve2").url().replace("127.0.0.1", "localhost")],
    );

    let (version, certificate) = client.version().unwrap();
    let certificate = certificate.unwrap();
    assert!(version.starts_with("9."), "{version}");
    assert_eq!(certificate.fingerprint, pve.fingerprint("pve2"));
    let year = jiff::Timestamp::now()
        .to_zoned(jiff::tz::TimeZone::UTC)
        .year();
    let expires = format!("{}-01-01T00:00:00Z", year + 2);
    assert_eq!(certificate.expires, expires.parse().ok());
    assert_eq!(
        json!(client.privileges().unwrap()["/"]),
        json!(["Sys.Audit", "VM.Audit"])
    );
}

#[test]
fn credentials_expire_with_the_token_or_its_user_whichever_is_first() {
    let pve = start(Proxmox::builder());
    for (user, token, expected) in [(0, 0, None), (0, 7, Some(7)), (5, 7, Some(5))] {
        let tokens =
            json!([{"tokenid": "other", "expire": 1}, {"tokenid": "ccm", "expire": token}]);
        let users = json!([{"userid": "root@pam", "expire": 2}, {"userid": USER, "expire": user, "tokens": tokens}]);
        pve.inject(
            Fault::json(json!({ "data": users }))
                .on("/access/users?full=1")
                .times(1),
        );
        let expires = client(&pve).credentials_expire().unwrap();
        assert_eq!(expires.map(|time| time.as_second()), expected);
    }
}

#[test]
fn a_request_names_us_in_its_user_agent() {
    use std::io::BufRead;
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/api2/json", listener.local_addr().unwrap());
    let client = client_at(&start(Proxmox::builder()), vec![url]);
    let caller = std::thread::spawn(move || drop(client.listing(false)));
    let lines = std::io::BufReader::new(listener.accept().unwrap().0).lines();
    let mut head = lines
        .map(Result::unwrap)
        .take_while(|line| !line.is_empty());
    assert!(head.any(|line| line.to_lowercase().starts_with("user-agent: proxmox-ccm/")));
    drop(head);
    caller.join().unwrap();
}

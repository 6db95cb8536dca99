//! Certificates, connections, balancers, faults and the log.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Instant;

use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::*;

/// What a client sees that sends one request to `pve1` and reads until the connection ends.
struct Exchange {
    text: String,
    end: Result<(), ErrorKind>,
    fingerprint: String,
}

fn exchange(pve: &Proxmox, server_name: &'static str, path: &str, token: &str) -> Exchange {
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(pve.ca_pem().as_bytes()).unwrap())
        .unwrap();
    let config = rustls::ClientConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let tls = rustls::ClientConnection::new(config.into(), server_name.try_into().unwrap());
    let socket = TcpStream::connect(pve.endpoint("pve1").address()).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut stream = rustls::StreamOwned::new(tls.unwrap(), socket);
    let credential = format!("Authorization: PVEAPIToken={TOKEN_ID}={token}");
    write!(
        stream,
        "GET /api2/json{path} HTTP/1.1\r\n{credential}\r\n\r\n"
    )
    .unwrap();
    let mut bytes = Vec::new();
    let end = stream.read_to_end(&mut bytes);
    Exchange {
        text: String::from_utf8(bytes).unwrap(),
        end: end.map(drop).map_err(|error| error.kind()),
        fingerprint: colon_pairs(&sha256_hex(&stream.conn.peer_certificates().unwrap()[0])),
    }
}

#[test]
fn version_7_has_its_message_in_the_status_line_and_closes_abruptly() {
    let pve = quick().profile(Profile::Pve7).start();
    let seen = exchange(&pve, "pve1", "/x", TOKEN_SECRET);
    assert!(
        seen.text
            .starts_with("HTTP/1.1 501 Method 'GET /x' not implemented\r\n")
    );
    assert!(seen.text.ends_with("\r\n\r\n{\"data\":null}"));
    assert_eq!(seen.end, Err(ErrorKind::UnexpectedEof));
}

#[test]
fn a_401_comes_late_and_has_no_length() {
    let (pve, start) = (Proxmox::start(), Instant::now());
    let seen = exchange(&pve, "localhost", "/version", "wrong");
    let head = "HTTP/1.1 401 Authentication failed!\r\nServer: pve-api-daemon/3.0\r\n";
    assert_eq!(seen.text, format!("{head}Connection: close\r\n\r\n"));
    assert!(start.elapsed() >= Duration::from_secs(3));
}

#[test]
fn a_connection_ends_when_idle() {
    let seen = exchange(&quick().start(), "pve1.example", "/version", TOKEN_SECRET);
    assert!(seen.text.contains("Connection: Keep-Alive"));
    assert_eq!(seen.end, Ok(()));
}

#[test]
fn a_connection_ends_after_100_requests_or_an_error() {
    let (pve, client) = lab(quick());
    for path in ["/version"; 101].into_iter().chain(["/x", "/version"]) {
        client.get(path);
    }
    let requests = pve.log().requests();
    let connections = requests.chunk_by(|a, b| a.connection == b.connection);
    assert_eq!(Vec::from_iter(connections.map(<[_]>::len)), [100, 2, 1]);
}

#[test]
fn a_certificate_is_good_only_for_its_names_and_its_ca() {
    let (pve, client) = lab(quick().certificate_names(&["10.0.2.100"]));
    let seen = exchange(&pve, "10.0.2.100", "/x", TOKEN_SECRET);
    assert_eq!(seen.fingerprint, pve.fingerprint("pve1"));
    let refusal = || client.try_get("/version").unwrap_err().to_string();
    pve.reissue_certificate("pve1", &["elsewhere.example"]);
    assert!(refusal().contains("not valid for name"), "{}", refusal());
    let other_ca = pve.custom_certificate("pve1", &["127.0.0.1"]);
    assert!(refusal().contains("UnknownIssuer"), "{}", refusal());
    assert_eq!(
        Client::new(&other_ca, pve.endpoint("pve1")).status("/version"),
        200
    );
}

#[test]
fn a_refusing_endpoint_comes_back_on_its_port() {
    let (pve, client) = lab(quick());
    let endpoint = pve.endpoint("pve1");
    endpoint.refuse();
    let refusal = TcpStream::connect(endpoint.address()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::ConnectionRefused);
    endpoint.listen();
    assert_eq!(client.status("/version"), 200);
}

#[test]
fn balancers_rotate_by_connection_or_by_request() {
    let (pve, _) = lab(quick());
    pve.cut_off("pve1");
    let flags = |endpoint: Endpoint| {
        let [a, b] = [(); 2].map(|()| Client::new(&pve.ca_pem(), &endpoint));
        json!([a.quorum(), a.quorum(), b.quorum(), b.quorum()])
    };
    assert_eq!(
        flags(pve.tcp_balancer(&["pve1", "pve2"])),
        json!([0, 0, 1, 1])
    );
    assert_eq!(
        flags(pve.http_balancer(&["pve1", "pve2"])),
        json!([0, 1, 0, 1])
    );
}

#[test]
fn a_url_can_come_to_lead_to_another_cluster() {
    let (pve, client) = lab(quick());
    let other = quick().name("elsewhere").start();
    pve.endpoint("pve1").point_at(&other);
    assert_eq!(client.data("/cluster/status")[0]["name"], "elsewhere");
    assert_eq!(client.data("/cluster/nextid?vmid=101"), "101");
}

#[test]
fn a_fault_strikes_only_its_endpoint_path_and_turns() {
    let (pve, client) = lab(quick());
    let fault = Fault::status(503, "not found")
        .on("/config")
        .skip(1)
        .times(1);
    pve.endpoint("pve1").inject(fault);
    assert_eq!(Client::of(&pve, "pve2").status(CONFIG), 200);
    let paths = [CONFIG, LISTING, CONFIG, CONFIG];
    assert_eq!(paths.map(|path| client.status(path)), [200, 200, 503, 200]);
}

#[test]
fn broken_replies_reach_the_client_broken() {
    let (pve, client) = lab(quick());
    let reply = |fault: Fault| {
        pve.inject(fault.times(1));
        client.try_get(LISTING).ok().map(|(_, body)| body)
    };
    assert_eq!(reply(Fault::cut_short()), None);
    assert_eq!(reply(Fault::disconnect()), None);
    assert_eq!(reply(Fault::huge(1 << 20)).unwrap().len(), (1 << 20) + 11);
    assert!(
        reply(Fault::login_page())
            .unwrap()
            .starts_with("<!DOCTYPE html>")
    );
    assert!(
        reply(Fault::loose_json())
            .unwrap()
            .contains(r#""vmid":"101""#)
    );
}

#[test]
fn a_hanging_request_ends_on_healing() {
    let (pve, client) = lab(quick());
    pve.inject(Fault::hang());
    let hanging = thread::spawn(move || client.try_get(LISTING));
    pve.log().wait_until(|requests| requests.len() == 1);
    pve.heal();
    assert!(matches!(hanging.join().unwrap(), Err(ureq::Error::Io(_))));
}

#[test]
fn a_held_request_sees_later_changes_and_a_held_reply_does_not() {
    let (pve, _) = lab(quick());
    let gate = pve.endpoint("pve1").hold("/config");
    pve.endpoint("pve3").inject(Fault::hold_reply(&gate));
    let calls = ["pve1", "pve3"].map(|host| {
        let client = Client::of(&pve, host);
        thread::spawn(move || client.status(CONFIG))
    });
    gate.wait_for(2);
    pve.destroy(101);
    gate.release();
    assert_eq!(calls.map(|call| call.join().unwrap()), [500, 200]);

    let hosts = ["pve1", "pve2", "pve3"];
    assert_eq!(hosts.map(|host| pve.peak_in_flight(host)), [0, 2, 0]);
    assert_eq!(
        hosts.map(|host| pve.endpoint(host).peak_in_flight()),
        [1, 0, 1]
    );
    assert_eq!(pve.log().paths(), [CONFIG, CONFIG]);
}

#[test]
fn dropping_the_cluster_ends_its_requests() {
    let (pve, client) = lab(quick());
    let gate = pve.hold("");
    let held = thread::spawn(move || client.try_get(LISTING));
    gate.wait_for(1);
    drop(pve);
    assert!(matches!(held.join().unwrap(), Err(ureq::Error::Io(_))));
}

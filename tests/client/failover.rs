//! Which of a region's URLs is asked.

use proxmox_ccm::model::Proxmox as _;
use support::proxmox::Fault;

use super::*;

/// The hosts that were asked since the last call.
fn hosts_asked(pve: &Proxmox) -> Vec<String> {
    let mut hosts: Vec<_> = pve.log().requests().into_iter().map(|r| r.host).collect();
    pve.log().clear();
    hosts.dedup();
    hosts
}

#[test]
fn a_hanging_url_is_waited_for_once() {
    let pve = start(Proxmox::builder());
    pve.endpoint("pve1").inject(Fault::hang());
    let client = client_at(&pve, pve.urls());
    assert_eq!(
        *client.listing(false).unwrap().membership.url,
        pve.urls()[1]
    );
    assert_eq!(hosts_asked(&pve), ["pve1", "pve2"]);

    client.retry_failed_url();
    client.listing(true).unwrap();
    client.config(&vm("pve1", 101)).unwrap();
    assert_eq!(hosts_asked(&pve), ["pve2"]);
}

#[test]
fn a_failed_url_returns_through_the_background_and_does_not_take_over() {
    let pve = start(Proxmox::builder());
    let client = client_at(&pve, pve.urls()[..2].into());
    pve.endpoint("pve1").inject(Fault::login_page().times(1));
    client.listing(false).unwrap();
    pve.cut_off("pve2");
    assert!(!client.listing(true).unwrap().has_quorum());
    assert_eq!(hosts_asked(&pve), ["pve1", "pve2"]);

    pve.rejoin("pve2");
    support::wait_until("the failed URL's turn", || {
        client.retry_failed_url();
        pve.log().count("") > 0
    });
    client.retry_failed_url();
    assert_eq!(pve.log().count(""), 1);
    client.listing(false).unwrap();
    assert_eq!(hosts_asked(&pve), ["pve1", "pve2"]);

    pve.cut_off("pve2");
    assert_eq!(*client.listing(true).unwrap().membership.url, pve.url());
}

#[test]
fn a_url_without_quorum_yields_to_one_that_has_it() {
    type Split = fn(&Proxmox);
    let splits: [Split; 3] = [
        |pve| pve.cut_off("pve1"),
        |pve| pve.cut_off_looking_standalone("pve1"),
        |pve| {
            pve.only_vm_audit();
            pve.cut_off_looking_standalone("pve1");
        },
    ];
    for split in splits {
        let pve = start(Proxmox::builder());
        split(&pve);
        for ask_quorum in [false, true] {
            let listing = client_at(&pve, pve.urls()).listing(ask_quorum).unwrap();
            assert_eq!(*listing.membership.url, pve.urls()[1]);
        }
    }
}

#[test]
fn with_no_quorum_anywhere_the_first_answer_is_given() {
    let pve = start(Proxmox::builder());
    pve.kill("pve1");
    pve.cut_off("pve2");
    let listing = client_at(&pve, pve.urls()).listing(true).unwrap();
    assert_eq!(
        (&*listing.membership.url, listing.has_quorum()),
        (&*pve.urls()[1], false)
    );
}

#[test]
fn when_every_url_has_failed_the_message_holds_still_and_any_may_return() {
    let pve = start(Proxmox::builder());
    let client = client_at(&pve, pve.urls());
    pve.endpoint("pve1").refuse();
    pve.endpoint("pve3").refuse();
    pve.revoke_token(TOKEN_ID);
    let failure = client.listing(false).unwrap_err();
    assert_eq!(failure.kind, FailureKind::Rejected);
    assert_eq!(client.listing(false), Err(failure));

    pve.restore_rights();
    assert_eq!(
        *client.listing(false).unwrap().membership.url,
        pve.urls()[1]
    );
}

#[test]
fn a_guest_call_that_times_out_leaves_the_url_in_use() {
    let pve = start(Proxmox::builder());
    pve.inject(Fault::hang().on("/nodes/"));
    let client = client_at(&pve, pve.urls());
    assert_eq!(
        kind(client.config(&vm("pve1", 101))),
        Some(FailureKind::Unreachable)
    );
    client.listing(false).unwrap();
    assert_eq!(hosts_asked(&pve), ["pve1"]);
}

#[test]
fn a_host_that_its_cluster_cannot_reach_is_named_with_the_cure() {
    let pve = start(Proxmox::builder());
    let refusal = "HTTP/1.1 596 tls_process_server_certificate: certificate verify failed\r\n\r\n";
    pve.inject(Fault::raw(refusal).on("/nodes/pve3/"));
    let failure = client(&pve).config(&vm("pve3", 101)).unwrap_err();
    assert!(
        failure
            .to_string()
            .contains("on pve3, run `pvecm updatecerts"),
        "{failure}"
    );
}

#[test]
fn an_isolated_host_is_heard_at_its_own_url_while_the_others_still_try() {
    let pve = start(Proxmox::builder());
    pve.migrate(101, "pve3");
    pve.isolate("pve3");
    let ask = |urls: &[String]| {
        let status = client_at(&pve, urls.into()).status_at_every_url(&vm("pve3", 101));
        status.map(|it| it.running).map_err(|it| it.kind)
    };
    assert_eq!(ask(&pve.urls()[..2]), Err(FailureKind::Unreachable));

    // No answer comes until every URL has been asked.
    let gate = pve.hold("/status/current");
    std::thread::scope(|scope| {
        let answer = scope.spawn(|| ask(&pve.urls()));
        gate.wait_for(3);
        gate.release();
        assert_eq!(answer.join().unwrap(), Ok(true));
    });
    pve.stop(101);
    assert_eq!(ask(&pve.urls()), Ok(false));
}

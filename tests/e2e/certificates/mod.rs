//! Kubelets' serving certificates. `src/plan/certificates` tests each rule by itself.

mod approved;
mod commands;
mod pending;

use support::kubernetes::{Rights, SigningRequest};
use support::proxmox::Guest;
use support::{Launch, World};

const ON: &str = "certificates: {approve: true}";
const PENDING: &str = "CertificatePending";

/// `commands` tests the rights that `setup kubernetes` grants.
fn approver(world: &World) -> Launch {
    world.launch().rights(Rights::Admin).settings(ON)
}

/// Lets `worker-N` join with the address 172.16.0.10N, and gives what its kubelet would send.
fn worker(world: &World, number: u32) -> SigningRequest {
    let name = format!("worker-{number}");
    world.initialised(Guest::vm(100 + number, &name));
    SigningRequest::new(&name, &[&format!("172.16.0.10{number}")])
}

#[track_caller]
fn assert_approved(world: &World, request: &SigningRequest) {
    let name = world.k8s.request_certificate(request);
    world.k8s.wait_until_approved(&name);
}

/// Waits for the Event that says `why`, and sees that nothing was decided.
#[track_caller]
fn assert_pending(world: &World, node: &str, request: &str, why: &str) {
    let event = world.k8s.wait_for_event(node, PENDING);
    let command = format!("kubectl certificate approve {request}");
    assert!(event.message.contains(why), "not {why:?}: {event:?}");
    assert!(event.message.ends_with(&command), "{event:?}");
    assert_eq!(event.kind, "Warning");
    assert_eq!(world.k8s.decisions(request), [""; 0]);
}

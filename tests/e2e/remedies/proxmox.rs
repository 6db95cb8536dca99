//! What the service says about a Proxmox that it cannot use. Each case has a region of its own.

use serde_json::json;
use support::proxmox::{Fault, Guest, PASSWORD, Proxmox, TOKEN_ID, TOKEN_SECRET, USER};
use support::{Controller, World};

use super::{reload_with, told};
use crate::helpers::site::{self, Site, VM, WITNESS, quick_proxmox};
use crate::world;

/// It is given the message.
type Cure = fn(&mut Site, &str);

/// A site with its fault, words of the remedy, and what those say to do.
type Case = (Site, &'static str, Cure);

fn faulty(world: &World, name: &str, fault: impl FnOnce(&mut Site)) -> Site {
    let mut site = Site::new(world, name);
    fault(&mut site);
    site
}

fn sites(cases: &[Case]) -> impl Iterator<Item = &Site> + Clone {
    cases.iter().map(|(site, ..)| site)
}

fn follow(world: &World, controller: &Controller, cases: &mut [Case], settings: &str) {
    for (site, words, cure) in &mut *cases {
        let message = told(world, &site.name, words);
        cure(site, &message);
    }
    reload_with(controller, site::config_of(world, sites(cases)) + settings);
}

fn assert_nodes_join(world: &World, cases: &mut [Case], settings: &str) {
    let launch = world.launch().config(site::config_of(world, sites(cases)));
    let public_ca = world.files.path("public-ca.pem");
    let launch = launch.settings(settings).env("SSL_CERT_FILE", &public_ca);
    let controller = launch.start();
    for site in sites(cases) {
        let id = format!("proxmox://{}/{VM}", site.name);
        world.k8s.join(&site.node.clone().provider_id(&id));
    }
    follow(world, &controller, cases, settings);
    for site in sites(cases) {
        world.k8s.wait_until_initialised(&site.name);
    }
}

fn list_the_hosts(site: &mut Site, _: &str) {
    site.cluster["urls"] = json!(site.pve.urls());
}

fn correct_the_url(site: &mut Site, _: &str) {
    site.cluster["url"] = json!(site.pve.urls()[1]);
}

fn grant_sys_audit(site: &mut Site, _: &str) {
    site.pve.grant("/", &["VM.Audit", "Sys.Audit"]);
}

fn remove(site: &mut Site, keys: &[&str]) {
    let all = site.cluster.as_object_mut().unwrap();
    all.retain(|key, _| !keys.contains(&key.as_str()));
}

fn use_password(site: &mut Site, password: &str) {
    remove(site, &["token_id", "token_secret"]);
    (site.cluster["username"], site.cluster["password"]) = (json!(USER), json!(password));
}

/// What answers at the first URL is not Proxmox.
fn answering(fault: Fault) -> impl FnOnce(&mut Site) {
    |site| site.pve.endpoint("pve1").inject(fault)
}

#[test]
fn a_region_that_cannot_be_read_becomes_readable() {
    let world = world();
    let with = |name, fault: &dyn Fn(&mut Site)| faulty(&world, name, fault);
    let behind = |name, fault| faulty(&world, name, answering(fault));
    let no_ca = |site: &mut Site| remove(site, &["ca_file"]);
    let certified = |names| move |it: &mut Site| it.pve.reissue_certificate("pve1", names);
    let refusal = Fault::raw("HTTP/1.1 596 certificate verify failed\r\n\r\n");
    let cases: &mut [Case] = &mut [
        (with("pin", &no_ca), "`fingerprints`: ", |site, message| {
            site.cluster["fingerprints"] = json!([message.rsplit(' ').next()]);
        }),
        (
            with("acme", &|site| {
                let ca = site.pve.custom_certificate("pve1", &["127.0.0.1"]);
                world.files.write("public-ca.pem", ca);
            }),
            "remove `ca_file`",
            |site, _| remove(site, &["ca_file"]),
        ),
        (
            with("other-name", &certified(&["localhost"])),
            "one of its names in the URL (localhost)",
            |site, _| site.cluster["url"] = json!(site.pve.url().replace("127.0.0.1", "localhost")),
        ),
        (
            with("no-name", &certified(&[])),
            "subjectAltName",
            |site, _| {
                site.pve.reissue_certificate("pve1", &["127.0.0.1"]);
            },
        ),
        (
            with("password", &|site| use_password(site, "wrong")),
            "check the password",
            |site, _| use_password(site, PASSWORD),
        ),
        (
            with("second-factor", &|site| {
                use_password(site, PASSWORD);
                let ticket = json!({"data": {"ticket": "PVE:!tfa!", "NeedTFA": 1}});
                site.pve.inject(Fault::json(ticket).on("/access/ticket"));
            }),
            "use an API token",
            |site, _| {
                remove(site, &["username", "password"]);
                site.cluster["token_id"] = json!(TOKEN_ID);
                site.cluster["token_secret"] = json!(TOKEN_SECRET);
            },
        ),
        (
            behind("gate", Fault::body(403, "<html>Sign in</html>")),
            "list the hosts themselves in `urls`",
            list_the_hosts,
        ),
        (
            behind("web-page", Fault::login_page()),
            "leads to the Proxmox API",
            correct_the_url,
        ),
        (
            behind("not-found", Fault::status(404, "")),
            "on port 8006",
            correct_the_url,
        ),
        (
            behind("not-http", Fault::raw("SSH-2.0\r\n\r\n")),
            "on port 8006",
            correct_the_url,
        ),
        (
            behind("distrusted", refusal.on("/nodes/pve2/")),
            "on pve2, run `pvecm updatecerts",
            |site, _| site.pve.endpoint("pve1").heal(),
        ),
        (
            with("crowded", &|site| {
                site.pve
                    .create(Guest::vm(900, "tagged").tags(&"a;".repeat(100_001)));
            }),
            "on that pool alone",
            |site, _| {
                site.pve.edit(VM, |vm| vm.pool("nodes"));
                site.pve.scope_to_pool("nodes");
            },
        ),
    ];
    assert_nodes_join(&world, cases, "");
}

#[test]
fn a_node_whose_zone_is_to_come_from_ha_groups_gets_one() {
    let world = world();
    let name_its_zone: Cure = |site, _| site.cluster["zones"] = json!({"pve2": "rack"});
    let cases: &mut [Case] = &mut [
        (Site::new(&world, "grouped"), "add it to one", |site, _| {
            site.pve.ha_group("rack", "pve2", &[VM]);
        }),
        (Site::new(&world, "named"), "under `zones`", name_its_zone),
        (
            faulty(
                &world,
                "too-many",
                answering(Fault::huge(2 << 20).on("/cluster/ha/")),
            ),
            "to do without them",
            name_its_zone,
        ),
        (
            faulty(&world, "no-right", |site| {
                site.pve.ha_group("rack", "pve2", &[VM]);
                site.pve.only_vm_audit();
            }),
            "grant Sys.Audit on /",
            grant_sys_audit,
        ),
    ];
    assert_nodes_join(&world, cases, "features: {ha_group: true}");
}

#[test]
fn a_node_that_stays_for_want_of_quorum_goes() {
    let world = world();
    let two_hosts = quick_proxmox().hosts(&["pve1", "pve2"]).start();
    let cases: &mut [Case] = &mut [
        (
            Site::new(&world, "cut-off"),
            "list them in `urls`",
            list_the_hosts,
        ),
        (
            Site::on(&world, "qdevice", two_hosts),
            "Sys.Audit on /",
            grant_sys_audit,
        ),
        (Site::new(&world, "closing"), "keep-alive", list_the_hosts),
    ];
    cases[1].0.pve.migrate(VM, "pve1");
    let controller = site::start(&world, sites(cases));

    let [cut_off, qdevice, closing]: [&Proxmox; 3] = [0, 1, 2].map(|it| &cases[it].0.pve);
    sites(cases).for_each(|site| site.pve.destroy(VM));
    cut_off.cut_off("pve1");
    cut_off.migrate(WITNESS, "pve2");
    qdevice.only_vm_audit();
    qdevice.kill("pve2");
    qdevice.force_quorum("pve1");
    let quorum = json!({"data": [{"type": "quorum", "node": "pve1", "quorate": 1}]});
    let last = Fault::raw(format!(
        "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{quorum}"
    ));
    closing.endpoint("pve1").inject(last.on("/ha/status"));
    sites(cases).for_each(|site| drop(site.fall_silent(&world)));

    follow(&world, &controller, cases, "");
    sites(cases).for_each(|site| world.k8s.wait_until_deleted(&site.name));
}

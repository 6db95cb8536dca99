//! What can be told without installing anything.

use support::Scratch;

use crate::{STATIC_BINARY, deb, host};

#[test]
fn lintian_has_no_error_or_warning() {
    assert_eq!(
        host(&format!("lintian --fail-on error,warning '{}'", deb())),
        ""
    );
}

#[test]
fn debian_11_can_unpack_it() {
    assert_eq!(
        host(&format!("ar t '{}'", deb())),
        "debian-binary\ncontrol.tar.xz\ndata.tar.xz"
    );
}

#[test]
fn it_carries_the_manual_and_what_that_links_to() {
    let root = Scratch::on_disk();
    let root = root.root().display();
    host(&format!("dpkg-deb --extract '{}' '{root}'", deb()));
    let manual = format!("cd -P '{root}/usr/share/doc/proxmox-ccm/manual'");
    assert_eq!(host(&format!("{manual}; ls")), host("ls docs"));
    let links = r"grep -ohP '\]\(\K[^):#]+\.(md|yaml)' *.md | sort -u";
    host(&format!("{manual}; {links} | xargs ls"));
}

#[test]
fn packing_again_gives_the_same_bytes() {
    let out = Scratch::on_disk();
    host(&format!(
        "umask 077; cmp '{}' \"$(TZ=Asia/Tokyo packaging/build-deb {STATIC_BINARY} '{}')\"",
        deb(),
        out.root().display()
    ));
}

#[test]
fn the_copyright_file_covers_what_is_linked_in_and_not_the_tests() {
    let copyright = host("packaging/copyright");
    let covers = |name| copyright.contains(&format!("\n======== {name}"));
    assert_eq!(
        ["musl", "ring ", "kube ", "ureq ", "rcgen "].map(covers),
        [true, true, true, true, false]
    );
}

#[test]
fn make_install_honours_destdir_and_prefix_and_keeps_the_flags() {
    let stage = Scratch::on_disk();
    let stage = stage.root().display();
    // `-o build`: the variables that cargo gives a test would make it build everything again.
    let install = format!("make -s -o build install DESTDIR='{stage}' PREFIX=/opt/ccm");
    host(&install);
    assert_eq!(
        host(&format!(
            "find '{stage}' -type f ! -name '*.md' -printf '%P %m\\n' | LC_ALL=C sort"
        )),
        "etc/default/proxmox-ccm 644\n\
         opt/ccm/bin/proxmox-ccm 755\n\
         opt/ccm/lib/systemd/system/proxmox-ccm-drain.service 644\n\
         opt/ccm/lib/systemd/system/proxmox-ccm.service 644\n\
         opt/ccm/lib/systemd/system/proxmox-ccm@.service 644\n\
         opt/ccm/lib/sysusers.d/proxmox-ccm.conf 644\n\
         opt/ccm/share/bash-completion/completions/proxmox-ccm 644\n\
         opt/ccm/share/man/man8/proxmox-ccm.8 644\n\
         opt/ccm/share/proxmox-ccm/alerts.yaml 644\n\
         opt/ccm/share/proxmox-ccm/config.example.yaml 644\n\
         opt/ccm/share/proxmox-ccm/rbac.yaml 644\n\
         opt/ccm/share/zsh/site-functions/_proxmox-ccm 644"
    );
    let programs = format!("grep -rho '=/[^ ]*bin/proxmox-ccm' '{stage}/opt/ccm/lib' | uniq");
    assert_eq!(host(&programs), "=/opt/ccm/bin/proxmox-ccm");

    let flags = format!("'{stage}/etc/default/proxmox-ccm'");
    let again = format!("echo mine >{flags}; {install} >/dev/null; cat {flags}");
    assert_eq!(host(&again), "mine");
}

#[test]
fn the_drain_unit_is_as_hardened_as_the_daemons() {
    let limits = |unit: &'static str| unit.split_once("\nMemoryMax=").unwrap().1;
    assert_eq!(
        limits(include_str!("../../systemd/proxmox-ccm-drain.service")),
        limits(include_str!("../../systemd/proxmox-ccm.service"))
    );
}

#[test]
fn the_two_units_differ_only_in_their_paths() {
    let template = include_str!("../../systemd/proxmox-ccm@.service")
        .replace(" --cloud-config=/etc/proxmox-ccm/%i/config.yaml", "")
        .replace(" --kubeconfig=/etc/proxmox-ccm/%i/kubeconfig", "");
    let template = [" (%i)", "/%i", "@%i"]
        .iter()
        .fold(template, |text, instance| text.replace(instance, ""));
    assert_eq!(template, include_str!("../../systemd/proxmox-ccm.service"));
}

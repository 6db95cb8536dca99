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
    host(&format!(
        "{manual}; grep -x '## {}' changelog.md",
        env!("CARGO_PKG_VERSION")
    ));
    let links = r"grep -ohP '\]\(\K[^):#]+\.(md|yaml)' *.md | sort -u";
    host(&format!(
        "{manual}; for folder in . */; do (cd $folder; {links} | xargs -r ls); done"
    ));
}

#[test]
fn the_package_and_its_binary_name_the_commit() {
    let version = host(&format!("dpkg-deb --field '{}' Version", deb()));
    assert_eq!(
        host(&format!("{STATIC_BINARY} --version")),
        format!("proxmox-ccm {version}")
    );
    let (_, commit) = version.split_once(".g").unwrap();
    assert!(host("git rev-parse HEAD").starts_with(commit), "{version}");
}

#[test]
fn a_later_commit_sorts_higher_and_an_archive_has_a_version_too() {
    let copy = Scratch::on_disk();
    let versions = host(&format!(
        "cp --parents .gitattributes Cargo.toml packaging/version '{0}'; cd '{0}'
         packaging/version
         git init -q; git config user.name Test; git config user.email test@example.org; git add .
         # Three in one second, and then one from a clock that is behind.
         for day in 02 02 02 01 03; do
             GIT_COMMITTER_DATE=2030-01-${{day}}T00:00:00Z git commit -qm $day --allow-empty
             packaging/version
         done
         git archive --prefix=archive/ HEAD | tar -x; archive/packaging/version",
        copy.root().display()
    ));
    let mut versions = Vec::from_iter(versions.lines());
    let of_archive = versions.pop().unwrap();
    assert_eq!(versions[0], env!("CARGO_PKG_VERSION").replace('-', "~"));
    assert_eq!(of_archive, versions[5].replace(".5.g", ".0.g"));
    for pair in versions.windows(2) {
        host(&format!(
            "dpkg --compare-versions {} lt {}",
            pair[0], pair[1]
        ));
    }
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
